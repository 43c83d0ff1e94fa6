"""What both homes must do alike."""

import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowstate
from flowstate.writing.change import DONE, SENT, WAITING
from flowstate.writing.counts import Counts
from flowstate.writing.header import About
from flowstate.writing.progress import Marks, Progress
from tests.harness import WORDS
from tests.shop import add_words


@pytest.fixture(params=["local", "shared"])
def new_home(request, pipeline):
    """Gives the home as another process would see it."""
    if request.param == "shared":
        pipeline.share()
    return lambda: pipeline._settings.home_of(pipeline._store)


@pytest.fixture
def run(pipeline, shop):
    add_words(shop, 4)
    return pipeline.state(WORDS).select().plan_clear()._draft


def test_a_kept_run_is_listed_and_opens_whole(new_home, run):
    home = new_home()
    assert not home.holds(run.id)
    with home.lock(run.id):
        home.keep(run, About("ann", "laptop", "why"))
        home.keep(run, About("bob"))
    listing = new_home().history().runs[run.id]
    assert (listing.own_status, listing.states, listing.header.about.user) == ("planned", (WORDS,), "ann")
    with contextlib.closing(new_home().open(run.id)) as kept:
        assert list(kept.effective()) == list(run.effective())


def test_another_process_sees_each_mark_at_once(new_home, run):
    home = new_home()
    with home.lock(run.id):
        home.keep(run)
        with contextlib.closing(home.open(run.id)) as own:
            (part,) = own.files
            changes = list(part.changes())
            part.set_status("unfinished")
            part.mark([(SENT, changes[:4])])
            part.mark([(DONE, changes[:2]), (WAITING, changes[3:4])])
            with contextlib.closing(new_home().open(run.id)) as other:
                assert (other.status, "".join(change.status for change in other.effective())) == (
                    "unfinished",
                    "ddsww",
                )


def test_a_lock_has_one_holder_until_it_is_let_go(new_home):
    with (
        new_home().lock("a"),
        new_home().lock("b"),
        pytest.raises(flowstate.RefusedError),
        new_home().lock("a"),
    ):
        pass
    with new_home().lock("a"):
        pass


def test_a_forgotten_run_keeps_only_its_header(new_home, run):
    home = new_home()
    with home.lock(run.id):
        home.keep(run)
        home.forget(run.id)
    assert new_home().history().runs[run.id].is_forgotten
    with contextlib.closing(new_home().open(run.id)) as stub:
        assert (stub.header, stub.is_forgotten, list(stub.effective())) == (run.header, True, [])


@given(st.lists(st.tuples(st.sampled_from("wsd"), st.integers(1, 12), st.integers(0, 5))))
def test_marks_are_the_fewest_ranges_of_the_latest_statuses(given_marks):
    marked = [(status, first, first + length) for status, first, length in given_marks]
    stretches = Marks(marked).stretches()

    def by_number(ranges):
        return {number: status for status, first, last in ranges for number in range(first, last + 1)}

    assert by_number(stretches) == by_number(marked)
    assert all(a[0] != b[0] or a[2] + 1 < b[1] for a, b in itertools.pairwise(stretches))


@given(st.lists(st.lists(st.tuples(st.sampled_from("wsd"), st.integers(0, 4)), max_size=60), max_size=6))
def test_progress_reads_back_from_the_writes_that_record_it(steps):
    progress = Progress("planned", Marks(), Counts.of([]))
    attribute = progress.describe()
    for step in steps:
        marked = [(status, 6 * at + 1, 6 * at + 1 + length) for at, (status, length) in enumerate(step)]
        place, value = progress.advance("unfinished", marked, Counts.of([["d", len(step), 0, 0]]))
        if place:
            attribute["log"][place.removeprefix("/log/")] = value
        else:
            attribute = value
        read = Progress.parse(attribute)
        assert (read.describe(), read.entries) == (progress.describe(), progress.entries)
        assert ("status" in attribute) == progress.marks.are_few
