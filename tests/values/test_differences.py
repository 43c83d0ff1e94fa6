import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from flowstate import limits
from flowstate.flow import text, yson
from flowstate.values import differences
from flowstate.values.codecs import RAW, YSON
from tests import strategies
from tests.values.tickets import PLACES, TICKET, Ticket, edited

SIDES = st.none() | st.binary() | strategies.values.map(yson.dumps)


@given(SIDES, SIDES, st.sampled_from([None, YSON, RAW, TICKET]), st.integers(10, 80))
def test_every_line_is_signed_plain_and_fits(before, after, codec, width):
    for line in differences.lines(before, after, (codec, codec), width):
        assert line[:2] in ("- ", "+ ", "! ", "  ")
        assert len(line) <= width
        assert not text.UNSAFE_CHARACTER.search(line) and "\n" not in line


def test_a_wide_character_takes_two_cells():
    assert cell_len(differences.lines(None, f'"{"東" * 30}"'.encode(), (YSON, YSON), 40)[0]) == 40


@pytest.mark.parametrize("place", PLACES)
def test_a_protobuf_field_is_named_by_the_path_that_sets_it(place):
    path, wrap, _ = PLACES[place]
    before = wrap(TICKET.encode(Ticket(stage="OPEN", limit=0.1, labels={"a": "x", "city": "Paris"})))
    after = edited(before, f"{path}stage=DONE", f"{path}labels/city=Lyon", f"{path}limit=0.2")
    assert differences.lines(before, after, (TICKET, TICKET), 80) == [
        f'- {path}stage = "OPEN"',
        f'+ {path}stage = "DONE"',
        f'- {path}labels/city = "Paris"',
        f'+ {path}labels/city = "Lyon"',
        f"- {path}limit = 0.1",
        f"+ {path}limit = 0.2",
    ]


def test_a_lost_unknown_field_and_a_corrupt_row_are_shown():
    assert differences.lines(b"\x08\x01\x98\x06\x07", b"\x08\x01", (TICKET, TICKET), 80) == [
        "- (unknown field 99) = 7"
    ]
    assert differences.lines(range(9), b"1", (YSON, YSON), 80) == ["- a corrupt row, 9 bytes", "+ 1"]


@pytest.mark.parametrize("codec", [None, YSON, RAW, TICKET])
def test_a_huge_value_is_shown_by_a_few_of_its_bytes(codec):
    before = b"[" + b"{};" * 10 * limits.MIB + b"old]"
    after = before[:-4] + b"new]"
    tracemalloc.start()
    changed, deleted = (differences.lines(before, side, (codec, codec), 80) for side in (after, None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limits.MIB
    assert (changed[1][-5:], changed[3][-5:]) == ('old]"', 'new]"')
    assert f"{len(before):,} bytes" in deleted[0]


@pytest.mark.parametrize("codec", [YSON, RAW])
@pytest.mark.parametrize("count", [100, 20_000])
def test_a_long_difference_is_shortened_and_shows_both_sides(codec, count):
    shown = differences.lines(yson.dumps([100] * count), yson.dumps([200] * count), (codec, codec), 80)
    assert len(shown) <= 25
    assert {"-", "+"} <= {line[0] for line in shown}
