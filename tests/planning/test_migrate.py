import hashlib
import textwrap
from unittest.mock import patch

import pytest

import flowstate
from flowstate.values.files import script_text
from tests.harness import WORDS, P, put_word, tally, word
from tests.shop import add_words

INCREMENT = 'own.get()["count"] += 1'
RENAME = 'ctx.state("word-state-v2", key).set({"total": own.get()["count"]})\nown.clear()'
SUM = 'ctx.state("word-state", "sum").get_or_default({"count": 0})["count"] += own.get()["count"]'


def migration(cli, body, name="m.py", pipeline=P):
    source = "def migrate(ctx, key):\n" + textwrap.indent(
        f'own = ctx.state("word-state", key)\n{body}\n', "    "
    )
    return "migrate", pipeline, WORDS, cli.write(name, source)


@pytest.mark.parametrize(
    "body",
    [
        RENAME,
        'ctx.state("word-state-v2", key).get_or_default({})["n"] = 1',
        'ctx.state("word-state", "eu:" + key["word"]).set(own.get())',
        'ctx.computation("visits").joined_external_state("country", key["word"]).get("title")',
        f'ctx.raw_state("sketch", "hello").get()\n{INCREMENT}',
    ],
)
def test_requests_grow_with_pages_not_keys(cli, shop, body):
    add_words(shop, 1000)
    cli.commit(*migration(cli, body))
    assert shop.cluster.calls.total() < 45


def test_a_script_sees_its_own_writes_and_is_not_called_for_keys_that_it_created(cli, shop, small_pages):
    add_words(shop, 100)
    assert tally(cli.commit(*migration(cli, SUM))) == {"created": 1, "unchanged": 1}
    assert word(shop, "sum") == {"count": 3 + sum(range(100))}


def test_a_key_that_an_earlier_call_wrote_is_read_as_written(cli, shop, small_pages):
    add_words(shop, 100)
    following = 'ctx.state("word-state", f"w{(int(key[0][1:]) + 1) % 100}")'
    body = f'{INCREMENT}\nif key[0] != "hello": {following}.get()["count"] += 10'
    cli.commit(*migration(cli, body))
    assert [word(shop, f"w{number}")["count"] for number in range(100)] == list(range(11, 111))


def test_a_script_imports_beside_itself_and_prints_to_stderr(cli, shop):
    cli.write("scripts/beside_the_script.py", "STEP = 5")
    command = migration(
        cli, 'import beside_the_script as b\nprint("hi")\nown.get()["count"] += b.STEP', "scripts/m.py"
    )
    assert tally(cli.commit(*command)) == {"updated": 1}
    assert word(shop, "hello")["count"] == 8


@pytest.mark.parametrize(
    "ending", ['raise KeyError("no good")', 'exit("no good")', 'raise GeneratorExit("no good")']
)
def test_a_script_that_raises_writes_nothing_and_shows_its_own_traceback(cli, shop, ending):
    add_words(shop, 5)
    done = cli(*migration(cli, f'{INCREMENT}\nif key[0] == "w3": {ending}'), "--commit", status=5)
    assert all(part in done.err for part in ('["w3"]', 'm.py", line 4', "no good"))
    assert "planning/" not in done.err
    assert shop.cluster.rows_written == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No such file"),
        ("def migrate(", "line 1"),
        ("x = 1", "no function"),
        ("import no_such_module", "no_such_module"),
        ("def migrate(key): pass", "two arguments"),
        ("async def migrate(ctx, key): pass", "plain function"),
    ],
)
def test_a_script_that_cannot_run_says_why(cli, source, cause):
    assert cause in cli("migrate", P, WORDS, cli.write("m.py", source) if source else "m.py", status=2).err


def test_a_migration_runs_once_by_path_or_by_content_even_when_forgotten(cli, shop):
    run = cli.commit(*migration(cli, INCREMENT))["run"]
    cli("history", run, "--forget", "--commit")
    for command in (migration(cli, INCREMENT, "copy.py"), migration(cli, f"{INCREMENT}  # Edited.")):
        assert "--again" in cli(*command, "--commit", status=3).err
    cli.commit(*migration(cli, INCREMENT), "--again")
    assert word(shop, "hello")["count"] == 5


