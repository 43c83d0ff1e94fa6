"""A plan that is caught up is the plan that stopping first would have given."""

import copy
import random

import pytest
from yt import yson

import flowstate
from tests.harness import PROFILE, WORDS, P, contents, tally, word
from tests.planning.test_migrate import INCREMENT, RENAME, migration
from tests.shop import add_words

RESTART = ("--restart", "--commit")
LATER = 1_900_000_000
HEAD = 'def migrate(ctx, key):\n    own = ctx.state("word-state", key)\n'
VISIT = "def migrate(ctx, key):\n"
SCRIPTS = {
    "increment": HEAD + f"    {INCREMENT}",
    "rename": HEAD + '    ctx.state("word-state-v2", key).set(own.get()); own.clear()',
    "never reads": HEAD + '    ctx.state("word-state-v2", key).set(1)',
    "reads another key": HEAD
    + '    own.get()["seen"] = ctx.state("word-state-v2", key["word"][:2]).get() or 0',
    "writes another key": HEAD + '    ctx.state("word-state-v2", key["word"] + "!").set(own.get())',
    "sometimes shares": HEAD
    + '    if own.get()["count"] > 50:\n        ctx.state("word-state-v2", "big").set(key["word"])',
    "idles on a shared row": HEAD
    + '    flag = ctx.state("word-state-v2", "flag")\n'
    + '    if not flag.get() and own.get()["count"] % 7 == 0:\n        flag.set(key["word"])',
}
TIMER_SCRIPTS = {
    "counts timers": VISIT + '    ctx.state("pages", key).set(len(ctx.timers(key)))',
    "looks at other timers": VISIT + '    ctx.state("pages", key).set(len(ctx.timers([key["user"], 0])))',
    "moves timers": VISIT
    + '    for timer in ctx.timers(key):\n        timer.move_to([key["user"] + "!", key["day"]])',
}
COMMANDS = {
    **{name: ("migrate", P, WORDS, f"{name}.py") for name in SCRIPTS},
    **{name: ("migrate", P, "visits/pages", f"{name}.py") for name in TIMER_SCRIPTS},
    "set by value": ("set", P, WORDS, "--where", 'value["count"] % 3 == 0', "--field", "count=3"),
    "set by name": ("set", P, WORDS, "--keys", "keys.txt", "--value", "{count=5}"),
    "clear by key": ("clear", P, WORDS, "--where", "len(word) == 2"),
    "clear by age": ("clear", P, "*", "--older-than", "1d", "--with-timers"),
    "clear one state with timers": ("clear", P, "visits/pages", "--all", "--with-timers"),
    "orphans": ("timers", "clear", P, "visits", "--orphans"),
    "merge timers": ("timers", "set", P, "visits", "--id", "u1", "--at", "2030-03-17T17:46:41Z"),
    "rename a state": ("move", P, WORDS, "counter/profile", "--shard", "0/2", "--where", "word != 'hello'"),
    "new keys": ("move", P, "visits/*", "visits/*", "--column", "day=day + 10"),
    "a chain of keys": ("move", P, "visits/*", "visits/*", "--column", "day=day + 1"),
    "keys that collide": ("move", P, "visits/*", "visits/*", "--column", "day=day % 3 + 10"),
    "import": ("import", P, WORDS, "in.jsonl"),
    "restore": ("restore", P, "s.flowstate", "--with-timers"),
}


def work(shop, name="/word-state", **counts):
    """A worker stores these counts. None deletes."""
    for key, count in counts.items():
        shop.work_payload("counter", name, [key], None if count is None else yson.dumps({"count": count}))


