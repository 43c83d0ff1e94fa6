"""The `match` filter, which selects keys by the value of any one of their columns, and not only of the first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.flow.keys import KeySchema, StoredKey, check_stored
from flowstate.flow.yson import Value
from flowstate.values import key_text
from flowstate.values.inputs import Text


@dataclass(frozen=True)
class Match:
    """One condition of `match=`: the values that a key column may have. With no `column`, any column may have them."""

    column: str | None
    values: tuple[object, ...]

    @classmethod
    def parse(cls, given: object) -> tuple[Match, ...]:
        """The conditions that `match=` gives: a mapping by column, or a value for any.

        A list or a set is alternatives.
        """
        by_column = given if isinstance(given, Mapping) else {None: given}
        if not by_column:
            raise UsageError("match names no column, and so would select every key. For that, leave it out.")
        return tuple(
            cls(column, tuple(values) if isinstance(values, (list, tuple, set, frozenset)) else (values,))
            for column, values in by_column.items()
        )

    def typed(self, schema: KeySchema) -> tuple[list[Value], list[UsageError]]:
        """The wanted values converted to the column's type, and an error for each one that cannot be."""
        assert self.column is not None
        values, errors = [], []
        for value in self.values:
            try:
                values.append(
                    check_stored(key_text.column_value(schema.columns[schema.positions[self.column]], value))
                )
            except UsageError as error:
                errors.append(error)
        return values, errors


class MatchTest:
    """A test of whether a key of one schema passes all of some matches. A key that does not fit the schema fails."""

    def __init__(self, matches: Sequence[Match], schema: KeySchema) -> None:
        self._schema = schema
        # For each match: the encoded values that it takes, by position. Any position is None.
        self._wanted = [_wanted(match, schema) for match in matches]

    def __call__(self, key: StoredKey) -> bool:
        if type(key) is not list or len(key) < len(self._schema.columns):
            return False
        return all(
            any(
                order.encode(cell) in values
                for position, values in wanted.items()
                for cell in (key if position is None else key[position : position + 1])
            )
            for wanted in self._wanted
        ) and self._schema.fits(key)


def _wanted(match: Match, schema: KeySchema) -> dict[int | None, set[bytes]]:
    if not schema.columns:
        strings = [
            str(value) for value in match.values if isinstance(value, Text) and str(value).isprintable()
        ]
        return {
            None: {order.encode(value) for value in (*map(key_text.source_value, match.values), *strings)}
        }
    return {
        schema.positions[name]: set(map(order.encode, Match(name, match.values).typed(schema)[0]))
        for name in ([match.column] if match.column is not None else schema.names)
    }
