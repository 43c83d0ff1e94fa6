"""Writing a snapshot to a cluster: each key range is copied into a file, and the files are gathered in one node.

Only the file in the first answer for each range is taken, so a job that runs twice or wakes late changes nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from flowstate.flow.tables import Table
from flowstate.reading import in_parts
from flowstate.reading.copying import Copied, Timestamps, catch_up_rows, copy_rows, tables_of
from flowstate.reading.in_parts import Workers
from flowstate.reading.snapshot import NewSnapshot
from flowstate.reporting import warn
from flowstate.selecting.key_range import KeyRange
from flowstate.storage.cluster_snapshot import PartIndex, file_digest
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import Cypress
from flowstate.storage.database import Database
from flowstate.storage.parcel import Parcel
from flowstate.storage.snapshot_head import Head
from flowstate.storage.snapshot_node import SnapshotNode
from flowstate.storage.snapshot_rows import FORMAT
from flowstate.storage.snapshot_writer import SnapshotWriter
from flowstate.storage.store import Location
from flowstate.workers.task import Job, Task


@dataclass(frozen=True)
class CopiedRange:
    """A worker's result of copying one key range for a snapshot: the `file` of its rows, and their counts.

    The file is a snapshot too, and a partial one unless it is the only range.
    """

    file: Parcel
    index: PartIndex
    copied: Copied


@dataclass(frozen=True)
class CopyRange(Task[CopiedRange]):
    """A worker's task in taking a snapshot: copy the rows of one key range into a file.

    Given the `earlier` files of all the ranges, it instead brings its own up to date with the writes made `since`.
    """

    activity = "Copying"

    snapshot: NewSnapshot
    first: KeyRange
    earlier: Sequence[Parcel] = ()
    since: Timestamps | None = None

    def run(self, job: Job) -> CopiedRange:
        snapshot, store = self.snapshot, self.snapshot.catalog.store
        if self.first.count > 1:
            snapshot = replace(snapshot, criteria=in_parts.in_part(snapshot.criteria, self.first, job.number))
        earlier = self.earlier[job.number].database if self.earlier else None
        with contextlib.closing(SnapshotWriter(Path(tempfile.gettempdir()), earlier)) as writer:
            scan, at_start = snapshot.scan, store.run_state()
            copied = (
                copy_rows(scan, writer) if self.since is None else catch_up_rows(scan, writer, self.since)
            )
            run_state = store.run_state() if at_start.at_rest else at_start
            copied.unrest = None if run_state.at_rest else run_state
            extents = {
                (source.table.cluster, source.table.path, *ends)
                for source in itertools.chain(*scan.every_source)
                if (ends := writer.extent(source.table, source.span()))
            }
            writer.describe(snapshot.head(copied, run_state))
            file = writer.finish()
            index = PartIndex(file_digest(file.path), file.path.stat().st_size, sorted(extents))
            return CopiedRange(Parcel(FORMAT, opened=Database.take_over(file, FORMAT)), index, copied)


class ToCluster:
    """Writes a snapshot as a new node at `path` on a cluster, which expires after `life` if that is given.

    It takes the connection over.
    """

    def __init__(self, connection: Connection, path: str, life: timedelta | None, workers: Workers) -> None:
        with contextlib.ExitStack() as opened:
            opened.callback(connection.close)
            workers.check_reaches(place := Location(path, connection.url))
            self._runner = opened.enter_context(workers.for_reading("snapshot"))
            self._node = SnapshotNode(Cypress(connection), path, life)
            self._opened = opened.pop_all()
        self.name, self._workers = str(place), workers
        self._first = KeyRange(0, 1, ())
        self._tables: list[Table] = []
        self._parts: list[CopiedRange] = []

    def copy(self, snapshot: NewSnapshot) -> Copied:
        node = self._node
        node.rehearse()
        warn(f"Whoever can read {node.folder} can read the state in this snapshot.")
        if parent := node.expiring_parent():
            warn(f"The folder {parent} is set to expire, and will take this snapshot with it.")
        self._first = in_parts.cut(snapshot.catalog.store, [snapshot.scan], self._workers.parts)
        return self._run(CopyRange(snapshot, self._first))

    def catch_up(self, snapshot: NewSnapshot, since: Timestamps) -> Copied:
        return self._run(CopyRange(snapshot, self._first, [part.file for part in self._parts], since))

    def _run(self, task: CopyRange) -> Copied:
        self._tables = tables_of(task.snapshot.scan)
        self._parts = self._runner.map(task, self._first.count)
        return sum((part.copied for part in self._parts), Copied())

    def publish(self, head: Head) -> int:
        self._node.write(head, self._tables, [(part.file, part.index) for part in self._parts])
        return sum(part.index.size for part in self._parts)

    def withdraw(self) -> None:
        self._node.withdraw()

    @property
    def outcome(self) -> str:
        return self._node.outcome

    def close(self) -> None:
        self._opened.close()
