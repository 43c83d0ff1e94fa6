"""Reading and editing a snapshot file, a pipeline's copy in SQLite, as if it were the pipeline."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.flow.run_state import RunState, Versions
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.storage.database import Database
from flowstate.storage.snapshot_head import Manifest
from flowstate.storage.snapshot_rows import FORMAT, SnapshotRows
from flowstate.storage.store import Location, Page, RowKey, Span, Transaction

_PIVOTS = 1_000
# Where SQLite's header counts the transactions that have changed the file. A fresh snapshot has had just one.
_CHANGE_COUNTER = slice(24, 28)


class SnapshotStore:
    """Reads and writes the tables in a local snapshot file, through the same interface as a live pipeline's."""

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
        """Whether this snapshot, or the one that it is a copy of, has been written to since it was taken.

        SQLite's own count of transactions tells, whichever program wrote.
        """
        try:
            with Path(self.location.path).open("rb") as file:
                transactions = int.from_bytes(file.read(_CHANGE_COUNTER.stop)[_CHANGE_COUNTER], "big")
        except OSError as error:
            raise UsageError(f"Cannot open the snapshot {self.location.path}: {error.strerror}.") from None
        return transactions > 1 or bool(self._database.optional_meta("edited"))

    @property
    def is_by_state(self) -> bool:
        """Whether the snapshot holds some keys in only some of their states, as its list of keys named the states."""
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
        """A view of the snapshot's tables that would flag the rows written after `timestamp`.

        It is the snapshot itself, with no row flagged, since no pipeline writes to a snapshot.
        """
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
