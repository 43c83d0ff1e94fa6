"""Filling a protobuf Timestamp or Duration with no rounding, and only with a value that protobuf allows."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import shortened
from flowstate.values import times
from flowstate.values.proto.reflection import DURATION, TIMESTAMP

# The seconds that each type allows.
SECONDS = {
    TIMESTAMP: range(-62_135_596_800, 253_402_300_800),
    DURATION: range(-315_576_000_000, 315_576_000_001),
}
_REACH = {TIMESTAMP: "the years 1 to 9999", DURATION: "10,000 years either way"}
_DURATION = re.compile(r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,3})?)s")


def parse(message: Any, text: str) -> None:
    """Fill a protobuf Timestamp or Duration from text, such as `2030-01-31T12:00:00Z` or `1.5s`.

    Protobuf's own parser rounds a Duration, and misreads its exponent.
    """
    is_duration = message.DESCRIPTOR.full_name == DURATION
    fill(message, _duration_nanoseconds(text) if is_duration else times.parse_nanoseconds(text))


def normalize(message: Any) -> None:
    """Make a protobuf Timestamp or Duration valid by giving `seconds` and `nanos` the right signs, at the same sum."""
    if abs(message.nanos) >= 10**9:
        raise UsageError(f"{message.nanos} is out of range for nanos, which are less than a second.")
    fill(message, message.seconds * 10**9 + message.nanos)


def fill(message: Any, nanoseconds: int) -> None:
    """Set a protobuf Duration to a number of nanoseconds, or a Timestamp to that many since 1970."""
    name = message.DESCRIPTOR.full_name
    sign = -1 if name == DURATION and nanoseconds < 0 else 1
    seconds, nanos = (sign * part for part in divmod(sign * nanoseconds, 10**9))
    if seconds not in SECONDS[name]:
        raise UsageError(
            f"{shortened(str(seconds), 40)} seconds is out of range for a {message.DESCRIPTOR.name}, "
            f"which holds {_REACH[name]}."
        )
    message.seconds, message.nanos = seconds, nanos


def _duration_nanoseconds(text: str) -> int:
    if (match := _DURATION.fullmatch(text.strip())) is None:
        raise UsageError(f'"{shortened(text)}" is not a Duration. Give it in seconds, as 90s or -0.25s.')
    nanoseconds = Fraction(match[1]) * 10**9
    if nanoseconds.denominator != 1:
        raise UsageError(f'"{shortened(text)}" is finer than a Duration holds. Round it to nanoseconds.')
    return nanoseconds.numerator
