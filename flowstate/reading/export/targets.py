"""Where an export goes. A target is checked before any row is read, and appears only when it is complete."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from flowstate.errors import ReadOnlyStateError, RefusedError, UsageError
from flowstate.reading.export.rows import TypedRows
from flowstate.reporting import spelled
from flowstate.storage.database import PartialFile, check_absent, disk_errors
from flowstate.storage.opening import split_address
from flowstate.storage.store import Location


@dataclass(frozen=True)
class ExportSummary:
    """An export that was written: where to, how many `rows`, and the names of its `columns`."""

    target: str
    rows: int
    columns: list[str]


@dataclass(frozen=True)
class Export:
    """An export of what `read` gives, which lies at `source`. A bare `//path` is on `proxy`, or else beside it."""

    read: Callable[[], TypedRows]
    source: Location
    proxy: str | None
    client_config: Any
    read_only: bool

    def to(self, target: str, overwrite: bool) -> ExportSummary:
        if on_a_cluster := split_address(target):
            return self._to_table(*on_a_cluster, overwrite)
        return self._to_file(Path(target), overwrite)

    def _to_table(self, cluster: str | None, path: str, overwrite: bool) -> ExportSummary:
        from flowstate.reading.export.static_table import write_table
        from flowstate.storage.connection import Connection
        from flowstate.storage.static_table import StaticTable

        if self.read_only:
            raise ReadOnlyStateError(
                f"Read-only mode refuses to write {path}. Export to a .parquet or .csv file."
            )
        proxy = cluster or self.proxy or self.source.cluster or None
        with contextlib.closing(Connection(proxy, self.client_config)) as connection:
            table = StaticTable(connection, path, overwrite)
            write_table(rows := self.read(), table)
            return _summary(Location(path, connection.url), rows)

    def _to_file(self, path: Path, overwrite: bool) -> ExportSummary:
        write = _writer(path)
        if not os.path.lexists(path):
            check_absent(path)
        elif path.is_symlink() or not path.is_file() or str(path.resolve()) == self.source.path:
            raise RefusedError(
                f"{path} is a folder, a link, a device or the snapshot itself. Choose another name."
            )
        elif not overwrite:
            raise UsageError(
                f"{path} already exists. To replace it, add {spelled('overwrite=True', '--overwrite')}."
            )
        PartialFile(path.parent).close()  # A folder that cannot be written to is better said now.
        rows = self.read()
        with contextlib.closing(PartialFile(path.parent)) as partial:
            with disk_errors(path), partial.path.open("wb") as file:
                write(rows, file)
            partial.publish(path, overwrite)
        return _summary(path, rows)


def _writer(path: Path) -> Callable[[TypedRows, IO[bytes]], None]:
    if path.suffix.lower() == ".parquet":
        from flowstate.reading.export.arrow import write_parquet

        return write_parquet
    if path.suffix.lower() == ".csv":
        from flowstate.reading.export.spreadsheet import write_csv

        return write_csv
    raise UsageError(
        f"The target is NAME.parquet, NAME.csv or //path, and {path} is none of them. "
        f"For JSON or YSON, use {spelled('dump()', 'flowstate scan')}."
    )


def _summary(target: Path | Location, rows: TypedRows) -> ExportSummary:
    return ExportSummary(str(target), rows.count, [field.name for field in rows.fields])
