from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import UsageError
from flowstate.values.fields import FieldEdit
from tests.values.tickets import PLACES, TICKET, edited

MOST = 315_576_000_001 * 10**9 - 1


@given(st.integers(-MOST, MOST) | st.integers(-(10**9), 10**9), st.sampled_from("efE"))
def test_a_duration_is_exact_in_any_notation(nanoseconds, notation):
    text = f"{Decimal(nanoseconds).scaleb(-9):{notation}}s"
    for ticket in (
        TICKET.from_json({"wait": text}, None),
        TICKET.from_cells({"wait": text}, None),
        TICKET.decode(edited(b"", f"wait={text}")),
    ):
        assert ticket.wait.ToNanoseconds() == nanoseconds
        assert ticket.wait.seconds * ticket.wait.nanos >= 0


@pytest.mark.parametrize("place", PLACES)
def test_a_duration_is_exact_at_any_depth(place):
    put = PLACES[place][2]
    assert TICKET.view(TICKET.from_json(put({"wait": "-2.5e-05s"}), None)) == put({"wait": "-0.000025s"})


@pytest.mark.parametrize(
    "text", ["1e-10s", "0.1234567891s", "1e12s", "1e999s", "1_0s", "٣s", "5", "s", "nans"]
)
def test_a_duration_that_cannot_be_stored_exactly_is_refused(text):
    with pytest.raises(UsageError, match="Duration"):
        TICKET.from_json({"wait": text}, None)


def test_a_timedelta_past_the_range_is_refused():
    with pytest.raises(UsageError, match="out of range"):
        edited(b"", FieldEdit.of("wait", timedelta.max))
