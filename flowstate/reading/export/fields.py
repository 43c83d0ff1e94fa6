"""The columns of an export. Their types are YTsaurus's, and each format translates those.

A cell is what a YTsaurus table would hold: a time is a number, a struct is a map, and a dict is a list of pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Protocol
from uuid import UUID

from flowstate.flow import yson
from flowstate.flow.column_types import ColumnType
from flowstate.flow.yson import Value
from flowstate.reporting import Tally

# Deeper nesting is JSON. A cluster takes types 32 levels deep, and an optional is a level of its own.
MOST_LEVELS = 12
WHOLE_VALUE = "value"
MICROSECONDS_IN = {
    **dict.fromkeys(("timestamp", "timestamp64"), 1),
    **dict.fromkeys(("datetime", "datetime64"), 10**6),
    **dict.fromkeys(("date", "date32"), 86_400 * 10**6),
}

Convert = Callable[[Value], Value]
# The cells of some rows, a column at a time.
Columns = list[list[Value]]

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Field:
    """One column of an export. Unless it `has_bytes`, every `string` in it is UTF-8, and can be given as text."""

    name: str
    type: ColumnType
    has_bytes: bool = False


class Layout(Protocol):
    """A way to turn a state's values into typed columns. It observes every value before it gives fields or cells."""

    def observe(self, values: Sequence[Value]) -> None: ...

    def fields(self) -> list[Field]: ...

    def columns(self, values: Sequence[Value]) -> Columns:
        """Turn values into a list of cells for each field.

        Raises MisfitError for a value that the columns cannot hold.
        """

    def remarks(self) -> Sequence[str | Tally]:
        """Warnings about what a user may not expect of the columns that were made."""


def optional(item: ColumnType) -> ColumnType:
    return item if item.is_nullable else ColumnType("optional", (item,))


def renamed(fields: Sequence[Field], taken: Sequence[Field], prefix: str) -> list[Field]:
    """The fields, with `prefix` before each name that is taken, or that no table allows.

    Case does not tell names apart, since it does not in SQL.
    """
    reserved, result = {field.name.casefold() for field in taken}, []
    used = reserved | {field.name.casefold() for field in fields}
    for field in fields:
        name = field.name
        if name.casefold() in reserved or not name or name.startswith("$"):
            while name.casefold() in used:
                name = prefix + name
            used.add(name.casefold())
        reserved.add(name.casefold())
        result.append(replace(field, name=name))
    return result


def converter(cell_type: ColumnType, finish: Callable[[ColumnType], Convert | None]) -> Convert | None:
    """A function that rewrites a nested cell from the inside out, by what `finish` gives for each type in it.

    None if it would change nothing.
    """
    own = cell_type.present
    first, last = _inner_converter(own, finish), finish(own)
    if first and last:
        return lambda cell: None if cell is None else last(first(cell))
    if first:
        return lambda cell: cell and first(cell)
    if last:
        return lambda cell: None if cell is None else last(cell)
    return None


def _inner_converter(own: ColumnType, finish: Callable[[ColumnType], Convert | None]) -> Convert | None:
    inner = [converter(item, finish) for item in own.items]
    if own.name == "variant" or not any(inner):
        return None
    each = [convert or _unchanged for convert in inner]
    if own.name == "struct":
        by_name = dict(zip(own.names, each, strict=True))
        return lambda members: {name: by_name[name](member) for name, member in members.items()}
    if own.name == "tuple":
        return lambda items: [convert(item) for convert, item in zip(each, items, strict=True)]
    return lambda items: list(map(each[0], items))


def _unchanged(cell: Value) -> Value:
    return cell


def time_text(cell_type: ColumnType, cell: int) -> str | int:
    """A date or a time in ISO 8601, or its number if no calendar holds it."""
    try:
        time = _EPOCH + timedelta(microseconds=cell * MICROSECONDS_IN[cell_type.name])
    except OverflowError:
        return cell
    return time.date().isoformat() if cell_type.name in ("date", "date32") else time.isoformat()


def uuid_text(cell: Value) -> str:
    return str(UUID(bytes_le=yson.to_bytes(cell)))


def decimal(cell_type: ColumnType, cell: Value) -> Decimal:
    """The number in a `decimal` cell. A table holds the digits as one big-endian integer, with its top bit inverted."""
    data = yson.to_bytes(cell)
    zero = 1 << (8 * len(data) - 1)
    digits = int.from_bytes(data, "big") - zero
    special = {zero - 1: "NaN", zero - 2: "Infinity", 2 - zero: "-Infinity"}
    return Decimal(special.get(digits) or f"{digits}e-{cell_type.scale}")
