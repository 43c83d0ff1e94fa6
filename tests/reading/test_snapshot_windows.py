"""A snapshot that stops the pipeline to catch up."""

import contextlib
import math
import sqlite3
from pathlib import Path
from unittest.mock import patch

import pytest
from yt import yson

import flowstate
from flowstate.errors import StoreError
from flowstate.reading.snapshot import NewSnapshot
from flowstate.storage.cluster import ClusterStore
from flowstate.storage.snapshot_writer import SnapshotWriter
from tests.harness import P
from tests.shop import add_words, keyed_table
from tests.standin import YtError
from tests.standin.controller import asked_target

S = "s.flowstate"
RESTART = ("--restart", "--commit")
ROUND_TRIP = ["draining", "stopped", "working"]


@pytest.fixture(autouse=True)
def working(shop):
    add_words(shop, 60)
    shop.set_run_state("working")


def held(path):
    """All that a file says, but for its id and its time."""
    with contextlib.closing(sqlite3.connect(path)) as file:
        rows = "select description, key, cells, written_at from tables left join rows on id = table_id order by 1, 2"
        meta = {name: yson.loads(value) for name, value in file.execute("select * from meta")}
        del meta["manifest"]["id"], meta["manifest"]["taken_at"]
        return meta, file.execute(rows).fetchall()


def files():
    return [path.name for path in Path().glob("*flowstate*")]


def first(table, **cells):
    return next(row for row in table.rows.values() if cells.items() <= row.items())


def work_everywhere(shop):
    for word, payload in {"w1": b"{count=50}", "new": b"{count=1}", "w2": None, "hello": None}.items():
        shop.work_payload("counter", "/word-state", [word], payload)
    shop.work_payload("counter", "/undeclared", ["w1"], b"1")
    shop.work_payload("visits", "/pages", ["ann", 7], None)
    shop.work(shop.totals, {"user": "ann", "day": yson.YsonUint64(7), "hits": 4})
    shop.work(shop.timers, timer := first(shop.timers), is_deleted=True)
    shop.work(shop.timers, timer | {"message_id": "m2"})
    shop.work(partitions := shop.cluster.tables[f"{P}/partition_states"], first(partitions), is_deleted=True)
    shop.work(shop.states, removed := first(shop.states, computation_id="removed"), is_deleted=True)
    shop.work(shop.states, removed | {"computation_id": "stray"})


@pytest.mark.parametrize(
    "selection",
    [
        [],
        ["counter/word-state"],
        ["visits/*", "country"],
        ["--match", "user=ann"],
        ["counter/*", "--where", "word < 'w3'"],
        ["counter/*", "--keys", "keys.csv"],
        ["counter/word-state", "--keys", "keys.csv"],
        ["--sample", "50%"],
        ["--shard", "1/2"],
    ],
)
def test_it_holds_what_stopping_first_would_give(cli, shop, small_pages, selection):
    Path("keys.csv").write_text("word\nw1\nw2\nw3\nnew\nnever\n")
    shop.states.put(first(shop.states, computation_id="ledger") | {"computation_id": "removed"})
    shop.on_drain = lambda: work_everywhere(shop)
    cli("snapshot", P, S, *selection, *RESTART)
    assert shop.transitions == ROUND_TRIP
    shop.set_run_state("stopped")
    cli("snapshot", P, "first.flowstate", *selection)
    assert held(S) == held("first.flowstate")
    with flowstate.open(S) as snapshot:
        assert not snapshot.edited


def test_it_fetches_only_what_changed_and_counts_keys(pipeline, shop):
    def work():
        for name, word, payload in (
            ("/word-state", "w1", b"1"),
            ("/sketch", "w1", b"1"),
            ("/word-state", "w2", None),
        ):
            shop.work_payload("counter", name, [word], payload)

    shop.on_drain = work
    with patch.object(SnapshotWriter, "add", autospec=True, side_effect=SnapshotWriter.add) as add:
        taken = pipeline.snapshot(S, "counter/*", restart=True)
    assert (taken.rows, taken.caught_up) == (63, 2) and taken.stopped_seconds > 0
    assert sum(len(call.args[2]) for call in add.call_args_list if call.args[2:]) == 63 + 2


