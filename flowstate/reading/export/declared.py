"""The columns of keys, and of an external state's values: a table's schema gives their types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import Columns, Field, optional


class DeclaredLayout:
    """Turns rows of an external state into the columns of an export, with the types that its table's schema declares.

    A `string` is bytes, so only the cells say if it is text.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._with_bytes: set[str] = set()

    def observe(self, values: Sequence[Value]) -> None:
        self.observe_columns(self.columns(values))

    def observe_columns(self, columns: Columns) -> None:
        pairs = zip(self._columns, columns, strict=True)
        self._with_bytes.update(column.name for column, cells in pairs if _has_bytes(cells))

    def fields(self) -> list[Field]:
        return [
            Field(
                column.name,
                column.value_type if column.required else optional(column.value_type),
                column.name in self._with_bytes,
            )
            for column in self._columns
        ]

    def columns(self, values: Sequence[Value]) -> Columns:
        return [[value.get(column.name) for value in values] for column in self._columns]

    def remarks(self) -> list[str]:
        return []


def _has_bytes(cells: Iterable[Value]) -> bool:
    classes = set(map(type, cells))
    if yson.ByteString in classes or classes.isdisjoint((list, dict)):
        return yson.ByteString in classes
    return any(
        _has_bytes(cell.values() if type(cell) is dict else cell)
        for cell in cells
        if type(cell) in (list, dict)
    )