def work_anywhere(shop, chance, times, days=3):
    for _ in range(times):
        user, day, goes = f"u{chance.randrange(5)}", chance.randrange(days), chance.random() < 0.4
        key = shop.key("visits", user, day)
        times = dict.fromkeys(("event_timestamp", "system_timestamp"), yson.YsonUint64(1_700_000_000))
        timer = {
            "computation_id": "visits",
            "key": key,
            "message_id": f"{user}{day or ''}",
            "stream_id": "expiry",
        }
        timer |= times | {"trigger_timestamp": yson.YsonUint64(LATER + chance.randrange(2))}
        work(shop, **{f"w{chance.randrange(40)}": None if goes else chance.randrange(54)})
        work(shop, "/word-state-v2", **{f"w{chance.randrange(4)}": chance.choice([None, 1, 2])})
        match chance.randrange(4):
            case 0:
                shop.work(shop.timers, timer, goes)
            case 1:
                shop.work(shop.totals, {"user": user, "day": yson.YsonUint64(day), "hits": 1}, goes)
            case other:
                shop.work_payload(
                    "visits", ("/pages", "/profile")[other - 2], [user, day], None if goes else b"1"
                )


def rows_of(shop):
    tables = (table for path, table in shop.cluster.tables.items() if "flow_state" not in path)
    return [(table, copy.deepcopy(table.rows), dict(table.written_at)) for table in tables]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", COMMANDS)
