import contextlib
import resource

import pytest

from flowstate import limits
from tests import shop as sample
from tests.harness import PROFILE, WORDS, P, at, contents, put_word, tally, word
from tests.shop import add_words
from tests.standin import Cluster, DropConnection, YtError, serve

SET = ("set", P, WORDS, "hello", "--field", "count=4")
SET_ALL = ("set", P, WORDS, "--all", "--field", "count=-1")


def statuses(cli):
    return [line["status"] for line in cli.lines("history")]


def one_batch(cli, shop, *command):
    """Stop a run after its first commit, by starting the pipeline."""
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"))
    summary = cli.commit(*command, status=3)
    shop.set_run_state("stopped")
    return summary


@pytest.mark.parametrize(
    "change",
    [
        ["set", P, WORDS, "new", "--value", "1"],
        ["set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bo"],
        ["set", P, "totals", "ann", "7", "--value", "{extra=[1]}"],
        ["set", P, WORDS, "corrupt", "--value", "1"],
        ["clear", P, "cursor", "--partition", sample.PARTITION],
    ],
)
def test_undo_puts_back_exactly_what_was_there(cli, shop, change):
    shop.put_row("counter", "/word-state", ["corrupt"], compressed="junk", format={"delta": "none"})
    before = contents(shop)
    run = cli.commit(*change)["run"]
    assert contents(shop) != before
    cli.commit("undo", run)
    assert contents(shop) == before


def test_statuses_flip_down_a_chain_of_undos(cli, shop):
    run = cli.commit(*SET)["run"]
    for expected in (
        ["applied", "undone"],
        ["applied", "undone", "applied"],
        ["applied", "undone", "applied", "undone"],
    ):
        run = cli.commit("undo", run)["run"]
        assert statuses(cli) == expected
    assert word(shop, "hello")["count"] == 3


def test_an_undone_run_is_neither_applied_nor_undone_again(cli):
    run = cli.commit(*SET)["run"]
    undo = cli.commit("undo", run)["run"]
    for command in ("apply", "undo"):
        assert undo in cli(command, run, "--commit", status=3).err


def test_undo_never_overwrites_later_work(cli, shop):
    run = cli.commit(*SET)["run"]
    put_word(shop, "hello", "{count=9}")
    assert "hello" in cli("undo", run, "--commit", status=4).err
    assert (word(shop, "hello"), statuses(cli)) == ({"count": 9}, ["applied"])


def test_an_undo_that_finds_the_old_value_writes_nothing_and_closes_its_run(cli, shop):
    old = shop.payload("counter", "/word-state", "hello")
    run = cli.commit(*SET)["run"]
    put_word(shop, "hello", old)
    assert tally(cli.commit("undo", run)) == {"unchanged": 1}
    assert (shop.cluster.rows_written, statuses(cli)) == (1, ["applied", "undone"])


def test_the_runs_under_an_unfinished_undo_are_refused(cli, shop, small_pages):
    add_words(shop, 30)
    run = cli.commit(*SET_ALL)["run"]
    undo = one_batch(cli, shop, "undo", run)["run"]
    for command in ("apply", "undo"):
        assert f"flowstate apply {undo}" in cli(command, run, "--commit", status=3).err


def test_an_undo_is_not_revived_once_its_run_has_gone_on(cli, shop, small_pages):
    add_words(shop, 30)
    run = one_batch(cli, shop, *SET_ALL)["run"]
    redo = cli.commit("undo", cli.commit("undo", run)["run"])["run"]
    cli.commit("apply", run)
    assert run in cli("undo", redo, "--commit", status=3).err


def test_a_run_that_stops_reports_only_confirmed_writes_and_how_to_go_on(cli, shop, small_pages):
    add_words(shop, 30)
    shop.cluster.before = at("commit_transaction", YtError("Tablet is not mounted", 1702), skip=1, times=99)
    done = cli(*SET_ALL, "--commit", status=6)
    (line,) = cli.lines("history")
    assert "unfinished: 10 updated" in done.out
    assert "10 changes may or may not" in done.err
    assert all(f"flowstate {command} {line['run']}" in done.err for command in ("apply", "undo"))


