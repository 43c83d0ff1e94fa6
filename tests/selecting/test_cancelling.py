import threading

import pytest

import flowstate
from tests.harness import WORDS, at, word
from tests.shop import add_words
from tests.standin import YtError

READERS = {
    "iterating": list,
    "dump": lambda selection: list(selection.dump()),
    "export": lambda selection: selection.export("out.csv"),
    "plan": lambda selection: selection.plan_set(fields={"count": 1}),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_another_thread_stops_a_search_that_has_found_nothing(pipeline, shop, small_pages, read):
    add_words(shop, 1000)
    selection = pipeline.state(WORDS).select(where="word == 0")
    shop.cluster.before = at("select_rows", selection.cancel, skip=3)  # The stand-in's thread.
    with pytest.raises(flowstate.CancelledError):
        read(selection)
    assert shop.cluster.rows_read < 300


@pytest.mark.parametrize("answered", [0, 3])
def test_cancelling_ends_the_wait_for_a_cluster(pipeline, shop, small_pages, answered):
    def fail():
        selection.cancel()
        raise YtError("Throttled", 904)

    add_words(shop, 100)
    selection = pipeline.state(WORDS).select()
    shop.cluster.before = hook = at("select_rows", fail, skip=answered, times=999)
    with pytest.raises(flowstate.CancelledError):
        list(selection)
    assert hook.seen == answered + 1


def test_a_slow_condition_stops_within_its_page(pipeline, shop):
    def slow(key, value):
        seen.append(key)
        (other := threading.Thread(target=selection.cancel)).start()
        other.join()

    add_words(shop, 100)
    seen, selection = [], pipeline.state(WORDS).select(where=slow)
    with pytest.raises(flowstate.CancelledError):
        list(selection)
    assert len(seen) == 1


def test_it_cancels_no_other_selection_and_no_plan_already_made(pipeline, shop):
    words = pipeline.state(WORDS)
    selection, other = words.select(), words.select()
    plan = selection.plan_set(fields={"count": 4})
    selection.cancel()
    assert (len(list(other)), plan.apply().status, word(shop, "hello")["count"]) == (1, "applied", 4)
    with pytest.raises(flowstate.CancelledError):
        list(selection)
