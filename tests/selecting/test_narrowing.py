"""A narrowed selection has just the keys that are in both selections."""

import itertools
import time
from datetime import timedelta
from pathlib import Path

import pytest
from yt import yson

import flowstate
from tests.harness import WORDS
from tests.shop import add_words

LATER = 1_900_000_000
VISITS = [(user, day) for user in ("ann", "bob", "cat") for day in range(4)]
CRITERIA = [
    {},
    {"keys": [*VISITS[:7], ("nobody", 0)]},
    {"keys": VISITS[5:]},
    {"keys": []},
    {"keys": Path("users.csv")},
    {"prefix": "ann"},
    {"prefix": ["bob", 2]},
    {"match": {"user": ["ann", "bob"]}},
    {"match": {"user": ["bob", "cat"], "day": [1, 2]}},
    {"where": "day >= 1"},
    {"where": "value.get('n', 0) % 2"},
    {"where": lambda key, value: value.get("n", 0) > 3},
    {"shard": "3/4"},
    {"shard": "2/4"},
    {"shard": "9/10"},
    {"sample": 0.8},
    {"sample": 0.55},
    {"older_than": "36h"},
    {"older_than": "60h"},
    {"newer_than": "36h"},
    {"newer_than": "60h"},
]


@pytest.fixture
def pages(pipeline, shop):
    Path("users.csv").write_text("user\nann\ncat\n")
    for number, (user, day) in enumerate(VISITS):
        shop.put_payload("visits", "/pages", [user, day], yson.dumps({"n": number}), days_ago=day)
    return pipeline.state("visits/pages")


@pytest.fixture
def words(pipeline, shop):
    add_words(shop, 10)
    return pipeline.state(WORDS)


def names(selection):
    return sorted(key["word"] for key, _ in selection)


def changed(plan):
    return sorted(change.key["word"] for change in plan.changes())


def test_any_two_criteria_intersect(pages):
    alone = [set(pages.select(**given).keys()) for given in CRITERIA]
    trivial = [given for given, keys in zip(CRITERIA, alone, strict=True) if keys in (set(), alone[0])]
    assert trivial == [{}, {"keys": []}]
    for (outer, first), (inner, second) in itertools.product(zip(CRITERIA, alone, strict=True), repeat=2):
        assert set(pages.select(**outer).select(**inner).keys()) == first & second, (outer, inner)


def test_a_selection_stays_as_it_was_and_can_be_narrowed_again(words):
    high = words.select(where="value['count'] >= 4")
    few = high.select(where="value['count'] < 7").select(keys=["w1", "w4", "w5", "w6", "w9"])
    fewer = few.select(keys=["w1", "w5", "w6"]).select(keys=["w4", "w6"], where="word != 'w0'")
    assert (names(fewer), names(few), len(names(high))) == (["w6"], ["w4", "w5", "w6"], 6)
    assert changed(few.plan_clear()) == ["w4", "w5", "w6"]


def test_a_limit_comes_last(words):
    first = words.select(where="value['count'] > 3").select(limit=3)
    assert list(first.select(limit=9).keys()) == list(first.keys())
    assert list(first.select(limit=2).keys()) == list(first.keys())[:2]
    with pytest.raises(flowstate.UsageError, match="give limit= last"):
        first.select(where="word != 'w5'")


def test_naming_keys_creates_only_those_that_the_outer_selection_would(words, caplog):
    assert changed(words.select().select(keys=["w1", "new"]).plan_set(1)) == ["w1"]
    assert '["new"] has no value' in caplog.text
    assert changed(words.select(keys=["new", "other"]).select(keys=["new", "third"]).plan_set(1)) == ["new"]


def test_the_inner_test_meets_only_what_the_outer_one_passes(words, shop):
    shop.put_payload("counter", "/word-state", ["bad"], b"{{{")
    shop.put_payload("counter", "/word-state", ["empty"], b"{}")
    sound = words.select(where="word[0] == 'w'")
    assert changed(sound.select(where="value['count'] == 3").plan_clear()) == ["w3"]


def test_timers_go_only_with_a_key_that_both_select(pipeline, shop):
    for user in ("bob", "cat"):
        shop.put_timer("visits", [user, 1], user, LATER)
    both = pipeline.state("visits/*").select(keys=[("ann", 7), ("bob", 1), ("cat", 1)])
    plan = both.select(keys=[("bob", 1)]).plan_clear(with_timers=True)
    assert [change.message_id for change in plan.changes()] == ["bob"]


def test_a_second_key_file_may_name_states(pipeline):
    Path("all.jsonl").write_text('{"key": {"word": "hello"}}')
    Path("one.jsonl").write_text('{"state": "counter/sketch", "key": {"word": "hello"}}')
    selection = pipeline.state("counter/*").select(keys=Path("all.jsonl")).select(keys=Path("one.jsonl"))
    assert [change.state for change in selection.plan_clear().changes()] == ["counter/sketch"]


def narrowed_twice(words):
    Path("keys.txt").write_text("w1\nw2\nw3\nw4\nw5\n")
    outer = words.select(keys=["w2", "w3", "w4", "w5", "w6"], where="value['count'] > 2")
    return outer.select(keys=Path("keys.txt"), where="value['count'] < 5")


def test_other_processes_are_told_all_of_it(words):
    assert changed(narrowed_twice(words).plan_clear(jobs=2)) == ["w3", "w4"]
    with pytest.raises(flowstate.UsageError, match="function cannot be sent"):
        narrowed_twice(words).select(where=lambda key, value: True).plan_clear(jobs=2)


@pytest.mark.parametrize("is_saved", [False, True])
def test_catching_up_keeps_to_both_selections(words, shop, is_saved):
    shop.set_run_state("working")
    plan = narrowed_twice(words).plan_clear()
    if is_saved:
        plan.save("clear.plan")
        plan = flowstate.find_run("clear.plan")
    for word, count in {"w1": 4, "w2": 4, "w3": 9, "w6": 4}.items():
        shop.work_payload("counter", "/word-state", [word], yson.dumps({"count": count}))
    assert changed(plan.apply(restart=True)) == ["w2", "w4"]


def test_a_move_does_not_take_the_rows_that_it_leaves_for_latecomers(words, pipeline):
    assert narrowed_twice(words).plan_move("counter/word-state-v2").apply().status == "applied"
    assert names(pipeline.state("counter/word-state-v2").select()) == ["w3", "w4"]


def test_timers_narrow_by_the_same_rules(pipeline, shop):
    for hours, user in enumerate(("bob", "cat", "dan"), 1):
        shop.put_timer("visits", [user, 1], user, int(time.time()) + 3600 * hours)

    def ids(timers):
        return sorted(timer.message_id for timer in timers)

    soon = pipeline.timers("visits", due_before=timedelta(hours=2.5), due_after="now", stream="expiry")
    assert ids(soon.select(due_before="+9h", due_after="+90m", stream="expiry")) == ["cat"]
    assert ids(soon.select(due_before="+90m", orphans=True)) == ["bob"]
    assert ids(soon.select(keys=[("bob", 1), ("cat", 1)]).select(keys=[("cat", 1), ("dan", 1)])) == ["cat"]
    assert ids(soon.select(stream="other").select()) == ids(soon.select(id="bob").select(id="cat")) == []
    assert ids(soon) == ["bob", "cat"]
    assert soon.select(id="bob").select(id="cat").plan_clear().summary.changes == 0
    with pytest.raises(flowstate.UsageError, match="not both"):
        pipeline.timers("visits", ("bob", 1), keys=[])
