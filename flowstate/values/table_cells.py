"""Checks that the columns and cells of a user's static table fit a state's types, and keep their meaning there."""

from __future__ import annotations

from collections.abc import Iterator

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.column_types import ColumnType, MisfitError
from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean
from flowstate.values.fields import as_path


def check_type(path: str, given: ColumnType, wanted: ColumnType) -> None:
    """Refuse an input column whose type would be misread as the `wanted` one, such as seconds for microseconds.

    A struct with a member that the state lacks is refused too.
    """
    for place, ours, theirs in _side_by_side(path, given, wanted):
        # A time is a plain integer to a field that is no time, but a decimal's bytes are nothing else.
        if ours.unit and ours.unit != theirs.unit and (theirs.unit or ours.name == "decimal"):
            raise UsageError(
                f'column "{place}" holds {ours.unit}, and the state takes {theirs.unit or theirs.name}. '
                "Cast it in the query."
            )
        for name in ours.names if ours.name == theirs.name == "struct" else ():
            if name not in theirs.names:
                raise UsageError(
                    f'there is no column "{place}/{as_path((name,))}". {did_you_mean(name, list(theirs.names))}'
                )


def missing_members(path: str, given: ColumnType, wanted: ColumnType) -> Iterator[str]:
    """The paths of the struct members that a state's type (`wanted`) has, and an imported column (`given`) lacks."""
    for place, ours, theirs in _side_by_side(path, given, wanted):
        if ours.name == theirs.name == "struct":
            yield from (f"{place}/{as_path((name,))}" for name in theirs.names if name not in ours.names)


def _side_by_side(
    path: str, given: ColumnType, wanted: ColumnType
) -> Iterator[tuple[str, ColumnType, ColumnType]]:
    """Walk two column types together, yielding the path and both types of the whole and of each part they share."""
    given, wanted = given.present, wanted.present
    yield path, given, wanted
    if given.name != wanted.name:
        return
    theirs = dict(zip(wanted.names or range(len(wanted.items)), wanted.items, strict=True))
    for step, item in zip(given.names or range(len(given.items)), given.items, strict=True):
        if step in theirs:
            yield from _side_by_side(
                f"{path}/{as_path((step,))}" if given.names else path, item, theirs[step]
            )


def converted(column: Column, cell: Value) -> Value:
    """Convert a cell of a user's table to the type of a state's column. An integer converts only if it stays exact."""
    value = column.convert(cell)
    try:
        check_not_rounded(cell, value)
    except MisfitError as error:
        raise UsageError(f'Column "{column.name}" cannot hold this value: {error}.') from None
    return value


def check_not_rounded(cell: Value, value: Value) -> None:
    """Raise MisfitError if an integer anywhere in a cell has become a float that is another number."""
    if isinstance(value, float):
        if yson.kind(cell) != "double" and int(cell) != value:
            raise MisfitError(f"{int(cell)} would be rounded to {value:.0f}")
    elif isinstance(value, list):
        for pair in zip(cell, value, strict=True):
            check_not_rounded(*pair)
    elif isinstance(value, dict):
        for name, member in value.items():
            check_not_rounded(cell.get(name), member)
