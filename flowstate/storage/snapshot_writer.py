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
    """A new snapshot in a `folder`, which has a name only once it is published. It may go on from an `earlier` one."""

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
        self._rows.create(table)
        self._rows.put(table, rows)

    def renew(self, table: Table) -> None:
        """Add a table. If it is there with other columns, its rows go."""
        self._rows.create(table)
        if self._rows.find(table)[1] != table:
            self._rows.reset(table)

    def count(self, table: Table, after: bytes, last: bytes) -> int:
        """How many rows `keys` would give."""
        statement = "select count(*) from rows where table_id = ? and key > ? and key <= ?"
        return int(self._file.database.execute(statement, self._rows.find(table)[0], after, last)[0][0])

    def keys(self, table: Table, after: bytes, last: bytes = b"\xff") -> Iterator[list[bytes]]:
        """Pages of the keys of a stretch of rows, as `flow.order` encodes them. Rows may be removed meanwhile."""
        statement = "select key from rows where table_id = ? and key > ? and key <= ? order by key limit ?"
        number = self._rows.find(table)[0]
        while found := self._file.database.execute(statement, number, after, last, paging.PAGE_ROWS):
            (after,) = found[-1]
            yield [key for (key,) in found]

    def remove(self, table: Table, keys: Iterable[bytes]) -> None:
        self._rows.remove(table, keys)

    def extent(self, table: Table, span: Span) -> tuple[bytes, bytes] | None:
        """The first and the last key that it has in a span, if any."""
        bounds = self._rows.find(table)[0], *key_bounds(span)
        statement = "select {}(key) from rows where table_id = ? and key >= ? and key < ?"
        first, last = (
            self._file.database.execute(statement.format(end), *bounds)[0][0] for end in ("min", "max")
        )
        return None if first is None else (first, last)

    def describe(self, head: Head) -> None:
        self._version = head.manifest.version
        for name, value in head.meta().items():
            self._file.database.set_meta(name, value)

    def publish(self, path: Path, overwrite: bool = False) -> None:
        """Once it is described: flush it to the disk, and give it its name."""
        self._file.publish(path, self._version, overwrite)

    def finish(self) -> NewFile:
        """Once it is described: the whole file, which has no name and lasts until this is closed."""
        self._file.finish(self._version)
        return self._file

    def close(self) -> None:
        self._file.close()
