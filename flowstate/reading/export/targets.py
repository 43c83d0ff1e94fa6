"""Where an export goes. A target is checked before any row is read, and appears only when it is complete."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from flowstate.errors import ReadOnlyStateError, RefusedError, UsageError
from flowstate.reading.export.fields import Field
from flowstate.reading.export.rows import TypedRows
from flowstate.reporting import spelled
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.database import PartialFile, check_absent, disk_errors
from flowstate.storage.opening import split_address
from flowstate.storage.store import Location

if TYPE_CHECKING:
    from flowstate.reading.in_parts import Workers
    from flowstate.storage.connection import Connection


@dataclass(frozen=True)
class ExportSummary:
    """An export that was written: where to, how many `rows`, and the names of its `columns`."""

    target: str
    rows: int
    columns: list[str]


@dataclass(frozen=True)
class Export:
    """A request to write the keys that `criteria` select in a state to a file, or to a static table on `cluster`."""

    catalog: Catalog
    state: StateSpec
    criteria: Criteria
    cluster: str | None
    client_config: Any
    read_only: bool

    def to(self, target: str, overwrite: bool) -> ExportSummary:
        if on_a_cluster := split_address(target):
            return self._to_table(on_a_cluster[1], overwrite)
        return self._to_file(Path(target), overwrite)

    def in_parts(self, target: str, overwrite: bool, workers: Workers) -> ExportSummary:
        from flowstate.reading.export.in_parts import agreed_fields, write_in_parts
        from flowstate.storage.static_table import StaticTable

        if (on_a_cluster := split_address(target)) is None:
            raise UsageError(
                f"An export in parts writes only to a //path, and {target} is a file. Name a static table, "
                f"or leave out {spelled('jobs= and operation=', '--jobs and --operation')}."
            )
        _, path = on_a_cluster
        self.criteria.check_can_be_cut()
        with self._connect(path) as connection:
            workers.check_reaches(place := Location(path, connection.url))
            with workers.for_reading("export") as runner:
                fields = agreed_fields(self.catalog, self.state)
                table = StaticTable(connection, path, overwrite)
                scan = Scan(self.catalog, self.state, self.criteria)
                count = write_in_parts(scan, self.state, fields, table, runner, workers.parts)
        return _summary(place, count, fields)

    def _read(self) -> TypedRows:
        return TypedRows.of(self.catalog, self.state, self.criteria)

    def _connect(self, path: str) -> contextlib.closing[Connection]:
        from flowstate.storage.connection import Connection

        if self.read_only:
            raise ReadOnlyStateError(
                f"Read-only mode refuses to write {path}. Export to a .parquet or .csv file."
            )
        return contextlib.closing(Connection(self.cluster, self.client_config))

    def _to_table(self, path: str, overwrite: bool) -> ExportSummary:
        from flowstate.reading.export.static_table import write_table
        from flowstate.storage.static_table import StaticTable

        with self._connect(path) as connection:
            table = StaticTable(connection, path, overwrite)
            write_table(rows := self._read(), table)
            rows.warn_of_surprises()
            return _summary(Location(path, connection.url), rows.count, rows.fields)

    def _to_file(self, path: Path, overwrite: bool) -> ExportSummary:
        write = _writer(path)
        if not os.path.lexists(path):
            check_absent(path)
        elif (
            path.is_symlink() or not path.is_file() or str(path.resolve()) == self.catalog.store.location.path
        ):
            raise RefusedError(
                f"{path} is a folder, a link, a device or the snapshot itself. Choose another name."
            )
        elif not overwrite:
            raise UsageError(
                f"{path} already exists. To replace it, add {spelled('overwrite=True', '--overwrite')}."
            )
        PartialFile(path.parent).close()  # A folder that cannot be written to is better said now.
        rows = self._read()
        with contextlib.closing(PartialFile(path.parent)) as partial:
            with disk_errors(path), partial.path.open("wb") as file:
                write(rows, file)
            partial.publish(path, overwrite)
        return _summary(path, rows.count, rows.fields)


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


def _summary(target: Path | Location, count: int, fields: list[Field]) -> ExportSummary:
    return ExportSummary(str(target), count, [field.name for field in fields])
