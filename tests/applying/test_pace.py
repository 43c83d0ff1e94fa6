"""What a shared run asks of the cluster's master, however many write it at once."""

import contextlib
from dataclasses import replace

import pytest

from flowstate import limits
from flowstate.applying import pace
from flowstate.applying.options import WriteOptions
from flowstate.applying.tasks import WritePart
from flowstate.workers import worker
from flowstate.workers.task import Job
from tests.harness import WORDS, added
from tests.shop import add_words

KEYS = 400


@pytest.fixture
def write(pipeline, shop, small_pages, clock, monkeypatch):
    """Write a part as one of so many writers would, if that took no time. Gives its master writes and its seconds."""
    monkeypatch.setattr(pace, "clock", clock)
    add_words(shop, KEYS - 1)

    def increment(ctx, key):
        ctx.state("word-state", key).get()["count"] += 1

    def write(writers, are_busy=True):
        run = pipeline.state(WORDS).select().plan_migrate(increment)._draft
        home = pipeline._settings.home_of(pipeline._store)
        with home.lease(run.header) as lease:
            home.keep(run, lease)
            with contextlib.closing(home.open(run.id)) as kept:
                rows = pipeline.state(WORDS)._catalog.rows
                task = WritePart.begin(kept, home, rows, WriteOptions(), False, lease)
                task = replace(task, busy_parts=writers) if are_busy else task
                shop.cluster.calls.clear()
                assert task.run(Job(0, lease, None, at_once=writers)).standing.status == "applied"
        assert added(shop, KEYS - 1) == {1}
        return shop.cluster.calls["set"], clock.now

    return write


@pytest.mark.parametrize(("writers", "batches"), [(1, 40), (16, 40), (32, 20), (64, 10), (limits.PARTS, 10)])
def test_all_writers_together_need_under_a_hundred_master_writes_a_second(pipeline, write, writers, batches):
    pipeline.share()
    writes, seconds = write(writers)
    assert writes == 2 * batches + 2  # Two marks for each batch, and two changes of status.
    assert writers * writes / seconds + worker._NOTES_A_SECOND < 90


def test_the_only_part_that_is_left_to_write_gets_the_whole_rate(pipeline, write):
    pipeline.share()
    assert write(limits.PARTS, are_busy=False) == (2 * 40 + 2, pytest.approx(40 / 36))


def test_a_run_that_is_kept_on_this_machine_never_waits(write, shop):
    assert (write(64), shop.cluster.calls["insert_rows"]) == ((0, 0), 40)
