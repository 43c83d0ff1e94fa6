"""A pipeline in a local SQLite file. docs/formats.md describes the file."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import order, yson
from flowstate.flow.run_state import RunState, Versions
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.storage import paging
from flowstate.storage.database import Database, FileFormat, NewFile
from flowstate.storage.store import (
    MOST_PAGE_BYTES,
    WRITTEN_AT,
    Location,
    MissingError,
    Page,
    Row,
    RowKey,
    Span,
    Transaction,
)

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
_PIVOTS = 1_000
# Where SQLite's header counts the transactions that have changed the file. One makes a snapshot.
_CHANGE_COUNTER = slice(24, 28)


@dataclass(frozen=True)
class Manifest:
    """What a snapshot says about itself. One that `is_partial` holds only the keys that a selection chose."""

    origin: Location
    run_state: RunState
    coverage: Scope
    has_paged_timers: bool = False
    is_demo: bool = False
    is_partial: bool = False
    is_sample: bool = False
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    taken_at: int = field(default_factory=lambda: int(time.time()))

    @classmethod
    def parse(cls, node: Value) -> Manifest:
        origin, run_state = Location(**node["origin"]), RunState(**node["run_state"])
        return cls(
            **node | {"origin": origin, "run_state": run_state, "coverage": Scope.parse(node["coverage"])}
        )

    def describe(self) -> Value:
        """What `parse` reads back."""
        node = asdict(self) | {"coverage": self.coverage.describe()}
        if self.version == 1:
            del node["is_partial"], node["is_sample"]
        return node

    @property
    def version(self) -> int:
        """A release that took a partial snapshot for a whole one would delete every other key."""
        return 2 if self.is_partial else 1


@dataclass(frozen=True)
class Head:
    """All that a snapshot holds besides its rows. It `is_by_state` if some keys are in only some of their states."""

    manifest: Manifest
    spec: Value
    dynamic_spec: Value
    paged_timers: Sequence[Value] = ()
    is_edited: bool = False
    is_by_state: bool = False

    def meta(self) -> dict[str, Value]:
        optional = {
            "paged_timers": list(self.paged_timers),
            "edited": self.is_edited,
            "by_state": self.is_by_state,
        }
        always = {"manifest": self.manifest.describe(), "spec": self.spec, "dynamic_spec": self.dynamic_spec}
        return always | {name: value for name, value in optional.items() if value}


class SnapshotStore:
    """The store of a snapshot file."""

    cypress = None

    def __init__(self, path: Path) -> None:
        self._load(Database.open(path, FORMAT), Location(str(path.resolve())))

    def _load(self, database: Database, location: Location) -> None:
        self._database = database
        self._rows = SnapshotRows(database)
        self.manifest = Manifest.parse(database.meta("manifest"))
        self.location = replace(location, snapshot_id=self.manifest.id)
        self.origin = self.manifest.origin
        self.scope: Scope | None = self.manifest.coverage
        self.is_partial, self.is_sample = self.manifest.is_partial, self.manifest.is_sample

    @property
    def is_edited(self) -> bool:
        """Whether it, or the snapshot that it is a copy of, has been written to. The file tells, whoever wrote."""
        try:
            with Path(self.location.path).open("rb") as file:
                transactions = int.from_bytes(file.read(_CHANGE_COUNTER.stop)[_CHANGE_COUNTER], "big")
        except OSError as error:
            raise UsageError(f"Cannot open the snapshot {self.location.path}: {error.strerror}.") from None
        return transactions > 1 or bool(self._database.optional_meta("edited"))

    @property
    def is_by_state(self) -> bool:
        """Whether its selection took some keys in only some of their states."""
        return bool(self._database.optional_meta("by_state"))

    def spec(self) -> Value:
        return self._database.meta("spec")

    def dynamic_spec(self) -> Value:
        return self._database.meta("dynamic_spec")

    def run_state(self) -> RunState:
        return self.manifest.run_state

    def versions(self) -> Versions:
        return Versions(0, 0, self.manifest.run_state.target)

    def set_target(self, target: str, expected_version: int) -> int:
        raise UsageError(f"{self.location} is a snapshot, which neither runs nor stops.")

    def timestamp(self, table: Table | None = None) -> int:
        return 0

    def written_since(self, timestamp: int) -> SnapshotStore:
        """No worker writes to a snapshot."""
        return self

    def computations_with_timer_pages(self) -> list[Value]:
        if not self.manifest.has_paged_timers:
            return []
        return list(self._database.optional_meta("paged_timers") or self.spec()["computations"])

    def actual_table(self, table: Table) -> Table:
        return self._rows.find(table)[1]

    def pivot_keys(self, table: Table) -> list[RowKey]:
        number = self._rows.find(table)[0]
        ((count,),) = self._database.execute("select count(*) from rows where table_id = ?", number)
        numbered = "select key, row_number() over (order by key) place from rows where table_id = ?"
        statement = f"select key from ({numbered}) where place % ? = 0"
        return [
            order.decode(key) for (key,) in self._database.execute(statement, number, count // _PIVOTS + 1)
        ]

    def expect_table(self, table: Table) -> None:
        self._rows.expect(table)

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        return self._rows.lookup(table, keys, stamped)

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        return self._rows.read(table, span, limit, stamped)

    @contextlib.contextmanager
    def transaction(self, atomic: bool = True) -> Iterator[Transaction]:
        self._database.execute("begin immediate")
        try:
            yield self._rows
        finally:
            self._database.roll_back()

    def close(self) -> None:
        self._database.close()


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


class SnapshotRows:
    """Sorted tables in SQLite. Inside an SQLite transaction, this is the Transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables: dict[tuple[str, str], tuple[int, Table]] = {}
        for number, description in database.execute("select id, description from tables"):
            table = Table.parse(yson.loads(description))
            self._tables[table.cluster, table.path] = number, table

    def find(self, table: Table) -> tuple[int, Table]:
        if (table.cluster, table.path) not in self._tables:
            raise MissingError(f"The snapshot does not hold {table.path}.")
        return self._tables[table.cluster, table.path]

    def expect(self, table: Table) -> None:
        """Know a table that the file may lack. Its number comes from its path, so every process gives the same."""
        number = zlib.crc32(table.path.encode()) + 2**32
        self._tables.setdefault((table.cluster, table.path), (number, table))

    def create(self, table: Table) -> None:
        """Put a table in the file, unless it is there."""
        number, table = self._tables.setdefault((table.cluster, table.path), (len(self._tables) + 1, table))
        self._database.execute(
            "insert or ignore into tables values (?, ?)", number, yson.dumps(table.describe())
        )

    def reset(self, table: Table) -> None:
        """Empty a table, and give it these columns."""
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
        """It may be told to end `before` a key, as `flow.order` encodes it."""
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
        statement = f"delete from rows where table_id = {self.find(table)[0]} and key = ?"
        self._database.execute_many(statement, zip(keys))

    def commit(self, lease: str | None = None) -> None:
        self._database.commit()


def key_bounds(span: Span) -> tuple[bytes, bytes]:
    """The lowest key of a span and the first that is too high, as `flow.order` encodes them."""
    equal = list(span.equal)
    lower = order.encode_prefix(equal if span.lower is None else [*equal, span.lower])
    upper = (
        order.encode_prefix_end(equal) if span.upper is None else order.encode_prefix([*equal, span.upper])
    )
    return lower if span.after is None else max(lower, order.encode(span.after) + b"\0"), upper
