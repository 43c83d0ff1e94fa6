"""`snapshot`: copy a pipeline's spec and rows, as stored, into one file."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flowstate.errors import UsageError
from flowstate.flow import tables
from flowstate.reporting import spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.storage.database import check_absent
from flowstate.storage.opening import as_snapshot, split_address
from flowstate.storage.snapshot import Manifest, SnapshotWriter


@dataclass(frozen=True)
class SnapshotSummary:
    """A snapshot that was taken: how many states it covers, how many of their rows it holds, and its size.

    One that is `partial` holds only selected keys, so restoring it deletes nothing.
    """

    states: int
    rows: int
    bytes: int
    partial: bool


def take_snapshot(
    catalog: Catalog, target: str, states: Sequence[str], criteria: Criteria
) -> SnapshotSummary:
    path, original = _new_file(target), as_snapshot(catalog.store)
    store, scope = catalog.store, names.with_held_timers(catalog, names.scope(catalog, states, system=True))
    scan, labels, count = Scan(catalog, scope, criteria, stamped=True), set(scope.labels), 0
    scan.check_looks_only_at_keys("A snapshot")
    at_start = store.run_state()
    with contextlib.closing(SnapshotWriter(path)) as writer:
        for table in (tables.states(catalog.spec.path), tables.partition_states(catalog.spec.path)):
            writer.add(store.actual_table(table))
        for state in (
            *map(catalog.usable, names.labelled(catalog, scope)),
            *map(catalog.timers, scope.timers),
        ):
            writer.add(state.table)
        for page in scan.all_rows():
            for state, rows in by_state(page).items():
                writer.add(state.table, [row for _, _, row in rows if row])
                if not state.is_timers:
                    labels.add(state.label)
                    count += len(rows)
        scan.finish("No snapshot was made.")
        run_state = store.run_state() if at_start.at_rest else at_start
        manifest = Manifest(
            store.origin,
            run_state,
            replace(scope, labels=frozenset(labels)),
            has_paged_timers=bool(catalog.paged_timers),
            is_partial=criteria.is_narrow or store.is_partial,
            is_sample=criteria.sample is not None or store.is_sample,
        )
        if original:
            manifest = replace(manifest, taken_at=original.manifest.taken_at)
        if original and original.is_edited:
            writer.note_edited()
        if (original and original.is_by_state) or (scan.named_keys and scan.named_keys.names_states):
            writer.note_by_state()
        writer.note_paged_timers(catalog.paged_timers)
        writer.finish(manifest, catalog.spec.node, catalog.rows.dynamic_spec)
    if not run_state.at_rest:
        option = spelled('allow="inconsistent-snapshot"', "--allow inconsistent-snapshot")
        warn(
            f"The pipeline was {run_state.effective}, so the snapshot's rows are from different moments. "
            f"Restoring it needs {option}."
        )
    return SnapshotSummary(len(labels), count, path.stat().st_size, manifest.is_partial)


def _new_file(target: str) -> Path:
    advice = "Name a local file, such as before.flowstate."
    if target == "-":
        raise UsageError(f"A snapshot is a database file, and cannot go to stdout. {advice}")
    if split_address(target):
        raise UsageError(
            f"{target} is a path on a cluster, and a snapshot is a file on this machine. {advice}"
        )
    check_absent(path := Path(target))
    return path