def test_neither_an_undone_run_nor_a_rehearsal_counts_as_having_run(cli, shop):
    cli("snapshot", P, "s.flowstate")
    rehearsal = cli.commit(*migration(cli, INCREMENT, pipeline="s.flowstate"))["run"]
    cli.commit("undo", cli.commit(*migration(cli, INCREMENT))["run"])
    cli.commit(*migration(cli, INCREMENT))
    assert "--again" in cli("apply", rehearsal, "--to", P, "--commit", status=3).err


def test_apply_checks_the_guard_again(cli, shop):
    cli(*migration(cli, RENAME), "--plan", "p.plan")
    cli.commit(*migration(cli, INCREMENT))
    assert "--again" in cli("apply", "p.plan", "--commit", status=3).err


def test_only_other_shards_of_the_same_count_are_spared(cli, shop):
    add_words(shop, 20)
    for shard, status in [("0/2", 0), ("0/2", 3), ("2/3", 3), ("1/2", 0)]:
        cli(*migration(cli, INCREMENT), "--shard", shard, "--commit", status=status)
    assert [word(shop, f"w{number}")["count"] for number in range(20)] == list(range(1, 21))


def test_a_shard_does_not_create_keys_for_another(cli, shop):
    add_words(shop, 20)
    command = migration(cli, 'ctx.state("word-state", "eu:" + key["word"]).set(1)')
    assert "outside shard 0/2" in cli(*command, "--shard", "0/2", "--commit", status=3).err


def test_a_conflict_skips_its_whole_group_and_saves_the_key_that_it_was_called_for(cli, shop):
    add_words(shop, 3)
    cli(
        *migration(cli, 'ctx.state("word-state-v2", "eu:" + key[0]).set(own.get())\nown.clear()'),
        "--plan",
        "p.plan",
    )
    put_word(shop, "eu:w1", "1", "/word-state-v2")
    cli("apply", "p.plan", "--commit", "--skip-conflicts", status=4)
    assert [line["key"] for line in cli.lines("scan", P, WORDS)] == [["w1"]]
    assert [path.read_text() for path in cli.home_files() if path.suffix == ".jsonl"] == ['{"key":["w1"]}\n']


@pytest.mark.parametrize("body", [SUM, f'ctx.state("word-state", "w1").get()\n{INCREMENT}'])
def test_skipping_conflicts_among_groups_that_share_rows_must_be_allowed(cli, shop, body):
    add_words(shop, 3)
    cli(*migration(cli, body), "--plan", "p.plan")
    assert "split-groups" in cli("apply", "p.plan", "--commit", "--skip-conflicts", status=3).err
    assert cli.commit("apply", "p.plan")["status"] == "applied"


def test_a_plan_is_stale_once_a_value_that_it_only_read_has_changed(cli, shop):
    cli(*migration(cli, RENAME.removesuffix("own.clear()")), "--plan", "p.plan")
    put_word(shop, "hello", "{count=4}")
    cli("apply", "p.plan", "--commit", status=4)
    assert shop.cluster.rows_written == 0


def test_one_state_read_under_two_key_columns_is_still_fetched_by_page(cli, shop):
    schema = [{"name": "source", "type": "string"}, {"name": "target", "type": "string"}]
    shop.spec["computations"]["edges"] = {"group_by_schema": schema}
    for number in range(300):
        shop.put_row("edges", "/weight", [f"a{number}", f"b{number}"], state=1)
    source = (
        'def migrate(ctx, key): [ctx.computation("counter").state("word-state", end).get() for end in key]'
    )
    cli("migrate", P, "edges/weight", cli.write("m.py", source))
    assert shop.cluster.rows_read < 1200


def test_a_stray_key_makes_no_key_for_another_schema(cli, shop):
    shop.states.put(
        {"computation_id": "counter", "key": ["x"], "name": "/word-state", "state": {"payload": "1"}}
    )
    shop.spec["computations"]["plain"] = {"group_by_schema": [{"name": "word", "type": "string"}]}
    command = migration(cli, 'ctx.computation("plain").state("s", key).set(1)')
    assert "stray key" in cli(*command, "--undeclared", "--commit", status=2).err


