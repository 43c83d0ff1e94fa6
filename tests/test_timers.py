import time
from datetime import timedelta

import pytest

import flowstate
from tests.harness import P, at, tally
from tests.shop import page_timers
from tests.standin import DropConnection

ANN, LATER = ("visits", "ann", "7"), 1_900_000_000


def ids(cli, *arguments):
    return sorted(line["message_id"] for line in cli.lines("timers", "list", P, *arguments))


def owners(pipeline):
    return {timer.message_id: timer.key["user"] for timer in pipeline.timers("visits")}


def set_stream(shop, **options):
    shop.spec["computations"]["visits"]["timer_streams"]["expiry"] = options


def test_a_list_is_narrowed_by_key_time_and_state(cli, shop):
    shop.put_timer("visits", ["ann", 7], "past", 1_000_000_000)
    shop.put_timer("visits", ["bob", 1], "orphan", LATER * 1000)
    assert ids(cli) == ["m1", "orphan", "past"]
    assert ids(cli, *ANN, "--due-after", "now") == ["m1"]
    assert ids(cli, "--orphans") == ids(cli, "visits", "--match", "day=1") == ["orphan"]
    assert cli.json("timers", "list", P, "--id", "orphan")["trigger_at"] is None
    assert cli("timers", "list", P, "--format", "text").out.count("past due") == 1


def test_set_changes_only_the_trigger_and_undo_puts_back_even_a_bad_one(cli, shop):
    shop.put_timer("visits", ["ann", 7], "m1", LATER * 1000)
    (before,) = map(dict, shop.timers.rows.values())
    run = cli.commit("timers", "set", P, *ANN, "--at", "+30m")["run"]
    (after,) = shop.timers.rows.values()
    assert abs(after["trigger_timestamp"] - time.time() - 1800) < 60
    assert after | {"trigger_timestamp": LATER * 1000} == before
    cli.commit("undo", run)
    assert list(shop.timers.rows.values()) == [before]


def test_a_writer_needs_a_selection(cli, shop):
    cli("timers", "clear", P, "visits", "--commit", status=2)
    assert tally(cli.commit("timers", "clear", P, "visits", "--stream", "expiry")) == {"deleted": 1}


@pytest.mark.parametrize(
    "when", [("--at", "1970-01-01"), ("--shift", "-99999d"), ("--shift", "+9999999d"), ("--at", "30m")]
)
def test_a_trigger_that_is_no_date_is_refused(cli, shop, when):
    cli("timers", "set", P, *ANN, *when, "--commit", status=2)
    assert shop.triggers() == {"m1": LATER}


def test_a_swift_stream_takes_no_trigger_in_the_future(cli, shop):
    set_stream(shop, swift=True)
    assert "swift" in cli("timers", "set", P, *ANN, "--at", "+1h", "--commit", status=3).err
    assert tally(cli.commit("timers", "set", P, *ANN, "--at", "-1h")) == {"updated": 1}


def test_a_timer_on_an_unknown_stream_can_only_be_cleared(cli, shop):
    shop.put_timer("visits", ["ann", 7], "old", LATER, stream="gone")
    assert cli.json("check", P, "visits/*", status=1)["message_id"] == "old"
    cli("timers", "set", P, *ANN, "--at", "now", "--commit", status=3)
    assert tally(cli.commit("timers", "clear", P, "visits", "--stream", "gone")) == {"deleted": 1}


@pytest.mark.parametrize(("event", "kept"), [(1, "m2"), (1_700_000_000, "m1")])
def test_of_two_timers_that_meet_the_earlier_event_or_else_the_lower_id_stays(cli, shop, event, kept):
    shop.put_timer("visits", ["ann", 7], "m2", LATER - 60, event=event)
    run = cli.commit("timers", "set", P, *ANN, "--id", "m2", "--shift", "+60s")["run"]
    assert shop.triggers() == {kept: LATER}
    cli.commit("undo", run)
    assert shop.triggers() == {"m1": LATER, "m2": LATER - 60}


def test_timers_may_meet_on_a_stream_that_does_not_deduplicate(cli, shop):
    set_stream(shop, deduplicate_equal_timestamps=False)
    shop.put_timer("visits", ["ann", 7], "m2", LATER - 60)
    cli.commit("timers", "set", P, *ANN, "--id", "m2", "--shift", "+60s")
    assert shop.triggers() == {"m1": LATER, "m2": LATER}


def test_a_restore_never_makes_a_second_timer_with_one_id(cli, shop):
    cli("snapshot", P, "s.flowstate")
    cli.commit("timers", "clear", P, *ANN)
    shop.put_timer("visits", ["bob", 1], "m1", LATER)
    one_user = ("restore", P, "s.flowstate", "--with-timers", "--match", "user=ann", "--commit")
    assert "bob" in cli(*one_user, status=3).err
    assert tally(cli.commit("restore", P, "s.flowstate", "visits/*", "--with-timers"))["deleted"] == 1