@pytest.mark.parametrize("step", [1, 2, 37])
def test_added_rows_do_not_hide_as_many_deleted_ones(pipeline, shop, step):
    def work():
        for number in range(0, 300, step):
            shop.work_payload("counter", "/word-state", [f"w{number}"], None)
            shop.work_payload("counter", "/word-state", [f"new{number}"], b"1")

    add_words(shop, 300)
    shop.on_drain = work
    assert pipeline.snapshot(S, stop=True).caught_up == 2 * len(range(0, 300, step))
    pipeline.snapshot("first.flowstate")
    assert held(S) == held("first.flowstate")


def test_a_table_that_has_changed_is_copied_again(pipeline, shop):
    def alter():
        keys = shop.spec["computations"]["visits"]["group_by_schema"]
        table = keyed_table(shop.cluster, "//home/shop/totals", keys, hits="int64", more="int64")
        table.put({"user": "ann", "day": yson.YsonUint64(7), "more": 1})

    shop.on_drain = alter
    pipeline.snapshot(S, stop=True)
    assert shop.settle() == "stopped" and pipeline.window is None
    pipeline.snapshot("first.flowstate")
    assert held(S) == held("first.flowstate")


def test_what_is_known_is_refused_before_the_copy(cli, shop):
    cli("snapshot", P, S, "--restart", status=3)
    cli("snapshot", P, S, *RESTART, "--read-only", status=3)
    for wrong in (["--stop"], ["--stop-timeout", "soon"], ["no-such/*"]):
        cli("snapshot", P, S, "--restart", *wrong, status=2)
    shop.set_run_state("paused")
    with patch.object(SnapshotWriter, "add", side_effect=AssertionError):
        cli("snapshot", P, S, *RESTART, status=3)
    assert (shop.targets, files()) == ([], [])


def test_a_stopped_pipeline_and_a_snapshot_are_left_alone(cli, shop):
    shop.set_run_state("stopped")
    cli("snapshot", P, S, *RESTART)
    cli("snapshot", S, "copy.flowstate", "--restart", "--read-only")
    assert shop.targets == [] and held(S) == held("copy.flowstate")


def test_a_new_spec_is_refused_without_a_stop(cli, shop):
    def release(request):
        if request.command == "generate_timestamp":
            shop.spec["computations"]["counter"]["note"] = "new"

    shop.cluster.before = release
    cli("snapshot", P, S, *RESTART, status=3)
    assert (shop.targets, files()) == ([], [])


@pytest.mark.parametrize("option", ["restart", "stop"])
@pytest.mark.parametrize("step", ["keys", "publish"])
@pytest.mark.parametrize("error", [StoreError, KeyboardInterrupt])
def test_a_failure_starts_it_again_and_leaves_no_file(pipeline, shop, option, step, error):
    with patch.object(SnapshotWriter, step, side_effect=error("No.")), pytest.raises(error):
        pipeline.snapshot(S, **{option: True})
    assert (shop.settle(), pipeline.window, files()) == ("working", None, [])


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_signal_at_the_start_still_starts_it(pipeline, shop, caplog, is_sent):
    set_target, signals = ClusterStore.set_target, [KeyboardInterrupt]

    def interrupted(store, target, version):
        if target == "completed" and signals:
            if is_sent:
                set_target(store, target, version)
            raise signals.pop()
        return set_target(store, target, version)

    with patch.object(ClusterStore, "set_target", interrupted), pytest.raises(KeyboardInterrupt):
        pipeline.snapshot(S, restart=True)
    assert (shop.settle(), pipeline.window, files()) == ("working", None, [])
    assert "Someone" not in caplog.text


def test_a_drain_that_hangs_is_called_off(cli, shop):
    shop.drain_ticks = math.inf
    cli("snapshot", P, S, *RESTART, "--stop-timeout", "1s", status=6)
    assert (shop.settle(), files()) == ("working", [])


def test_a_pipeline_that_someone_takes_is_not_started(pipeline, shop):
    with (
        patch.object(NewSnapshot, "head", side_effect=lambda *_: shop.set_target("paused")),
        pytest.raises(flowstate.RefusedError),
    ):
        pipeline.snapshot(S, restart=True)
    assert (shop.targets, files()) == (["stopped"], [])


def test_a_failed_start_keeps_the_snapshot(cli, pipeline, shop):
    def deny(request):
        if asked_target(request) == "completed":
            raise YtError("Access denied", 901)

    shop.cluster.before = deny
    with pytest.raises(StoreError, match=r"(?s)start-pipeline.*saved in s\.flowstate"):
        pipeline.snapshot(S, restart=True)
    assert pipeline.window.run is None
    cli("diff", P, S, "--with-timers")
