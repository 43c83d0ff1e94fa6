"""`snapshot`: copy a pipeline's spec and rows, as stored, into one file."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flowstate.flow import tables
from flowstate.reporting import spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan, by_state
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.storage import paging
from flowstate.storage.database import check_absent
from flowstate.storage.snapshot import Manifest, SnapshotWriter
from flowstate.storage.store import MissingError, Span


@dataclass(frozen=True)
class SnapshotSummary:
    """A snapshot that was taken: how many states it covers, how many of their rows it holds, and its size."""

    states: int
    rows: int
    bytes: int


def take_snapshot(catalog: Catalog, path: Path, states: Sequence[str], criteria: Criteria) -> SnapshotSummary:
    check_absent(path)
    store, scope = catalog.store, names.scope(catalog, states, system=True)
    at_start = store.run_state()
    scan, labels, count = Scan(catalog, scope, criteria, stamped=True), set(scope.labels), 0
    with contextlib.closing(SnapshotWriter(path)) as writer:
        for table in (tables.states(catalog.spec.path), tables.partition_states(catalog.spec.path)):
            writer.add(store.actual_table(table))
        for state in names.labelled(catalog, scope):
            writer.add(catalog.usable(state).table)
        for page in scan.all_rows():
            for state, rows in by_state(page).items():
                writer.add(state.table, [row for _, _, row in rows if row])
                labels.add(state.label)
            count += len(page)
        scan.finish("No snapshot was made.")
        if scope.whole:
            _copy_timers(catalog, writer)
        run_state = store.run_state() if at_start.at_rest else at_start
        manifest = Manifest(
            store.origin, run_state, replace(scope, labels=frozenset(labels)), store.has_paged_timers()
        )
        writer.finish(manifest, catalog.spec.node, catalog.dynamic_spec)
    if not run_state.at_rest:
        option = spelled('allow="inconsistent-snapshot"', "--allow inconsistent-snapshot")
        warn(
            f"The pipeline was {run_state.effective}, so the snapshot's rows are from different moments. "
            f"Restoring it needs {option}."
        )
    if manifest.has_paged_timers:
        warn("Timers in timer_pages are not copied: flowstate cannot read that table.")
    return SnapshotSummary(len(labels), count, path.stat().st_size)


def _copy_timers(catalog: Catalog, writer: SnapshotWriter) -> None:
    try:
        table = catalog.store.actual_table(tables.timers(catalog.spec.path))
    except MissingError:
        return
    writer.add(table)
    count = 0
    for rows in paging.scan(catalog.store, table, Span()):
        writer.add(table, rows)
        catalog.report("Reading timers", count := count + len(rows))
