"""A few schedules with nothing simulated: real processes and signals, the real client, and the stand-in's proxy."""

import signal
import threading
from unittest.mock import patch

import pytest

from flowstate.planning import replay
from tests.harness import WORDS, P, added, at, tally, wait_until
from tests.shop import add_words
from tests.standin import DropConnection
from tests.standin.cluster import is_tablet_id

ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'
LEASE_IS_OVER = 31
THERE = ("--pipeline", P)


@pytest.fixture
def migration(cli, shop):
    add_words(shop, 6)
    return "migrate", P, WORDS, cli.write("m.py", ADD)


def at_the_commit_of_rows(action):
    """A hook that runs `action` once, at the first commit of a tablet transaction."""
    on_commit = at("commit_transaction", action)
    return lambda request: is_tablet_id(request.parameters.get("transaction_id", "")) and on_commit(request)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(("home", "recovery"), [("local", "apply"), ("shared", "undo")])
def test_a_command_that_is_killed_at_its_commit_is_finished_or_undone(
    cli, shop, migration, moment, home, recovery
):
    def kill():
        command.kill()
        raise DropConnection

    if home == "shared":
        cli("share", P, "--commit")
    setattr(shop.cluster, moment, at_the_commit_of_rows(kill))
    with cli.start(*migration, "--commit") as command:
        assert command.wait() == -signal.SIGKILL
    shop.cluster.advance(LEASE_IS_OVER)
    cli.commit(recovery, cli.json("history", *THERE)["run"], *THERE)
    assert added(shop, 6) == {1 if recovery == "apply" else 0}


def test_a_frozen_command_that_wakes_after_its_run_was_undone_writes_nothing(shared, shop, migration):
    has_stalled, may_go_on = threading.Event(), threading.Event()
    shop.cluster.checks_tablet_prerequisites = False
    shop.cluster.before = at_the_commit_of_rows(lambda: has_stalled.set() or may_go_on.wait())
    with shared.start(*migration, "--commit") as command:
        try:
            wait_until(has_stalled.is_set)
            shop.cluster.advance(LEASE_IS_OVER)
            shared.commit("undo", shared.json("history", *THERE)["run"], *THERE)
        finally:
            may_go_on.set()
        assert command.wait() == 6
    assert added(shop, 6) == {0}


def test_a_frozen_command_that_wakes_after_its_run_was_forgotten_meets_a_conflict(shared, shop, migration):
    has_stalled, may_go_on = threading.Event(), threading.Event()
    stall = at("start_transaction", lambda: has_stalled.set() or may_go_on.wait())
    shop.cluster.before = lambda request: request.parameters.get("type") == "tablet" and stall(request)
    with shared.start(*migration, "--commit") as command:
        try:
            wait_until(has_stalled.is_set)
            shop.cluster.advance(LEASE_IS_OVER)
            shared.commit("apply", run := shared.json("history", *THERE)["run"], *THERE)
            shared("history", run, "--forget", "--commit", *THERE)
        finally:
            may_go_on.set()
        assert command.wait() == 4
    assert added(shop, 6) == {1}


def test_a_run_that_is_forgotten_as_its_undo_is_planned_is_said_to_be(cli, migration):
    def forget_and_plan(*arguments, plan_undo=replay.plan_undo):
        cli.process("history", run, "--forget", "--commit")
        return plan_undo(*arguments)

    run = cli.commit(*migration, "--jobs", "2")["run"]
    with patch.object(replay, "plan_undo", forget_and_plan):
        assert "was forgotten" in cli("undo", run, "--jobs", "2", "--commit", status=3).err


def test_a_retry_of_a_sent_batch_proves_its_lease_again(shared, shop, migration):
    def lose_the_commit_and_the_lease():
        shop.cluster.advance(LEASE_IS_OVER)
        raise DropConnection

    shop.cluster.checks_tablet_prerequisites = False
    shop.cluster.before = at_the_commit_of_rows(lose_the_commit_and_the_lease)
    assert "lost its hold" in shared(*migration, "--commit", status=6).err
    assert added(shop, 6) == {0}


@pytest.mark.parametrize("fault", ["preempted", "doubled"])
def test_a_job_that_is_preempted_or_doubled_at_its_commit_loses_and_doubles_nothing(
    shared, shop, migration, fault
):
    scheduler = shop.cluster.scheduler

    def strike():
        """The commit is on its way, and arrives once other jobs have written all."""
        (job,) = scheduler.jobs("running")
        job.preempt() if fault == "preempted" else job.lose()
        shop.cluster.advance(LEASE_IS_OVER)
        wait_until(lambda: added(shop, 6) == {1})

    shared(*migration, "--jobs", "2", "--plan", "p.plan")
    scheduler.slots, shop.cluster.checks_tablet_prerequisites = 1, False
    shop.cluster.before = at_the_commit_of_rows(strike)
    summary = shared.commit("apply", "p.plan", "--operation")
    assert (tally(summary), added(shop, 6)) == ({"updated": 7}, {1})
    assert len(list(scheduler.operations.values())[-1].jobs) > 2
