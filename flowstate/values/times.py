"""Parsing and printing times: ISO 8601, as databases and spreadsheets export it, and spans such as 30d."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone, tzinfo

from flowstate.errors import UsageError
from flowstate.reporting import shortened

# Before Python 3.11, `fromisoformat` reads neither Z nor +0200. In any version it drops nanoseconds.
_TIME = re.compile(
    r"(?P<year>\d{4})-(?P<month>\d\d?)-(?P<day>\d\d?)"
    r"(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d{0,9}))?)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>\d\d|\d(?=:))(?::?(?P<minutes>[0-5]\d))?(?: UTC)?)?)?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_SPAN_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([smhdw])")
_SPAN = re.compile(f"([+-]?)(?:{_SPAN_PART.pattern})+")
_EXAMPLE = "A time looks like 2030-01-31T12:00:00Z, or 2030-01-31 14:00:00+02:00."


def parse_nanoseconds(text: str, default_zone: tzinfo | None = None) -> int:
    """Parse an ISO time into nanoseconds since 1970. A bare date, or a time with no zone, needs `default_zone`."""
    match = _TIME.fullmatch(text.strip())
    if match is None:
        raise UsageError(f'"{shortened(text)}" is not a time. {_EXAMPLE}')
    if not match["zone"] and default_zone is None:
        raise UsageError(f'"{shortened(text)}" does not say its time zone. {_EXAMPLE}')
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    try:
        zone = timezone(-offset if match["sign"] == "-" else offset) if match["zone"] else default_zone
        elapsed = datetime(year, month, day, hour, minute, second, tzinfo=zone) - _EPOCH
    except ValueError as error:
        raise UsageError(f'"{shortened(text)}" is not a time: {error}.') from None
    return elapsed // timedelta(seconds=1) * 10**9 + int((match["fraction"] or "").ljust(9, "0"))


def parse_age(given: object, now: float) -> float:
    """Parse an age, as `--older-than` takes it, into a Unix time. It is a time, or a span such as 30d before `now`."""
    if isinstance(given, str) and (match := _SPAN.fullmatch(given.strip())):
        if match[1]:
            raise UsageError(f'An age takes no sign: write "{given.strip()[1:]}" for that long ago.')
        return now - _span_seconds(given)
    if isinstance(given, timedelta):
        if given < timedelta():
            raise UsageError("An age cannot be negative.")
        return now - given.total_seconds()
    return _parse_time(given, now, "30d")


def parse_trigger(given: object, now: float) -> float:
    """Parse when a timer should fire into a Unix time. It is a time, or a signed span from `now`, such as +30m."""
    if isinstance(given, timedelta) or (isinstance(given, str) and _SPAN.fullmatch(given.strip())):
        return now + parse_shift(given)
    return _parse_time(given, now, "+30m")


def parse_shift(given: object) -> float:
    """Parse a signed span, such as -1h or a timedelta, into seconds."""
    if isinstance(given, timedelta):
        return given.total_seconds()
    match = _SPAN.fullmatch(text := f"{given}".strip())
    if match is None:
        raise UsageError(f'"{shortened(text)}" is not a span, such as +90s, -30m, +12h or +30d.')
    if not match[1]:
        raise UsageError(f'A timer needs a sign: write "+{text}" for later, or "-{text}" for earlier.')
    return -_span_seconds(text) if match[1] == "-" else _span_seconds(text)


def parse_duration(given: object) -> float:
    """The seconds in a length of time above zero: a number of them, a timedelta, or text such as "10m"."""
    text = f"{given}".strip()
    if isinstance(given, timedelta):
        seconds = given.total_seconds()
    elif isinstance(given, (int, float)) and not isinstance(given, bool):
        seconds = given
    else:
        seconds = _span_seconds(text) if (match := _SPAN.fullmatch(text)) and not match[1] else 0
    if not 0 < seconds < 10**9:
        raise UsageError(f'"{shortened(text)}" is not a length of time, such as 90s, 10m or 30d.')
    return seconds


def _span_seconds(text: str) -> float:
    return sum(float(number) * _UNITS[unit] for number, unit in _SPAN_PART.findall(text))


def _parse_time(given: object, now: float, span: str) -> float:
    if isinstance(given, datetime):
        if given.utcoffset() is None:
            raise UsageError("This datetime has no time zone. Give it one, such as tzinfo=timezone.utc.")
        return given.timestamp()
    text = f"{given}".strip()
    if text.lower() == "now":
        return now
    if not _TIME.fullmatch(text):
        raise UsageError(
            f'"{shortened(text)}" is neither a time, "now", nor a span with its unit, such as {span}. {_EXAMPLE}'
        )
    return parse_nanoseconds(text, timezone.utc) / 10**9


def describe(seconds: float | None) -> str:
    """A Unix time for people: as a date, or as the number if it is none."""
    return iso(from_seconds(seconds)) or f"{seconds}"


def from_seconds(seconds: float | None) -> datetime | None:
    """A Unix time as a datetime in UTC. None if it is missing, or beyond the calendar."""
    try:
        return None if seconds is None else _EPOCH + timedelta(seconds=int(seconds))
    except OverflowError:
        return None


def iso(time: datetime | None, precision: str = "seconds") -> str | None:
    return time.isoformat(timespec=precision) if time else None
