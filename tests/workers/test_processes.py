"""A run in parts, on local processes."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import flowstate
from flowstate.runs.change import DONE, WAITING
from flowstate.runs.lease import Lease
from flowstate.workers.processes import Processes
from flowstate.workers.worker import Worker
from tests.harness import PROFILE, WORDS, P, added, at, contents, put_word, tally, wait_until, word
from tests.shop import DATA, add_words

ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'
JOBS = ("--jobs", "2")


@pytest.fixture
def migration(cli, shop):
    add_words(shop, 40)
    return lambda text=ADD: ("migrate", P, WORDS, cli.write("m.py", text))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.from_scratch
def test_parts_are_one_run(cli, shop, migration, is_shared):
    if is_shared:
        cli("share", P, "--commit")
    done = cli(*migration(), "--jobs", "3", "--commit")
    assert "In 3 parts. Each loads the script afresh" in done.out and "Applied: 41 updated" in done.out
    (line,) = cli.lines("history")
    assert (line["status"], len(cli.lines("history", line["run"])), added(shop, 40)) == ("applied", 41, {1})
    assert [(stat["field"], stat["keys"]) for stat in cli.lines("history", line["run"], "--stat")] == [
        ("count", 41)
    ]
    cli(*migration(), "--commit", status=3)
    assert tally(cli.commit("undo", line["run"], "--jobs", "1")) == {"updated": 41}
    assert added(shop, 40) == {0}
    cli("history", "--forget", "--older-than", "0s", "--commit")
    assert not any(b"w17" in path.read_bytes() for path in cli.home_files())
    assert not any(node.type == "file" for node in shop.cluster.master.nodes.values())


def test_the_preview_is_that_of_one_process(cli, migration):
    script = ADD + '    if key[0] == "w7":\n        ctx.state("word-state-v2", key).set({"odd": 1})\n'
    script += '        del ctx.state("word-state", key).get()["tags"]\n'
    alone, in_parts = (cli(*migration(script), "--dry-run", *jobs).out for jobs in ((), ("--jobs", "3")))
    assert "tags" in alone
    assert [line for line in in_parts.splitlines() if "3 parts" not in line] == alone.splitlines()


@pytest.mark.parametrize(
    "command",
    [
        ("set", P, WORDS, "--where", "value['count'] % 2", "--field", "count=0", "--unset", "tags"),
        ("set", P, WORDS, "--keys", "keys.txt", "--value", '{"count": 9}'),
        ("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bob"),
        ("clear", P, WORDS, "--match", "word=w1", "--match", "word=w2", "--match", "word=w3"),
        ("clear", P, "*", "--sample", "50%", "--with-timers"),
        ("move", P, WORDS, "word-state-v2"),
    ],
    ids=lambda command: " ".join(command[::3]),
)
def test_any_write_gives_the_changes_of_one_process(cli, migration, command):
    cli.write("keys.txt", "w1\nw2\nw3\nnew\nnewer\n")
    cli(*command, "--plan", "alone")
    cli(*command, *JOBS, "--plan", "parts")
    alone, in_parts = (sorted(map(str, cli.lines("history", plan))) for plan in ("alone", "parts"))
    assert in_parts == alone != []


def test_a_conversion_doubts_only_a_path_that_no_part_has(cli, shop):
    shop.states.rows.clear()
    for number in range(8):
        put_word(shop, f"w{number}", b"{count=1}" if number else b"{count=1; old=2}")
    done = cli(
        "convert", P, WORDS, "--was", "yson", *PROFILE, "--drop", "old", "--drop", "typo", *JOBS, "--commit"
    )
    assert ('"typo"' in done.err, '"old"' in done.err) == (True, False)
    assert shop.payload("counter", "/word-state", "w0") == b"\x08\x01"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('ctx.state("word-state-v2", "total").set({})', '["total"]'),
        (
            'ctx.state("word-state", key).get()["count"] += ctx.state("word-state", "w3").get()["count"] + 1',
            '["w3"]',
        ),
        ('ctx.computation("visits").state("pages", (key[0], 1)).set({})', "visits/pages"),
    ],
    ids=["write", "read", "another key schema"],
)
@pytest.mark.from_scratch
def test_parts_that_depend_on_each_other_are_refused(cli, shop, migration, body, named):
    err = cli(*migration(f"def migrate(ctx, key):\n    {body}\n"), *JOBS, "--commit", status=3).err
    assert named in err and "without --jobs" in err
    assert (shop.cluster.rows_written, cli.lines("history")) == (0, [])


def test_a_part_may_read_what_none_writes(cli, migration):
    script = ADD + '    assert ctx.raw_state("sketch", "hello").get()\n'
    assert cli.commit(*migration(script), *JOBS)["updated"] == 41


def test_looking_at_timers_that_another_part_could_bring_is_refused(cli, shop):
    for user in "abcdefgh":
        shop.put_payload("visits", "/pages", [user, 1], b"{}")
    script = """
        def migrate(ctx, key):
            ctx.timers(("nobody", 1))
            for own in ctx.timers(key):
                own.clear()
    """
    err = cli("migrate", P, "visits/pages", cli.write("m.py", script), *JOBS, "--commit", status=3).err
    assert "nobody" in err


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("clear", P, WORDS, "--shard", "0/2", *JOBS), 2),
        (("clear", P, WORDS, "--all", "--jobs", "0"), 2),
        (("clear", P, WORDS, "--all", "--jobs", "1000000"), 2),
        (("clear", P, WORDS, "--all", "--pool", "research"), 2),
        (("move", P, WORDS, WORDS, "--column", "word=word+'s'", *JOBS), 3),
    ],
)
def test_what_cannot_be_cut_is_refused(cli, shop, arguments, status):
    cli(*arguments, "--commit", status=status)
    assert shop.cluster.rows_written == 0


def test_a_raising_script_shows_its_key_once(cli, shop, migration):
    err = cli(*migration(ADD + '    assert key[0] == "none", "mine"\n'), *JOBS, "--commit", status=5).err
    assert (
        err.count("AssertionError: mine"),
        err.count("The migration raised on"),
        shop.cluster.rows_written,
    ) == (1, 1, 0)


def test_bad_rows_are_counted_over_all_parts(cli, shop, migration):
    command = migration()
    for number in range(8):
        put_word(shop, f"w{number}", b"{")
    assert "8 rows could not be read" in cli(*command, *JOBS, "--commit", status=5).err


def test_a_worker_that_dies_is_an_error(cli, migration):
    assert (
        "exited with 9"
        in cli(*migration(ADD + '    __import__("os")._exit(9)\n'), *JOBS, "--commit", status=6).err
    )


def test_conflicts_add_up_and_can_be_skipped(cli, shop, migration):
    cli(*migration(), *JOBS, "--plan", "p")
    changed = [f"w{number}" for number in range(8)]
    for key in changed:
        put_word(shop, key, b"{count=-5}")
    assert "Conflict on 8 keys" in cli("apply", "p", "--commit", status=4).err
    assert shop.cluster.rows_written == 0
    assert tally(cli.commit("apply", "p", "--skip-conflicts", status=4)) == {"updated": 33, "conflicts": 8}
    (redo,) = Path("home/runs").glob("*.jsonl")
    cli.commit(*migration(), "--keys", redo, "--again")
    assert {word(shop, key)["count"] for key in changed} == {-4}


@pytest.mark.from_scratch
def test_a_conflict_stops_the_parts_that_have_not_begun(pipeline, shop, migration):
    plan = pipeline.state(WORDS).select().plan_migrate(migration()[-1], jobs=4)
    put_word(shop, next(plan.changes()).key[0], b"{count=-5}")
    # However slowly the first part starts, the second does not finish before the conflict is met.
    shop.cluster.before = at(
        "insert_rows", lambda: wait_until(lambda: shop.cluster.calls["abort_transaction"])
    )
    with pytest.raises(flowstate.ConflictError) as caught:
        plan.apply(check_first=False, jobs=2)
    assert caught.value.summary.updated == shop.cluster.rows_written < 30


def test_a_pipeline_that_starts_stops_every_part(cli, shop, migration):
    shop.cluster.after = at("insert_rows", lambda: shop.set_run_state("working"))
    assert cli.commit(*migration(), *JOBS, status=3)["updated"] == shop.cluster.rows_written
    shop.set_run_state("stopped")
    cli.commit("apply", cli.json("history")["run"])
    assert added(shop, 40) == {1}


def test_an_undo_is_stale_if_any_part_has_gone_on(pipeline, shop, migration):
    run = pipeline.state(WORDS).select().plan_migrate(migration()[-1], jobs=2).apply(jobs=1)
    with run._record() as record:
        first, second = ((journal, [next(journal.changes())]) for journal in record.journals)
        first[0].mark([(WAITING, first[1])], Lease())
        undo = run.plan_undo(jobs=1)
        first[0].mark([(DONE, first[1])], Lease())
        second[0].mark([(WAITING, second[1])], Lease())
    with pytest.raises(flowstate.RefusedError, match="applied or undone again"):
        undo.apply()


def test_a_rehearsal_in_parts_goes_to_the_pipeline(cli, shop, migration):
    cli("snapshot", P, "s")
    run = cli.commit("migrate", "s", *migration()[2:], *JOBS)["run"]
    assert "In 2 parts" in cli("apply", run, "--to", P, "--commit").out
    assert (cli.lines("diff", "s", P), added(shop, 40)) == ([], {1})


def test_a_local_run_in_parts_moves_to_the_shared_folder(cli, shop, migration):
    run = cli.commit(*migration(), *JOBS)["run"]
    cli("share", P, "--commit")
    assert not list(Path("home/runs").iterdir())
    cli.commit("undo", run, "--pipeline", P, FLOWSTATE_HOME="elsewhere")
    assert added(shop, 40) == {0}


@pytest.mark.parametrize("target", [P, "s"])
def test_a_key_with_no_hash_is_cut_at_the_pivot_keys(cli, shop, target):
    shop.spec["computations"]["counter"]["group_by_schema"].pop(0)
    shop.states.rows.clear()
    add_words(shop, 300)
    shop.states.pivot_keys = [[], ["counter", ["w2"]], ["counter", ["w5"], "/sketch"], ["visits"]]
    cli("snapshot", P, "s")
    shop.cluster.rows_read = 0
    done = cli("migrate", target, WORDS, cli.write("m.py", ADD), "--jobs", "4", "--dry-run")
    assert f"In {3 if target == P else 4} parts" in done.out and "300 to update" in done.out
    assert shop.cluster.rows_read < 450


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_and_no_file_outlives_the_command(cli, migration, monkeypatch, stop):
    (scratch := cli.folder / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = (
        'import os, time\ndef migrate(ctx, key):\n    open(f"{os.getpid()}.pid", "w")\n    time.sleep(600)\n'
    )
    command = cli.start(*migration(script), *JOBS, "--commit")
    wait_until(lambda: len(list(cli.folder.glob("*.pid"))) == 2)
    os.kill(command.pid, stop)
    command.communicate(timeout=30)  # A worker would hold these pipes open.
    wait_until(lambda: not list(scratch.iterdir()))
    assert command.returncode == (130 if stop == signal.SIGINT else -9)


def test_the_library_sends_values_and_no_functions(shop, migration):
    seen = []
    with flowstate.open(P, progress=lambda *progress: seen.append(progress)) as pipeline:
        words = pipeline.state(WORDS)
        for plan in (
            lambda: words.select(where=lambda key, value: True).plan_clear(jobs=2),
            lambda: words.select().plan_migrate(lambda ctx, key: None, again=True, jobs=2),
            lambda: words.select(limit=1).plan_clear(jobs=2),
        ):
            with pytest.raises(flowstate.UsageError):
                plan()
        keys = [next(words.select(keys=["w1"]).keys()), {"word": "w2"}, ("w3",)]
        assert words.select(keys=keys).plan_set(fields={"count": 7}, jobs=2).apply().summary.updated == 3
    assert {activity for activity, *_ in seen} >= {"Planning 2 parts", "Checking 2 parts", "Writing 2 parts"}


def test_a_version_3_run_opens_whole(cli, shop):
    before = contents(shop)
    run = cli.commit("apply", shutil.copy(DATA / "v3.run", cli.folder), "--to", P, "--jobs", "1")
    assert (tally(run), word(shop, "hello"), shop.totals.rows) == ({"deleted": 8}, None, {})
    cli.commit("undo", run["run"], "--jobs", "1")
    assert contents(shop).keys() == before.keys() and word(shop, "hello")["count"] == 3


@pytest.mark.parametrize("jobs", [(), JOBS])
@pytest.mark.parametrize("status", [0, 5])
def test_a_file_that_a_script_leaves_open_gets_all_that_was_written(cli, migration, jobs, status):
    script = f"""
        log, unbuffered = open("log", "a"), open("seen", "ab", 0)
        def migrate(ctx, key):
            log.write(key[0] + "\\n")
            unbuffered.write(key[0].encode() + b"\\n")
            assert not ({status} and key[0] == "w7")
    """
    cli.process(*migration(script), *jobs, "--dry-run", status=status)
    assert "w7" in (seen := set(Path("seen").read_text().split()))
    assert set(Path("log").read_text().split()) >= seen


@pytest.mark.parametrize("jobs", [(), JOBS])
def test_an_open_file_that_a_cache_of_the_interpreter_holds_gets_all_that_was_written(cli, migration, jobs):
    script = """
        import typing
        log = open("log", "a")
        class Note:
            def save(self, key):
                log.write(key[0] + "\\n")
        last: typing.Optional[Note] = None
        def migrate(ctx, key):
            Note().save(key)
    """
    cli.process(*migration(script), *jobs, "--dry-run")
    assert "w7" in Path("log").read_text().split()


def test_the_warnings_of_parts_count_every_bad_row(cli, shop, migration):
    command = migration()
    for number in range(100):
        put_word(shop, f"w{number}", b"{")
    lines = cli(*command, "--jobs", "3", "--dry-run", status=5).err.splitlines()
    assert sum('["w' in line for line in lines) == 30
    assert ["… and 70 more rows" in line for line in lines if "more row" in line] == [True]


@pytest.mark.parametrize(("jobs", "at_once"), [(2, 2), (8, 3)])
def test_a_worker_knows_how_many_share_the_master_with_it(pipeline, migration, monkeypatch, jobs, at_once):
    def start(*given):
        launch = real_start(*given)
        told.append(Worker(launch._inputs, 0, None).at_once)
        return launch

    plan = pipeline.state(WORDS).select().plan_migrate(migration()[-1], jobs=3)
    told, real_start = [], Processes.start
    monkeypatch.setattr(Processes, "start", start)
    plan.apply(jobs=jobs, check_first=False)
    assert told == [at_once]


def test_a_snapshot_that_is_replaced_as_the_workers_start_is_named(cli, migration, monkeypatch):
    command, start = ("migrate", "s", *migration()[2:], *JOBS, "--dry-run"), Processes.start
    cli("snapshot", P, "s")
    cli("snapshot", P, "newer")
    monkeypatch.setattr(Processes, "start", lambda *given: Path("newer").replace("s") and start(*given))
    assert "s was replaced while it was in use. Run the command again." in cli(*command, status=3).err
