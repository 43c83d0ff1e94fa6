"""The sorted tables inside a snapshot's SQLite file, for its reader and its writer. docs/formats.md describes them."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from flowstate.flow import order, yson
from flowstate.flow.tables import Table
from flowstate.storage.database import Database, FileFormat
from flowstate.storage.store import MOST_PAGE_BYTES, WRITTEN_AT, MissingError, Page, Row, RowKey, Span

FORMAT = FileFormat(
    "snapshot",
    application_id=int.from_bytes(b"FlSn", "big"),
    version=2,
    schema="""
        create table tables (id integer primary key, description blob not null);
        create table rows (table_id integer not null, key blob not null, cells blob not null, written_at integer);
        create unique index rows_by_key on rows (table_id, key);
    """,
)


class SnapshotRows:
    """Reads and writes the rows of the sorted tables in a snapshot's SQLite database.

    Inside an SQLite transaction, it serves as the snapshot's Transaction.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables: dict[tuple[str, str], tuple[int, Table]] = {}
        for number, description in database.execute("select id, description from tables"):
            table = Table.parse(yson.loads(description))
            self._tables[table.cluster, table.path] = number, table

    def find(self, table: Table) -> tuple[int, Table]:
        """A table's number in the snapshot, and the table with its recorded columns. Raises MissingError if absent."""
        if (table.cluster, table.path) not in self._tables:
            raise MissingError(f"The snapshot does not hold {table.path}.")
        return self._tables[table.cluster, table.path]

    def expect(self, table: Table) -> None:
        """Treat a table that the snapshot's file lacks as empty, without writing to the file.

        The table's number comes from its path, so every process gives it the same.
        """
        number = zlib.crc32(table.path.encode()) + 2**32
        self._tables.setdefault((table.cluster, table.path), (number, table))

    def create(self, table: Table) -> None:
        """Add an empty table to the snapshot's file, unless the file has it already."""
        number, table = self._tables.setdefault((table.cluster, table.path), (len(self._tables) + 1, table))
        self._database.execute(
            "insert or ignore into tables values (?, ?)", number, yson.dumps(table.describe())
        )

    def reset(self, table: Table) -> None:
        """Delete all the rows of a table in the snapshot, and replace its recorded columns with those of `table`."""
        number = self.find(table)[0]
        self._tables[table.cluster, table.path] = number, table
        self._database.execute("delete from rows where table_id = ?", number)
        self._database.execute("delete from tables where id = ?", number)
        self.create(table)

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        number, statement = (
            self.find(table)[0],
            "select cells, written_at from rows where table_id = ? and key = ?",
        )
        found = (self._database.execute(statement, number, order.encode(key)) for key in keys)
        return self._page((hits[0] if hits else (b"#", None) for hits in found), stamped)

    def read(self, table: Table, span: Span, limit: int, stamped: bool, before: bytes | None = None) -> Page:
        """Read the first `limit` rows in a key range of a table. With `stamped`, rows have their write times.

        `before` ends the range early, at a key as `flow.order` encodes it.
        """
        lower, upper = key_bounds(span)
        upper = min(upper, before or upper)
        ending = b"\0" if span.name is None else order.encode(span.name) + b"\0"
        statement = (
            "select cells, written_at from rows where table_id = ? and key >= ? and key < ? "
            "and substr(key, ?) = ? order by key limit ?"
        )
        number = self.find(table)[0]
        return self._page(
            self._database.stream(statement, number, lower, upper, -len(ending), ending, limit), stamped
        )

    def _page(self, found: Iterable[Any], stamped: bool) -> Page:
        """Parse (cells, write time) pairs from SQLite into a page of rows, stopping at MOST_PAGE_BYTES."""
        kept, size = [], 0
        for hit in found:
            kept.append(hit)
            size += len(hit[0])
            if size >= MOST_PAGE_BYTES:
                break
        try:
            rows = yson.loads_rows(b";".join(cells for cells, _ in kept))
        except yson.YsonError as error:
            raise self._database.damaged(error) from None
        if len(rows) != len(kept):
            raise self._database.damaged("a row is unreadable")
        if stamped:
            for row, (_, written_at) in zip(rows, kept, strict=True):
                if written_at is not None:
                    row[WRITTEN_AT] = written_at
        return Page(rows, size, size >= MOST_PAGE_BYTES)

    def put(self, table: Table, rows: Sequence[Row], written_at: int | None = None) -> None:
        """Insert or replace whole rows in a table. `written_at` is the write time of any row that has none."""
        number, names = self.find(table)[0], table.key_names
        stamps = [row.get(WRITTEN_AT, written_at) for row in rows]
        keys = [order.encode([row.get(name) for name in names]) for row in rows]
        cells = yson.dumps_each(
            [
                {name: cell for name, cell in row.items() if cell is not None and name != WRITTEN_AT}
                for row in rows
            ]
        )
        self._database.execute_many(
            f"insert or replace into rows values ({number}, ?, ?, ?)", zip(keys, cells, stamps, strict=True)
        )

    def write(self, table: Table, rows: Sequence[Row], update: bool) -> None:
        self.create(self.find(table)[1])
        if update:
            keys = ([row.get(name) for name in table.key_names] for row in rows)
            rows = [
                (self.lookup(table, [key]).rows[0] or {}) | row for key, row in zip(keys, rows, strict=True)
            ]
        self.put(table, rows, int(time.time()))

    def delete(self, table: Table, keys: Sequence[RowKey]) -> None:
        self.remove(table, map(order.encode, keys))

    def remove(self, table: Table, keys: Iterable[bytes]) -> None:
        """Delete rows from a table, by their keys as `flow.order` encodes them."""
        statement = f"delete from rows where table_id = {self.find(table)[0]} and key = ?"
        self._database.execute_many(statement, zip(keys))

    def commit(self, lease: str | None = None) -> None:
        self._database.commit()


def key_bounds(span: Span) -> tuple[bytes, bytes]:
    """A key range as an inclusive lower and an exclusive upper bound, in the sortable encoding of `flow.order`."""
    equal = list(span.equal)
    lower = order.encode_prefix(equal if span.lower is None else [*equal, span.lower])
    upper = (
        order.encode_prefix_end(equal) if span.upper is None else order.encode_prefix([*equal, span.upper])
    )
    return lower if span.after is None else max(lower, order.encode(span.after) + b"\0"), upper
