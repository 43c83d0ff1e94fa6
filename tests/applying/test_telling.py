"""What is said of runs that have stopped part-way."""

import pytest

import flowstate
from tests.applying.test_runs import SET, one_batch
from tests.applying.test_whole_groups import in_doubt
from tests.harness import WORDS, P


def test_a_change_that_was_never_confirmed_is_shown_as_perhaps_written(cli, shop):
    run = in_doubt(cli, shop, *SET)
    shown = cli("history", run).out
    assert f"Run {run} is unfinished, with 1 that may have been written" in shown
    assert '["hello"]  (may have been written)' in shown
    assert [line["written"] for line in cli.lines("history", run)] == ["maybe"]
    assert flowstate.find_run(run).summary.in_doubt == 1


@pytest.mark.parametrize("sharing", [False, True], ids=["local", "shared"])
@pytest.mark.parametrize(
    "command", [("states", P), ("check", P, WORDS), (*SET, "--commit"), ("clear", P, WORDS, "x", "--dry-run")]
)
def test_an_unfinished_run_is_named_once_to_whoever_comes_next(cli, shop, sharing, command):
    if sharing:
        cli("share", P, "--commit")
    run = one_batch(cli, shop, *SET)["run"]
    assert cli(*command).err.count(f"Run {run} (set) is unfinished") == 1
    assert "unfinished" not in cli("apply", run, "--commit").err + cli(*command).err


def test_forgetting_old_runs_names_the_unfinished_ones_that_stay(cli, shop):
    run = one_batch(cli, shop, *SET)["run"]
    assert f"Keeping 1 unfinished run, with keys and values: {run}" in forget_all(cli)


def test_forgetting_old_runs_beside_a_writer_says_which_are_gone(cli, pipeline):
    first, busy, last = (cli.commit("set", P, WORDS, key, "--value", "1")["run"] for key in "abc")
    with pipeline._settings.home.lease(flowstate.find_run(busy)._header):
        said = forget_all(cli, status=3)
    assert f"Forgot 2 of 3 runs: {last}, {first}." in said
    assert f"not forgotten: {busy}" in said
    assert [line["run"] for line in cli.lines("history")] == [busy]


def forget_all(cli, status=0):
    return cli("history", "--forget", "--older-than", "0s", "--commit", status=status).err


def test_forgetting_many_runs_lists_the_history_no_more_often_than_forgetting_few(shared, shop):
    def listings(runs):
        for number in range(runs):
            shared.commit("set", P, WORDS, f"k{runs}-{number}", "--value", "1")
        paths = []
        shop.cluster.before = lambda request: (
            request.command == "list" and paths.append(request.parameters["path"])
        )
        forget_all(shared)
        return paths.count(f"{P}/flowstate")

    assert listings(2) == listings(6)


def test_a_saved_move_warns_of_a_paused_pipeline_and_an_undo_of_timers_that_are_past_due(cli, shop):
    shop.put_timer("visits", ["ann", 7], "m2", 1_600_000_000)
    run = cli.commit("timers", "clear", P, "visits", "--all")["run"]
    assert "Past due in visits: 1 restored timer" in cli("undo", run, "--commit").err
    cli("move", P, WORDS, "counter/word-state-v2", "--plan", "p.plan")
    shop.set_run_state("paused")
    assert "count them twice" in cli("apply", "p.plan", "--force", "--commit").err