def test_the_result_is_that_of_stopping_first(cli, shop, name, seed):
    for script, text in (SCRIPTS | TIMER_SCRIPTS).items():
        cli.write(f"{script}.py", text)
    cli.write("keys.txt", "".join(f"w{number}\n" for number in range(20, 40)))
    cli.write("in.jsonl", "".join(f'{{"key": ["w{n}"], "value": {{"count": {n}}}}}\n' for n in range(40)))
    chance, drained = random.Random(f"{name} {seed}"), []
    add_words(shop, 30)
    shop.set_run_state("working")
    work_anywhere(shop, chance, 25)
    for table in (shop.states, shop.totals):
        table.written_at.update(
            dict.fromkeys(chance.sample(sorted(table.rows), len(table.rows) // 2), 1 << 60)
        )
    shop.set_run_state("stopped")
    cli("snapshot", P, "s.flowstate")
    shop.set_run_state("working")
    work_anywhere(shop, chance, 1)
    shop.on_drain = lambda: (work_anywhere(shop, chance, 8, days=4), drained.extend(rows_of(shop)))
    caught_up = cli.lines(*COMMANDS[name], "--stop", "--commit", status=(0, 3))
    result = contents(shop)
    for table, rows, written_at in drained:
        table.rows, table.written_at = rows, written_at
    shop.set_run_state("stopped")
    stopped_first = cli.lines(*COMMANDS[name], "--commit", status=(0, 3), FLOWSTATE_HOME="other")
    assert drained and result == contents(shop)
    assert [tally(line | {"caught_up": 0, "stopped_seconds": 0}) for line in caught_up] == list(
        map(tally, stopped_first)
    )


@pytest.fixture
def working(shop):
    add_words(shop, 20)
    shop.set_run_state("working")
    return shop


def test_only_the_keys_that_changed_are_called_for_again(cli, working):
    working.on_drain = lambda: work(working, w1=50, w2=None, new=60)
    done = cli(*migration(cli, f'print("called", key["word"])\n{INCREMENT}'), *RESTART, "--format", "json")
    assert [done.err.count(f"called {key}\n") for key in ("w0", "w1", "w2", "new")] == [1, 2, 1, 1]
    assert '"caught_up":3' in done.out


def test_a_named_key_costs_a_lookup_and_no_scan(cli, working):
    working.on_drain = lambda: work(working, w1=50)
    assert cli.commit("set", P, WORDS, "w1", "--field", "word=x", "--restart")["caught_up"] == 1
    assert (word(working, "w1"), working.cluster.calls["select_rows"]) == ({"count": 50, "word": "x"}, 0)


@pytest.mark.parametrize("how", [(), ("--jobs", "2")], ids=["one part", "two"])
@pytest.mark.parametrize("sharing", [False, True], ids=["local", "shared"])
def test_a_saved_plan_is_caught_up_from_another_folder_and_keeps_its_id(
    cli, working, monkeypatch, how, sharing
):
    if sharing:
        cli("share", P, "--commit")
    run = cli.json(*migration(cli, RENAME), "--where", "len(word) < 9", "--plan", "p.plan", *how)["run"]
    work(working, w1=50, new=60)
    cli.write("runner/m.py", (cli.folder / "m.py").read_bytes())
    (cli.folder / "m.py").unlink()
    monkeypatch.chdir("runner")
    err = cli("apply", "../p.plan", *RESTART).err
    assert "len(word) < 9" in err and "m.py" in err
    assert [word(working, key, "/word-state-v2") for key in ("w1", "new")] == [{"total": 50}, {"total": 60}]
    cli("undo", run, *RESTART)
    assert (word(working, "w1"), working.run_state) == ({"count": 50}, "working")


@pytest.mark.parametrize("changed", ["m.py", "rules_of_mine.py", "keys.txt"])
def test_a_saved_plan_needs_the_same_files(cli, working, changed):
    cli.write("rules_of_mine.py", "STEP = 1\n")
    cli.write("keys.txt", "w1\n")
    script = migration(cli, 'import rules_of_mine\nown.get()["count"] += rules_of_mine.STEP')
    cli.process(*script, "--keys", "keys.txt", "--plan", "p.plan")
    cli.write(changed, (cli.folder / changed).read_bytes() + b"\nw2\n")
    assert changed in cli("apply", "p.plan", *RESTART, status=3).err
    assert working.targets == []


def test_a_saved_plan_brings_its_schema_and_its_snapshot_is_found_again(cli, working):
    cli("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bo", "--plan", "set.plan")
    working.work_payload("counter", "/profile", ["hello"], b"\x08\x05")
    cli("apply", "set.plan", *RESTART)
    assert working.payload("counter", "/profile", "hello") == b"\x08\x05\x12\x02Bo"
    cli("snapshot", P, "s.flowstate")
    work(working, w1=50)
    cli("restore", P, "s.flowstate", "--allow", "inconsistent-snapshot", "--plan", "restore.plan")
    work(working, w2=60)
    assert cli.commit("apply", "restore.plan", "--restart")["updated"] == 2


def test_a_plan_that_cannot_be_made_again_stops_nothing(cli, working, pipeline):
    cli("import", P, WORDS, "-", "--plan", "stdin.plan", stdin=b'{"key": ["w1"], "value": 1}')
    pipeline.state(WORDS).select(where=lambda key, value: True).plan_clear().save("function.plan")
    cli("apply", "stdin.plan", "--to", P, "--plan", "to.plan")
    for plan in ("stdin.plan", "function.plan", "to.plan"):
        assert "cannot be planned again" in cli("apply", plan, *RESTART, status=3).err
    assert working.targets == []


def test_a_joined_table_is_caught_up_once(cli, working):
    countries = working.cluster.tables["//home/shop/countries"]
    working.cluster.after = lambda request: countries.put(
        {"code": "fr", "title": f"{working.run_state} {working.cluster.timestamp()}"},
        working.cluster.timestamp(),
    )
    body = 'own.set(ctx.computation("visits").joined_external_state("country", "fr")["title"])'
    cli(*migration(cli, body), *RESTART)
    assert word(working, "w1").startswith("stopped")


def test_for_a_batch_a_changed_key_is_a_conflict_and_the_pipeline_starts_again(working, pipeline):
    working.on_drain = lambda: work(working, w1=50)
    with pytest.raises(flowstate.ConflictError), pipeline.batch("counter", restart=True) as ctx:
        ctx.state("word-state", "w1").get()["count"] += 1
    assert (word(working, "w1"), working.run_state, pipeline.window) == ({"count": 50}, "working", None)


def test_a_limit_is_planned_again_whole(working, pipeline):
    first, second, third = (key[0] for key, _ in pipeline.state(WORDS).select(limit=3))
    plan = pipeline.state(WORDS).select(limit=2).plan_clear()
    working.on_drain = lambda: work(working, **{first: None})
    assert plan.apply(restart=True).summary.deleted == 2
    assert (word(working, second), word(working, third)) == (None, None)
