"""Times in ISO 8601, as databases and spreadsheets export them."""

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
_EXAMPLE = "A time looks like 2030-01-31T12:00:00Z, or 2030-01-31 14:00:00+02:00."


def parse_nanoseconds(text: str, default_zone: tzinfo | None = None) -> int:
    """The nanoseconds from 1970 to a time. A bare date, or a time with no zone, needs `default_zone`."""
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


def from_seconds(seconds: int | None) -> datetime | None:
    """A Unix time. None for one that is missing, or that no calendar holds."""
    try:
        return None if seconds is None else _EPOCH + timedelta(seconds=int(seconds))
    except OverflowError:
        return None


def iso(time: datetime | None, precision: str = "seconds") -> str | None:
    return time.isoformat(timespec=precision) if time else None
