from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import UsageError
from flowstate.values.times import parse_nanoseconds

ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


@given(st.datetimes(datetime(1000, 1, 1), timezones=ZONES))
def test_a_time_is_read_in_each_of_pythons_spellings(time):
    expected = (time - datetime(1970, 1, 1, tzinfo=timezone.utc)) // timedelta(microseconds=1) * 1000
    for text in (time.isoformat(), str(time), time.strftime("%Y-%m-%d %H:%M:%S.%f %z")):
        assert parse_nanoseconds(text) == expected


@pytest.mark.parametrize("text", ["1970-01-01T00:01Z", "1970-01-01 02:01:00+02", "1970-01-01 00:01:00 UTC"])
def test_a_zone_is_read_as_databases_spell_it(text):
    assert parse_nanoseconds(text) == 60 * 10**9


def test_a_time_with_no_zone_needs_a_default_one():
    assert parse_nanoseconds("1970-01-02", timezone.utc) == 86_400 * 10**9
    with pytest.raises(UsageError, match="zone"):
        parse_nanoseconds("1970-01-02 00:00:00")


@pytest.mark.parametrize("text", ["", "30", "2031-02-30T00:00Z", "2031-01-01T00:00+25:00", "06/05/2031"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(UsageError, match="not a time"):
        parse_nanoseconds(text)