def test_a_value_that_is_changed_after_its_call_is_pointed_out(cli, shop):
    add_words(shop, 3)
    body = 'if not hasattr(migrate, "sum"): migrate.sum = ctx.state("word-state", "sum").get_or_default([])'
    assert "later call" in cli(*migration(cli, f"{body}\nmigrate.sum.append(1)"), "--dry-run").err


def test_a_rehearsal_that_read_through_a_state_joiner_can_be_applied(cli, shop):
    joiner = {"computation_id": "counter", "state_name": "sketch"}
    shop.spec["computations"]["counter"]["state_joiners"] = {"peek": joiner}
    cli("snapshot", P, "s.flowstate")
    run = cli.commit(
        *migration(cli, f'ctx.raw_state("peek", key).get()\n{INCREMENT}', pipeline="s.flowstate")
    )["run"]
    assert cli.commit("apply", run, "--to", P)["updated"] == 1


def test_a_value_that_is_only_spelled_anew_is_not_shared_by_the_call_that_read_it(cli, shop):
    put_word(shop, "a", "{ count = 1 }")
    put_word(shop, "b", "{ count = 2 }")
    body = 'ctx.state("word-state", "limit").get()\nif key[0] == "hello": ctx.state("word-state", "limit").set(1)'
    put_word(shop, "limit", "{ count = 0 }")
    assert tally(cli.commit(*migration(cli, body))) == {"updated": 1, "unchanged": 3}


TEXT = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += len("é")\n'
SAVED = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "bom-crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16-crlf": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{TEXT}".encode("utf-16-be"),
}
WITH_COOKIES = {
    "latin-1": f"# coding: latin-1\r\n{TEXT}".encode("latin-1"),
    "utf-8": f"# coding: utf-8\n{TEXT}".encode(),
    "stale": f"# coding: latin-1\n{TEXT}".encode("utf-16"),
}


def digest_of_the_file(source):
    """What earlier releases recorded."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


@pytest.mark.parametrize("first", ["plain", "utf-16-crlf", "latin-1"])
def test_a_script_is_known_by_its_text_however_it_is_saved(cli, shop, first):
    files = SAVED | WITH_COOKIES
    run = cli.commit("migrate", P, WORDS, cli.write("first.py", files[first]))["run"]
    for source in files.values():
        assert run in cli("migrate", P, WORDS, cli.write("renamed.py", source), "--commit", status=3).err
    assert word(shop, "hello")["count"] == 4


@pytest.mark.parametrize(
    ("first", "renamed"), [*((name, "plain") for name in SAVED), ("bom", "utf-16-be"), ("latin-1", "stale")]
)
def test_a_script_that_an_earlier_release_recorded_stays_known(cli, pipeline, first, renamed):
    files = SAVED | WITH_COOKIES
    with patch.object(script_text, "digests", lambda source: [digest_of_the_file(source)]):
        run = cli.commit("migrate", P, WORDS, cli.write("first.py", files[first]))["run"]
    script = cli.write("renamed.py", files[renamed])
    with pytest.raises(flowstate.RefusedError, match=run):
        pipeline.state(WORDS).select().plan_migrate(script).apply()
    cli("snapshot", P, "s")
    rehearsal = cli.commit("migrate", "s", WORDS, script)["run"]
    assert run in cli("apply", rehearsal, "--to", P, "--commit", status=3).err


@pytest.mark.parametrize("source", [TEXT.encode(), WITH_COOKIES["utf-8"], b"# coding: latin-1\r\n", b"\xff"])
def test_a_plain_script_is_recorded_as_earlier_releases_know_it(source):
    assert script_text.digests(source)[0] == digest_of_the_file(source)


def test_a_utf16_script_is_read_as_such_whatever_its_comment_says(cli, shop):
    cli.commit("migrate", P, WORDS, cli.write("m.py", WITH_COOKIES["stale"]))
    assert word(shop, "hello")["count"] == 4
