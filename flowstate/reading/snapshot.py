"""`snapshot`: copy a pipeline's spec and rows, as stored, into one file."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flowstate.errors import UsageError
from flowstate.flow.run_state import RunState
from flowstate.reading.copying import Copied, copy_rows
from flowstate.reporting import spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.storage.database import check_absent
from flowstate.storage.opening import as_snapshot, split_address
from flowstate.storage.snapshot import Manifest, SnapshotWriter


@dataclass(frozen=True)
class SnapshotSummary:
    """A snapshot that was taken: how many states it covers, how many of their rows it holds, and its size.

    One that is `partial` holds only selected keys, so restoring it deletes nothing. One that stopped the pipeline
    `caught_up` with some keys, by copying or dropping their rows, and had it down for `stopped_seconds`.
    """

    states: int
    rows: int
    bytes: int
    partial: bool
    caught_up: int = 0
    stopped_seconds: float = 0.0


class NewSnapshot:
    """A snapshot that is yet to be taken: its `path`, and the `scan` of its rows. Making one reads no value."""

    def __init__(self, catalog: Catalog, target: str, states: Sequence[str], criteria: Criteria) -> None:
        self.catalog, self.path, self._states = catalog, _new_file(target), states
        self._scope = names.with_held_timers(catalog, names.scope(catalog, states, system=True))
        self.scan = Scan(catalog, self._scope, criteria, stamped=True)
        self.scan.check_looks_only_at_keys("A snapshot")

    def afresh(self) -> NewSnapshot:
        """The same, with the tables and the computations that there are now."""
        return NewSnapshot(replace(self.catalog), str(self.path), self._states, self.scan.criteria)

    def take(self) -> SnapshotSummary:
        """Copy the rows, whatever the pipeline is doing."""
        store = self.catalog.store
        at_start = store.run_state()
        with contextlib.closing(SnapshotWriter(self.path)) as file:
            copied = copy_rows(self.scan, file)
            run_state = store.run_state() if at_start.at_rest else at_start
            summary = self.describe(file, copied, run_state)
            file.publish()
        if not run_state.at_rest:
            option = spelled('allow="inconsistent-snapshot"', "--allow inconsistent-snapshot")
            advice = f" For a consistent one, add {spelled('restart=True', '--restart')}."
            warn(
                f"The pipeline was {run_state.effective}, so the snapshot's rows are from different moments. "
                f"Restoring it needs {option}.{'' if as_snapshot(store) else advice}"
            )
        return replace(summary, bytes=self.path.stat().st_size)

    def describe(self, file: SnapshotWriter, copied: Copied, run_state: RunState) -> SnapshotSummary:
        """Give a file that has its rows all else that it needs from the store. The summary lacks its size."""
        catalog, store, keys = self.catalog, self.catalog.store, self.scan.named_keys
        summary, original = self.summary(copied), as_snapshot(store)
        manifest = Manifest(
            store.origin,
            run_state,
            replace(self._scope, labels=self._scope.labels | copied.labels),
            has_paged_timers=bool(catalog.paged_timers),
            is_partial=summary.partial,
            is_sample=self.scan.criteria.sample is not None or store.is_sample,
        )
        if original:
            manifest = replace(manifest, taken_at=original.manifest.taken_at)
        if original and original.is_edited:
            file.note_edited()
        if (original and original.is_by_state) or (keys and keys.names_states):
            file.note_by_state()
        file.note_paged_timers(catalog.paged_timers)
        file.describe(manifest, catalog.spec.node, catalog.rows.dynamic_spec)
        return summary

    def summary(self, copied: Copied | None = None) -> SnapshotSummary:
        """That of what was `copied`, or of no rows. It lacks the file's size."""
        copied, is_partial = copied or Copied(), self.scan.criteria.is_narrow or self.catalog.store.is_partial
        states = len(self._scope.labels | copied.labels)
        return SnapshotSummary(states, copied.rows, 0, is_partial, copied.caught_up)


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
