"""Snapshots on the cluster when something goes wrong: what is left, and whether what is said of it is true."""

from unittest.mock import patch

import pytest

import flowstate
from flowstate.applying.window import Stop
from flowstate.storage.cypress import MasterTransaction
from tests.harness import WORDS, P
from tests.standin import DropConnection, YtError

S = "//home/shop/backup"
NONE_MADE = "No snapshot was made"
TRIGGER = 1_900_000_000


def is_there(shop):
    return S in shop.cluster.master.nodes


@pytest.mark.parametrize("window", [(), ("--restart", "--commit"), ("--stop", "--commit")])
def test_a_commit_in_doubt_is_not_called_a_failure(cli, shop, window):
    def lose_replies(request):
        if is_there(shop) and (request.command == "commit_transaction" or S in str(request.parameters)):
            raise DropConnection

    shop.set_run_state("working")
    shop.cluster.after = lose_replies
    said = cli("snapshot", P, S, *window, status=6).err
    assert is_there(shop) and "appears after all" in said and NONE_MADE not in said
    assert shop.settle() == "working"


@pytest.mark.parametrize("option", ["restart", "stop"])
def test_a_signal_during_the_commit_leaves_it_in_doubt(pipeline, shop, caplog, option):
    def commit(transaction, real=MasterTransaction.commit):
        real(transaction)
        raise KeyboardInterrupt

    shop.set_run_state("working")
    with patch.object(MasterTransaction, "commit", commit), pytest.raises(KeyboardInterrupt):
        pipeline.snapshot(S, **{option: True})
    assert is_there(shop) and "appears after all" in caplog.text and NONE_MADE not in caplog.text
    assert shop.settle() == "working"


@pytest.mark.parametrize("may_remove", [True, False])
def test_a_snapshot_that_cannot_be_taken_back_is_named(pipeline, shop, caplog, may_remove):
    def refuse(request):
        if not may_remove and request.command == "remove" and request.parameters["path"] == S:
            raise YtError("Access denied", 901)

    shop.set_run_state("working")
    shop.cluster.before = refuse
    with patch.object(Stop, "close", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        pipeline.snapshot(S, stop=True)
    assert is_there(shop) != may_remove and "working again" in caplog.text
    assert (NONE_MADE if may_remove else f"saved in {S}") in caplog.text


@pytest.mark.parametrize("option", ["restart", "stop"])
def test_a_node_that_appears_meanwhile_is_left_alone(pipeline, shop, option):
    nodes = shop.cluster.master.nodes
    shop.set_run_state("working")
    shop.on_drain = lambda: nodes.update({S: nodes["//home/shop/totals"]})
    with pytest.raises(flowstate.UsageError, match=f"(?s)already exists.*{NONE_MADE}"):
        pipeline.snapshot(S, **{option: True})
    assert nodes[S] is nodes["//home/shop/totals"] and shop.settle() == "working"


def test_nothing_is_written_into_a_snapshot(cli, shop):
    cli("snapshot", P, S)
    shop.totals.rows.clear()
    cli("snapshot", P, "s.flowstate")
    before = set(shop.cluster.master.nodes)
    for command in [
        ("snapshot", P, f"{S}/1"),
        ("export", P, "totals", f"{S}/1"),
        ("restore", S, "s.flowstate", "--commit"),
    ]:
        assert "never changes" in cli(*command, status=3).err
    assert set(shop.cluster.master.nodes) == before


def test_a_snapshot_on_the_cluster_gives_a_spec(cli, shop):
    cli("snapshot", P, S)
    declared = cli("states", P).out
    del shop.spec["computations"]["counter"]
    assert WORDS in declared and WORDS in cli("states", P, "--spec", S).out
    assert "is a pipeline" in cli("states", S, "--spec", P, status=2).err


def owners_in_two_parts(shop):
    users = sorted((f"u{number}" for number in range(20)), key=lambda user: shop.key("visits", user, 1)[0])
    return [users[0], 1], [users[-1], 1]


def test_parts_restore_a_timer_that_has_moved_to_another_key(cli, shop):
    was, now = owners_in_two_parts(shop)
    shop.put_timer("visits", was, "moved", TRIGGER)
    cli("snapshot", P, S)
    saved = set(shop.timers.rows)
    shop.timers.rows.clear()
    shop.put_timer("visits", now, "moved", TRIGGER)
    moved = set(shop.timers.rows)
    run = cli.commit("restore", P, S, "--with-timers", "--jobs", "2")["run"]
    assert set(shop.timers.rows) == saved
    cli.commit("undo", run)
    assert set(shop.timers.rows) == moved


@pytest.mark.parametrize(("second_id", "status"), [("one", 3), ("two", 0)])
def test_parts_never_restore_two_timers_with_one_id(cli, shop, second_id, status):
    for owner, message_id in zip(owners_in_two_parts(shop), ("one", second_id), strict=True):
        shop.put_timer("visits", owner, message_id, TRIGGER)
    cli("snapshot", P, S)
    shop.timers.rows.clear()
    cli("restore", P, S, "--with-timers", "--jobs", "2", "--commit", status=status)
    assert len(shop.timers.rows) == (0 if status else 3)
