"""Writing a new snapshot file, which appears at its path whole or not at all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from flowstate.flow.tables import Table
from flowstate.storage import paging
from flowstate.storage.database import Database, NewFile
from flowstate.storage.snapshot_head import Head
from flowstate.storage.snapshot_rows import FORMAT, SnapshotRows, key_bounds
from flowstate.storage.store import Row, Span


class SnapshotWriter:
    """Writes a new snapshot file in a `folder`, where it has no name until it is published.

    It may start as a copy of an `earlier` snapshot's database.
    """

    def __init__(self, folder: Path, earlier: Database | None = None) -> None:
        self._file = NewFile(folder, FORMAT)
        if earlier:
            earlier.copy_to(self._file.database)
            self._file.database.execute("begin")
        else:
            self._file.database.start_filling(FORMAT.schema)
        self._file.database.execute("pragma secure_delete = on")
        self._rows = SnapshotRows(self._file.database)
        self._version = FORMAT.version

    def add(self, table: Table, rows: Sequence[Row] = ()) -> None:
        """Put rows in a table of the snapshot, adding the table if it is new. A row replaces any with the same key."""
        self._rows.create(table)
        self._rows.put(table, rows)

    def renew(self, table: Table) -> None:
        """Make sure that the snapshot has this table. If it has the table with other columns, its rows are dropped."""
        self._rows.create(table)
        if self._rows.find(table)[1] != table:
            self._rows.reset(table)

    def count(self, table: Table, after: bytes, last: bytes) -> int:
        """Count the snapshot's rows in a table whose keys are above `after`, up to and including `last`.

        Both are encoded by `flow.order`.
        """
        statement = "select count(*) from rows where table_id = ? and key > ? and key <= ?"
        return int(self._file.database.execute(statement, self._rows.find(table)[0], after, last)[0][0])

    def keys(self, table: Table, after: bytes, last: bytes = b"\xff") -> Iterator[list[bytes]]:
        """Pages of the snapshot's keys in a table that are above `after`, up to and including `last`.

        All are encoded by `flow.order`. Rows may be removed between pages.
        """
        statement = "select key from rows where table_id = ? and key > ? and key <= ? order by key limit ?"
        number = self._rows.find(table)[0]
        while found := self._file.database.execute(statement, number, after, last, paging.PAGE_ROWS):
            (after,) = found[-1]
            yield [key for (key,) in found]

    def remove(self, table: Table, keys: Iterable[bytes]) -> None:
        """Delete rows from a table of the snapshot, by their keys as `flow.order` encodes them."""
        self._rows.remove(table, keys)

    def extent(self, table: Table, span: Span) -> tuple[bytes, bytes] | None:
        """The first and the last key that the snapshot has in a key range of a table, or None if it has none.

        Both are encoded by `flow.order`.
        """
        bounds = self._rows.find(table)[0], *key_bounds(span)
        statement = "select {}(key) from rows where table_id = ? and key >= ? and key < ?"
        first, last = (
            self._file.database.execute(statement.format(end), *bounds)[0][0] for end in ("min", "max")
        )
        return None if first is None else (first, last)

    def describe(self, head: Head) -> None:
        """Store the snapshot's manifest and specs in its file. This must come before `publish` or `finish`."""
        self._version = head.manifest.version
        for name, value in head.meta().items():
            self._file.database.set_meta(name, value)

    def publish(self, path: Path, overwrite: bool = False) -> None:
        """Flush the finished snapshot to the disk, and make it appear at `path`. Call `describe` first."""
        self._file.publish(path, self._version, overwrite)

    def finish(self) -> NewFile:
        """Complete the snapshot as a temporary file, which lasts until this writer is closed. Call `describe` first."""
        self._file.finish(self._version)
        return self._file

    def close(self) -> None:
        self._file.close()
