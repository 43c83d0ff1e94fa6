"""What both homes must do alike."""

import contextlib
import dataclasses
import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowstate
from flowstate.runs.change import DONE, SENT, WAITING
from flowstate.runs.header import About
from flowstate.runs.marks import Marks, packed, unpacked
from tests.harness import WORDS, P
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
    with home.lease(run.header) as lease:
        home.keep(run, lease, About("ann", "laptop", "why"))
        home.keep(run, lease, About("bob"))
    listing = new_home().history().runs[run.id]
    assert (listing.own_status, listing.states, listing.header.about.user) == ("planned", (WORDS,), "ann")
    with contextlib.closing(new_home().open(run.id)) as kept:
        assert list(kept.effective()) == list(run.effective())


def test_another_process_sees_each_mark_at_once(new_home, run):
    home = new_home()
    with home.lease(run.header) as lease:
        home.keep(run, lease)
        with contextlib.closing(home.open(run.id)) as own:
            (journal,) = own.journals
            changes = list(journal.changes())
            journal.set_status("unfinished", lease)
            journal.mark([(SENT, changes[:4])], lease)
            journal.mark([(DONE, changes[:2]), (WAITING, changes[3:4])], lease)
            with contextlib.closing(new_home().open(run.id)) as other:
                marks = "".join(change.status for change in other.effective())
                assert (other.status, marks, other.standing) == ("unfinished", "ddsww", own.standing)


def test_scattered_marks_read_back_at_every_step(new_home, pipeline, shop):
    add_words(shop, 299)
    home, run, chance = new_home(), pipeline.state(WORDS).select().plan_clear()._draft, random.Random(0)
    with home.lease(run.header) as lease:
        home.keep(run, lease)
        (journal,) = home.open(run.id).journals
        changes = list(journal.changes())
        journal.set_status("unfinished", lease)
        for count in (5, 100, 100, 3, 300, 100):
            journal.mark([(chance.choice([SENT, DONE]), chance.sample(changes, count))], lease)
            assert list(new_home().open(run.id).effective()) == changes


def test_a_lease_has_one_holder_until_it_is_let_go(new_home, run):
    other = dataclasses.replace(run.header, id="20300101-000000-abcdef")
    with new_home().lease(run.header), new_home().lease(other), pytest.raises(flowstate.RefusedError):
        new_home().lease(run.header)
    with new_home().lease(run.header) as lease:
        assert lease.is_held


def test_a_forgotten_run_keeps_only_its_header(new_home, run):
    home = new_home()
    with home.lease(run.header) as lease:
        home.keep(run, lease)
        home.forget(run.header, lease)
    assert new_home().history().runs[run.id].is_forgotten
    with contextlib.closing(new_home().open(run.id)) as stub:
        assert (stub.header, stub.is_forgotten, stub.sent_by_part()) == (run.header, True, [0])


@given(st.lists(st.tuples(st.sampled_from("wsd"), st.integers(1, 12), st.integers(0, 5))))
def test_marks_are_the_fewest_ranges_of_the_latest_statuses(given_marks):
    marked = [(status, first, first + length) for status, first, length in given_marks]
    stretches = Marks(marked).stretches()

    def by_number(ranges):
        return {number: status for status, first, last in ranges for number in range(first, last + 1)}

    assert by_number(stretches) == by_number(marked)
    assert all(a[0] != b[0] or a[2] + 1 < b[1] for a, b in itertools.pairwise(stretches))


@given(st.dictionaries(st.integers(0, 99), st.tuples(st.sampled_from("wsd"), st.integers(0, 4))))
def test_packed_marks_read_back(by_place):
    marked = [(mark, 6 * at + 1, 6 * at + 1 + length) for at, (mark, length) in by_place.items()]
    assert sorted(unpacked(packed(marked))) == sorted(marked)


def test_listing_local_runs_parses_their_states_only_when_asked(cli, pipeline, monkeypatch):
    cli.commit("set", P, WORDS, "hello", "--value", "1")
    with monkeypatch.context() as patch:
        patch.setattr("flowstate.states.kinds.parse", None)
        (listing,) = pipeline._settings.home.history().runs.values()
    assert listing.states == (WORDS,)
