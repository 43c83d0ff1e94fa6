"""What a plan says of the timers that it did not find, or that will fire late."""

import pytest

from tests.harness import P

LATER = 1_900_000_000
WRITES = pytest.mark.parametrize("write", [("set", "--at", "+1h"), ("clear",)], ids=["set", "clear"])


def said(cli, write, *selection, **options):
    return cli("timers", write[0], P, "visits", *selection, *write[1:], "--dry-run", **options).err


@WRITES
def test_a_write_that_finds_no_timer_says_so(cli, write):
    assert '["bob"; 1u] has no timer.' in said(cli, write, "bob", "1")
    assert "has no timer that is selected" in said(cli, write, "ann", "7", "--id", "other")
    assert "visits has no timer that is selected" in said(cli, write, "--match", "user=bob")
    assert "no timer" not in said(cli, write, "ann", "7") + said(cli, write, "--all")


@WRITES
def test_named_keys_with_no_timer_are_counted_among_those_that_have_some(cli, shop, small_pages, write):
    for day in range(0, 90, 3):
        for number in range(2):
            shop.put_timer("visits", ["bob", day], f"t{day}-{number}", LATER + number)
    keys = "".join(f'["bob", {day}]\n' for day in range(90)).encode()
    assert '["bob"; 1u] has no timer, and nor have 59 other' in said(cli, write, "--keys", "-", stdin=keys)


def test_restoring_timers_that_are_past_due_warns_of_late_output(cli, shop):
    shop.put_timer("visits", ["bob", 1], "past", 1_000_000_000)
    cli("snapshot", P, "s")
    restore = ("restore", P, "s", "--with-timers", "--dry-run")
    assert "late" not in cli(*restore).err
    shop.timers.rows.clear()
    assert "late" not in cli(*restore, "--match", "user=ann").err
    warning = cli(*restore).err
    assert "1 restored timer." in warning
    assert "late" in warning
