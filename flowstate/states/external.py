"""External states: those that Flow keeps in a user's own dynamic table, one row for each key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.store import Row, RowKey, Span
from flowstate.values import codecs
from flowstate.values.codec import Codec


class ExternalState(StateSpec):
    """A state whose key is a table's key. Its payload is the row's other columns, as a binary YSON map."""

    layout = "columns"
    updates_rows = owns_table = True
    # The payload of a row that counts as holding nothing.
    _no_value: ClassVar[bytes | None] = b"{}"

    @cached_property
    def address(self) -> str:
        return f"{self.table.cluster}:{self.table.path}"

    def in_table(self, actual: Table) -> ExternalState:
        """A copy of this external state with the columns of its `actual` table, which the spec does not give."""
        if actual.key_names == list(self.key.positions):
            return replace(self, table=actual)
        key = KeySchema(actual.keys)
        custom = self.custom_class or ("" if key.names == self.key.names else f"a table keyed by {key}")
        return replace(self, table=actual, key=key, custom_class=custom)

    def can_hold(self, key: StoredKey) -> bool:
        """Whether the table could have a row with this key.

        One that computes its own hash has no stray keys: a wrong hash would reach another key's row.
        """
        columns = self.table.keys
        is_whole = type(key) is list and len(key) == len(columns)
        computes_hash = any(columns[index].expression for index in self.key.hashes)
        return is_whole and (not computes_hash or self.key.fits(key))

    def row_key(self, key: StoredKey) -> RowKey:
        if not self.can_hold(key):
            raise UsageError(
                f"{self.table.path} cannot hold the key {text.one_line(key)}: its key is {self.key}."
            )
        return list(key)

    def key_of(self, row: Row) -> StoredKey:
        return [row.get(column.name) for column in self.table.keys]

    def span(self, prefix: Sequence[Value] = (), lower: Value = None, upper: Value = None) -> Span:
        return Span(tuple(prefix), lower, upper)

    def entries(self, keys: Sequence[StoredKey], rows: Sequence[Row | None]) -> Iterator[list[Entry]]:
        payloads = yson.dumps_each([self._columns(row or {}) for row in rows])
        if rows:
            yield [
                Entry(self, key, None if row is None or payload == self._no_value else payload, row)
                for key, payload, row in zip(keys, payloads, rows, strict=True)
            ]

    def _columns(self, row: Row) -> dict[str, Value]:
        return {
            column.name: cell for column in self.table.values if (cell := row.get(column.name)) is not None
        }

    def rows(self, replaced: Sequence[tuple[Entry, bytes | Cells, bool]]) -> list[Row]:
        """Build the rows to write to an external state's table, from each entry as it was read and its new payload.

        A row has only the changed columns, and the required ones, which a table always wants.
        """
        columns, key_names = self.table.values, self.table.key_names
        news = yson.loads_each([payload for _, payload, _ in replaced if isinstance(payload, bytes)])
        rows = []
        for (entry, _, _), new in zip(replaced, news, strict=True):
            old = entry.row or {}
            differing = {
                column.name for column in columns if not yson.same(old.get(column.name), new.get(column.name))
            }
            sent = [
                column.name
                for column in columns
                if column.name in differing or column.required or not differing
            ]
            key = dict(zip(key_names, self.row_key(entry.key), strict=True))
            rows.append(key | {name: new.get(name) for name in sent})
        return rows

    def stored_sizes(self, rows: Sequence[Row]) -> list[int]:
        return [sum(map(_cell_size, self._columns(row).values())) for row in rows]

    def largest_cell(self, payload: bytes, packed: bool) -> int:
        return max(map(_cell_size, yson.loads(payload).values()))

    def packing(self, row: Row) -> str:
        return "columns"

    @property
    def own_codec(self) -> Codec:
        return codecs.for_columns(self.table.values)


def _cell_size(cell: Value) -> int:
    kind = yson.kind(cell)
    if kind == "string":
        return len(yson.to_bytes(cell))
    return len(yson.dumps(cell, binary=True)) if kind in ("map", "list") else 1 if kind == "boolean" else 8
