"""Exporting a state in parallel: each worker writes one key range as a table, and those are joined into the target.

The workers' tables lie beside the target. Only the table in the first answer for each range is joined, so a job that
runs twice or wakes late adds no row.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from flowstate.errors import DecodeError, UsageError
from flowstate.reading import in_parts
from flowstate.reading.export.fields import Field
from flowstate.reading.export.rows import NOTHING_EXPORTED, TypedRows
from flowstate.reading.export.static_table import schema_of, write_table
from flowstate.reading.in_parts import HeldRows
from flowstate.reporting import Tally, added_up, spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_range import KeyRange
from flowstate.selecting.scan import Scan, Seen
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.connection import Connection
from flowstate.storage.static_table import TIMEOUT_SECONDS, StaticTable
from flowstate.workers.task import Job, Runner, Task
from flowstate.workers.workspace import Workspace


@dataclass(frozen=True)
class Exported:
    """A worker's result of exporting one key range: the path of the `table` that it wrote, and how many `rows`.

    There is no table if the range is empty, or if any row could not be read (`unread`) or fit the columns (`misfits`).
    """

    table: str | None
    rows: int
    seen: Seen
    unread: HeldRows
    misfits: HeldRows
    unknown_fields: str
    remarks: Sequence[str | Tally]


@dataclass(frozen=True)
class ExportRange(Task[Exported]):
    """A worker's task in a parallel export: write one key range of a state as a new table in `folder` on `cluster`.

    `lease` is the transaction whose end aborts the write, if it is still going on.
    """

    activity = "Exporting"

    catalog: Catalog
    state: StateSpec
    criteria: Criteria
    first: KeyRange
    cluster: str
    folder: str
    lease: str

    def run(self, job: Job) -> Exported:
        criteria = in_parts.in_part(self.criteria, self.first, job.number)
        rows, scan = (
            TypedRows(self.catalog, self.state),
            Scan(self.catalog, self.state, criteria, stamped=True),
        )
        scan.bad_rows = unread = HeldRows()
        rows.misfits = misfits = HeldRows()
        rows.read(scan)
        table = self._write(rows, job) if rows.count and not unread else None
        return Exported(table, rows.count, scan.seen, unread, misfits, rows.unknown_fields, rows.remarks())

    def _write(self, rows: TypedRows, job: Job) -> str | None:
        path = f"{self.folder}/{job.number}-{os.urandom(8).hex()}"
        try:
            with self._connect(job) as connection:
                write_table(rows, StaticTable(connection, path, overwrite=False, leases=[self.lease]))
        except DecodeError:
            if rows.misfits:
                return None
            raise
        return path

    def _connect(self, job: Job) -> contextlib.AbstractContextManager[Connection]:
        """Connect to the cluster that the exported table is written to, for a `with` block.

        If the pipeline is on that cluster, its connection is reused, since a job may know the cluster by another
        address than the process that launched it does.
        """
        store = self.catalog.store
        if store.cypress and store.location.cluster == self.cluster:
            return contextlib.nullcontext(store.cypress.connection)
        return contextlib.closing(Connection(self.cluster, job.client_config))


def agreed_fields(catalog: Catalog, state: StateSpec) -> list[Field]:
    """The columns of a parallel export, fixed before any row is read so that all workers write the same ones.

    Only a schema can give them beforehand, so YSON values raise UsageError.
    """
    codec = catalog.codec(state)
    if not (codec.has_schema or codec.name == "raw" or state.owns_table):
        alone = f"leave out {spelled('jobs= and operation=', '--jobs and --operation')}"
        raw = f'Add {spelled("raw=True", "--as raw")} for the one column "value", which is exact; or {alone}'
        raise UsageError(
            f"{state.label} is read as YSON, which has no schema, so parts cannot agree on columns. "
            f"{raw if state.holds_bytes else f'To export it in one process, {alone}'}."
        )
    return TypedRows(catalog, state).fields


def write_in_parts(
    scan: Scan, state: StateSpec, fields: list[Field], table: StaticTable, runner: Runner, most: int
) -> int:
    """Export a state's selected rows to a static table in parallel, in up to `most` key ranges.

    Returns the row count.
    """
    catalog, cypress = scan.catalog, table.cypress
    first = in_parts.cut(catalog.store, [scan], most)
    # Beside the target, the rows have its readers and its account.
    with contextlib.closing(Workspace(cypress, f"{table.folder}/flowstate-export-")) as workspace:
        folder = workspace.new_shelf().address
        # Its end aborts what lost jobs are still writing, whose locks would keep the folder from being removed.
        with cypress.transaction(seconds=TIMEOUT_SECONDS) as lease:
            task = ExportRange(catalog, state, scan.criteria, first, cypress.connection.url, folder, lease.id)
            parts = runner.map(task, first.count)
        _judge(scan, parts)
        total = sum(part.rows for part in parts)
        table.join(schema_of(fields), [part.table for part in parts if part.table], total)
    for remark in added_up(remark for part in parts for remark in part.remarks):
        warn(remark)
    return total


def _judge(scan: Scan, parts: list[Exported]) -> None:
    """Report the warnings and errors of a parallel export's workers, just as an export in one process would."""
    if unknown_fields := next(filter(None, (part.unknown_fields for part in parts)), None):
        warn(unknown_fields)
    for part in parts:
        scan.add(part.seen)
    scan.finish()
    in_parts.report((part.unread for part in parts), NOTHING_EXPORTED)
    in_parts.report((part.misfits for part in parts), NOTHING_EXPORTED)