@pytest.mark.parametrize(
    ("moment", "theirs"), [("insert_rows", 9), ("start_transaction", 4), ("commit_transaction", 4)]
)
def test_a_racing_write_is_a_conflict_even_if_it_wrote_our_value(cli, shop, moment, theirs):
    shop.cluster.before = at(moment, lambda: put_word(shop, "hello", f'{{"word"="hello";"count"={theirs};}}'))
    assert tally(cli.commit(*SET, status=4)) == {"conflicts": 1}
    assert (word(shop, "hello")["count"], statuses(cli)) == (theirs, ["planned"])


def test_a_commit_that_lands_after_the_undo_changes_nothing(cli, shop):
    held = []

    def hold(request):
        held.extend([request] * (request.command == "commit_transaction"))
        if held:
            raise DropConnection

    shop.cluster.before = hold
    run = cli.commit(*SET, status=6)["run"]
    shop.cluster.before = lambda request: None
    cli.commit("undo", run)
    with contextlib.suppress(YtError):
        shop.cluster.execute(held[0])
    assert word(shop, "hello")["count"] == 3


def test_a_plan_is_made_while_working_and_applied_once(cli, shop):
    shop.set_run_state("working")
    assert "misses newer keys" in cli(*SET, "--plan", "fix.plan").err
    assert "never overwrites" in cli(*SET, "--plan", "fix.plan", status=2).err
    shop.set_run_state("stopped")
    assert statuses(cli) == []
    cli.commit("apply", "fix.plan")
    cli.commit("set", P, WORDS, "hello", "--field", "count=3")
    assert "already applied" in cli("apply", "fix.plan", "--commit").err
    assert word(shop, "hello")["count"] == 3


def test_a_stale_plan_writes_nothing_unless_told_to_skip(cli, shop, small_pages):
    add_words(shop, 30)
    cli(*SET_ALL, "--plan", "all.plan")
    put_word(shop, "w3", "{count=9}")
    assert cli.json("apply", "all.plan", "--dry-run")["conflicts"] == 1
    cli("apply", "all.plan", "--commit", status=4)
    assert shop.cluster.rows_written == 0
    assert tally(cli.commit("apply", "all.plan", "--skip-conflicts", status=4)) == {
        "updated": 30,
        "conflicts": 1,
    }
    (skipped,) = [path for path in cli.home_files() if path.suffix == ".jsonl"]
    assert cli.lines("scan", P, WORDS, "--keys", skipped) == [{"key": ["w3"], "value": {"count": 9}}]


def test_a_plan_is_stale_once_a_value_that_it_passed_over_has_changed(cli, shop):
    add_words(shop, 3)
    cli("clear", P, WORDS, "--where", 'value["count"] > 1', "--plan", "p.plan")
    put_word(shop, "w0", "{count=9}")
    assert "w0" in cli("apply", "p.plan", "--commit", status=4).err


def test_a_plan_is_refused_once_its_table_has_moved(cli, shop):
    cli("set", P, "totals", "ann", "7", "--field", "hits=4", "--plan", "p.plan")
    shop.cluster.create_table("//home/shop/moved", shop.totals.schema)
    shop.spec["computations"]["visits"]["external_state_managers"]["/totals"]["parameters"]["path"] = (
        "//home/shop/moved"
    )
    assert "has moved" in cli("apply", "p.plan", "--commit", status=3).err


def test_a_run_shows_protobuf_fields_to_a_reviewer_with_no_schema(cli):
    cli("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bo", "--plan", "p.plan")
    (cli.folder / "profile.proto").unlink()
    assert '+ name = "Bo"' in cli("history", "p.plan").out


