"""A group is undone, or finished, whole or not at all."""

import pytest

from tests.applying.test_runs import SET_ALL, one_batch
from tests.harness import WORDS, P, at, contents, put_word, tally, word
from tests.planning.test_migrate import INCREMENT, migration
from tests.shop import add_words
from tests.standin import DropConnection

V2 = "counter/word-state-v2"
MOVE = ("move", P, WORDS, V2)
SUM = 'ctx.state("word-state-v2", "sum").get_or_default({"n": 0})["n"] += 1\nown.clear()'


def in_doubt(cli, shop, *command):
    """Stop a run whose one commit has landed, and was never confirmed."""

    def go_down():
        shop.cluster.before = at("start_transaction", DropConnection(), times=10**6)
        raise DropConnection

    shop.cluster.after = at("commit_transaction", go_down)
    summary = cli.commit(*command, status=6)
    shop.cluster.before = shop.cluster.after = lambda request: None
    return summary["run"]


@pytest.mark.parametrize(
    "later", [("clear", P, V2, "hello"), ("move", P, V2, "counter/sketch", "--where", "size")]
)
def test_undoing_a_move_does_not_bring_back_a_value_that_has_gone_on(cli, shop, later):
    cli.commit("clear", P, "counter/sketch", "hello")
    run = cli.commit(*MOVE)["run"]
    cli.commit(*later)
    before = contents(shop)
    assert "word-state-v2" in cli("undo", run, "--commit", status=4).err
    assert contents(shop) == before


def test_skipping_a_torn_group_undoes_the_others(cli, shop):
    add_words(shop, 2)
    run = cli.commit(*MOVE)["run"]
    cli.commit("clear", P, V2, "w1")
    summary = cli.commit("undo", run, "--skip-conflicts", status=4)
    assert tally(summary) == {"created": 2, "deleted": 2, "conflicts": 1}
    assert (word(shop, "w0")["count"], word(shop, "w1")) == (0, None)


@pytest.mark.parametrize("recovery", ["apply", "undo"])
def test_a_move_in_doubt_does_not_bring_back_a_value_that_was_cleared(cli, shop, recovery):
    run = in_doubt(cli, shop, *MOVE)
    cli.commit("clear", P, V2, "hello")
    for flags in ((), ("--skip-conflicts",), ()):
        cli(recovery, run, "--commit", *flags, status=3 if recovery == "undo" and tried_to_skip(cli) else 4)
    assert (word(shop, "hello"), word(shop, "hello", "/word-state-v2")) == (None, None)


def tried_to_skip(cli):
    return any(line["undoes"] for line in cli.lines("history"))


def test_groups_that_share_rows_are_undone_together(cli, shop):
    add_words(shop, 2)
    run = cli.commit(*migration(cli, SUM))["run"]
    cli.commit("clear", P, V2, "sum")
    cli("undo", run, "--commit", status=4)
    assert word(shop, "w0") is None


def test_a_run_whose_rows_are_all_back_is_closed_by_its_undo(cli, shop):
    add_words(shop, 2)
    cli("snapshot", P, "s.flowstate")
    run = cli.commit(*migration(cli, SUM))["run"]
    cli.commit("restore", P, "s.flowstate")
    assert tally(cli.commit("undo", run)) == {"unchanged": 4}


def test_a_migration_that_is_partly_brought_back_does_not_run_again(cli, shop, small_pages):
    add_words(shop, 30)
    undo = cli.commit("undo", cli.commit(*migration(cli, INCREMENT))["run"])["run"]
    redo = one_batch(cli, shop, "undo", undo)["run"]
    assert "partly brought back" in cli(*migration(cli, INCREMENT), "--commit", status=3).err
    cli.commit("undo", redo)
    cli.commit(*migration(cli, INCREMENT))


@pytest.mark.parametrize("sharing", [False, True], ids=["local", "shared"])
@pytest.mark.parametrize("goes_on", [False, True], ids=["as it was", "finished"])
def test_a_forgotten_run_still_tells_whether_its_saved_undo_is_stale(
    cli, shop, small_pages, sharing, goes_on
):
    add_words(shop, 30)
    if sharing:
        cli("share", P, "--commit")
    run = one_batch(cli, shop, *SET_ALL)["run"]
    cli("undo", run, "--plan", "undo.plan")
    if goes_on:
        cli.commit("apply", run)
    cli("history", run, "--forget", "--force", "--commit")
    cli("apply", "undo.plan", "--commit", status=3 if goes_on else 0)
    assert sum(word(shop, f"w{number}")["count"] == -1 for number in range(30)) == (30 if goes_on else 0)


def test_a_rival_who_writes_our_value_to_a_split_group_is_still_a_conflict(cli, shop):
    cli(*migration(cli, SUM), "--plan", "p.plan")
    put_word(shop, "sum", '{"n"=1;}', "/word-state-v2")
    assert "already hold" in cli("apply", "p.plan", "--commit", status=4).err