def test_a_key_that_keeps_a_state_keeps_its_timers(cli, shop):
    assert tally(cli.commit("clear", P, "pages", "ann", "7", "--with-timers")) == {"deleted": 1}
    assert tally(cli.commit("clear", P, "totals", "ann", "7", "--with-timers")) == {"deleted": 2}


def test_an_orphan_that_gains_a_state_after_the_plan_is_a_conflict(cli, shop):
    shop.put_timer("visits", ["bob", 1], "orphan", LATER)
    cli("timers", "clear", P, "visits", "--orphans", "--plan", "p")
    shop.put_payload("visits", "/pages", ["bob", 1], b"{}")
    cli("apply", "p", "--commit", status=4)


def test_paged_timers_are_never_written_and_concern_only_their_computation(cli, shop):
    page_timers(shop, "visits")
    assert "not shown" in cli("timers", "list", P, "visits").err
    assert cli("inspect", P, "counter", "hello").err == ""
    cli("clear", P, "visits/*", "--all", "--with-timers", "--commit", status=3)
    cli("timers", "clear", P, *ANN, "--commit", status=3)


def test_a_snapshot_of_one_state_has_no_timers_to_restore(cli):
    cli("snapshot", P, "s.flowstate", "pages")
    assert "timers" in cli("restore", P, "s.flowstate", "--with-timers", "--commit", status=2).err


def test_a_batch_sees_its_own_changes_to_timers(pipeline, shop):
    with pipeline.batch("visits") as ctx:
        (timer,) = ctx.timers(["ann", 7])
        timer.trigger_timestamp += 5
        timer.move_to(["bob", 1])
        assert ctx.timers(["ann", 7]) == []
        assert [each.trigger_timestamp for each in ctx.timers(["bob", 1])] == [LATER + 5]
        with pytest.raises(flowstate.UsageError, match="milliseconds"):
            timer.trigger_timestamp *= 1000
    assert owners(pipeline) == {"m1": "bob"}


def test_a_migration_fetches_timers_by_the_page(pipeline, shop):
    for number in range(300):
        shop.put_payload("visits", "/pages", [f"u{number}", 1], b"{}")
        shop.put_timer("visits", [f"u{number}", 1], f"t{number}", LATER)

    def postpone(ctx, key):
        for timer in ctx.timers(key):
            timer.trigger_timestamp += 1

    pipeline.state("pages").select().plan_migrate(postpone).apply()
    assert set(shop.triggers().values()) == {LATER + 1}
    assert sum(shop.cluster.calls.values()) < 60


def test_a_moved_timer_is_never_in_two_places_or_none(pipeline, shop, small_pages):
    for number in range(30):
        shop.put_payload("visits", "/pages", [f"u{number}", 1], b"{}")
        shop.put_timer("visits", [f"u{number}", 1], f"t{number}", LATER + number + 1)

    def merge(ctx, key):
        ctx.state("pages", ["all", 1]).get_or_default({"n": 0})["n"] += 1
        for timer in ctx.timers(key):
            timer.move_to(["all", 1])

    seen = set()
    shop.cluster.before = lambda request: seen.add(len(shop.timers.rows))
    shop.cluster.after = at("commit_transaction", DropConnection(), skip=1)
    pipeline.state("pages").select().plan_migrate(merge).apply()
    assert seen == {31}
    assert set(owners(pipeline).values()) == {"all"}


def test_the_library_takes_spans(pipeline, shop):
    pipeline.timers("visits", ["ann", 7]).plan_set(shift=timedelta(hours=-1)).apply()
    assert shop.triggers() == {"m1": LATER - 3600}


@pytest.mark.parametrize("is_read", [False, True])
def test_a_move_never_lands_on_another_timer(pipeline, shop, is_read):
    shop.put_timer("visits", ["bob", 1], "m1", LATER, stream="other")
    with pytest.raises(flowstate.RefusedError, match="bob"), pipeline.batch("visits") as ctx:
        assert not is_read or ctx.timers(["bob", 1])
        ctx.timers(["ann", 7])[0].move_to(["bob", 1])
    assert len(shop.timers.rows) == 2


@pytest.mark.parametrize("finder", [("check", P), ("timers", "list", P, "--id", "bad")])
def test_a_line_about_one_timer_selects_no_other(cli, shop, finder):
    shop.put_timer("visits", ["ann", 7], "bad", LATER * 1000)
    lines = cli(*finder, "--format", "json", status=int(finder[0] == "check")).stdout
    cli.commit("timers", "clear", P, "visits", "--keys", "-", stdin=lines)
    assert shop.triggers() == {"m1": LATER}


def test_a_key_that_gains_a_state_after_the_plan_keeps_its_timers(cli, shop):
    cli("clear", P, "visits/*", "--match", "user=ann", "--with-timers", "--plan", "p")
    shop.put_payload("visits", "/profile", ["ann", 7], b"x")
    cli("apply", "p", "--commit", status=4)


def test_a_stream_that_became_swift_after_the_plan_refuses_it(cli, shop):
    cli("timers", "set", P, *ANN, "--at", "+1h", "--plan", "p")
    set_stream(shop, swift=True)
    assert "swift" in cli("apply", "p", "--commit", status=3).err