def test_a_run_goes_only_to_where_it_was_made(cli, shop):
    run = cli.commit(*SET)["run"]
    with serve(sample.build(Cluster()).cluster) as elsewhere:
        cli.commit("undo", run, YT_PROXY=elsewhere)
    assert word(shop, "hello")["count"] == 3
    cli("demo")
    cli("clear", "demo.flowstate", WORDS, "hello", "--plan", "p.plan")
    cli("demo")
    assert "replaced" in cli("apply", "p.plan", "--commit", status=3).err


def test_a_run_file_from_another_home_can_be_undone(cli, shop):
    run = cli.commit(*SET, FLOWSTATE_HOME="other")["run"]
    cli.commit("undo", f"other/runs/{run}.run")
    assert word(shop, "hello")["count"] == 3


def test_one_process_at_a_time_writes_a_run(cli, shop):
    cli(*SET, "--plan", "fix.plan")
    refusals = []
    shop.cluster.before = at(
        "insert_rows", lambda: refusals.append(cli.process("apply", "fix.plan", "--commit", status=3).err)
    )
    cli.commit("apply", "fix.plan")
    assert "Another flowstate process" in refusals[0]


def test_batches_are_bounded_by_bytes_too(cli, shop):
    for key in "abcd":
        shop.put_payload("counter", "/sketch", [key], bytes(3 * limits.MIB), packed=True)
    cli.commit("clear", P, "sketch", "--all")
    assert shop.cluster.calls["commit_transaction"] == 2


def test_no_backup_means_no_write(cli, shop):
    add_words(shop, 2000)
    assert "FLOWSTATE_HOME" in cli(*SET, "--commit", status=6, FLOWSTATE_HOME="profile.proto/home").err
    fill_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    assert (
        "free space"
        in cli.process(*SET_ALL, "--commit", status=6, preexec_fn=fill_disk, PYTHONDONTWRITEBYTECODE="1").err
    )
    assert shop.cluster.rows_written == 0
    assert [path for path in cli.home_files() if path.stat().st_size] == []


def test_runs_are_private_hold_no_token_and_can_be_forgotten(cli, shop):
    put_word(shop, "Zebedee", "{name=Zebedee}")
    run = cli.commit("clear", P, WORDS, "Zebedee", YT_TOKEN="s3cret")["run"]
    assert all(
        path.stat().st_mode & 0o077 == 0 and b"s3cret" not in path.read_bytes() for path in cli.home_files()
    )
    cli("history", run, "--forget", status=3)
    cli("history", run, "--forget", "--commit")
    assert not any(b"Zebedee" in path.read_bytes() for path in cli.home_files())
    assert statuses(cli) == []
    assert "forgotten" in cli("undo", run, "--commit", status=3).err


def test_forgetting_an_unfinished_run_needs_force(cli, shop):
    run = one_batch(cli, shop, *SET)["run"]
    assert "--force" in cli("history", run, "--forget", "--commit", status=3).err
    cli("history", run, "--forget", "--commit", "--force")


def test_a_column_added_since_is_later_work_too(cli, shop):
    run = cli.commit("set", P, "totals", "bob", "1", "--value", "{hits=1}")["run"]
    shop.totals.schema.append({"name": "paid", "type": "int64"})
    shop.totals.columns["paid"] = shop.totals.schema[-1]
    for row in shop.totals.rows.values():
        row["paid"] = 99
    cli("undo", run, "--commit", status=4)
    assert len(shop.totals.rows) == 2


def test_applying_an_applied_run_reports_no_write_even_once_it_is_forgotten(cli):
    cli(*SET, "--plan", "p.plan")
    cli("history", cli.commit("apply", "p.plan")["run"], "--forget", "--commit")
    summary = cli.commit("apply", "p.plan")
    assert (summary["status"], tally(summary)) == ("applied", {})


def test_undo_keeps_an_envelope_with_fields_that_we_do_not_know(cli, shop):
    shop.put_row("counter", "/word-state", ["k"], state={"payload": "1", "version": 2})
    before = contents(shop)
    cli.commit("undo", cli.commit("set", P, WORDS, "k", "--value", "2")["run"])
    assert contents(shop) == before
