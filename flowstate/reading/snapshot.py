"""`snapshot`: copy a pipeline's spec and rows, as stored, to a destination."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from flowstate.errors import StoreError
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.reading.copying import Copied, Timestamps
from flowstate.reporting import gathering_warnings, spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.storage.opening import as_snapshot
from flowstate.storage.snapshot_head import Head, Manifest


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


class Destination(Protocol):
    """Where a snapshot goes: a file, or a node on a cluster. Nothing is seen there until it is published."""

    name: str

    def copy(self, snapshot: NewSnapshot) -> Copied: ...

    def catch_up(self, snapshot: NewSnapshot, since: Timestamps) -> Copied: ...

    def publish(self, head: Head) -> int:
        """Finish the snapshot with its `head` of specs and manifest, and make it visible. Returns its size in bytes."""

    def withdraw(self) -> None:
        """Remove the snapshot again, if it was published and can be removed."""

    @property
    def outcome(self) -> str:
        """A sentence for after a failure, on whether there is a snapshot. A lost reply may leave that in doubt."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class NewSnapshot:
    """A request for a snapshot: which keys (`criteria`) of which states to copy.

    `scope` is the names in `states`, resolved.
    """

    catalog: Catalog
    states: Sequence[str]
    scope: Scope
    criteria: Criteria

    @classmethod
    def of(cls, catalog: Catalog, states: Sequence[str], criteria: Criteria) -> NewSnapshot:
        """Make a request for a snapshot of the named `states`, checking the names and the criteria.

        It reads no value.
        """
        scope = names.with_held_timers(catalog, names.scope(catalog, states, system=True))
        snapshot = cls(catalog, states, scope, criteria)
        snapshot.scan.check_looks_only_at_keys("A snapshot")
        return snapshot

    @cached_property
    def scan(self) -> Scan:
        return Scan(self.catalog, self.scope, self.criteria, stamped=True)

    def afresh(self) -> NewSnapshot:
        """This request for a snapshot, made again so that it covers the tables and computations that exist now."""
        return NewSnapshot.of(replace(self.catalog), self.states, self.criteria)

    def take(self, destination: Destination) -> SnapshotSummary:
        """Copy the rows to `destination` and publish the snapshot, whether or not the pipeline is running."""
        store = self.catalog.store
        at_start = store.run_state()
        copied = destination.copy(self)
        run_state = (copied.unrest or store.run_state()) if at_start.at_rest else at_start
        try:
            size = destination.publish(self.head(copied, run_state))
        except StoreError as error:
            raise error.wrapped(after=f"\n{destination.outcome}") from None
        if not run_state.at_rest:
            option = spelled('allow="inconsistent-snapshot"', "--allow inconsistent-snapshot")
            advice = f" For a consistent one, add {spelled('restart=True', '--restart')}."
            warn(
                f"The pipeline was {run_state.effective}, so the snapshot's rows are from different moments. "
                f"Restoring it needs {option}.{'' if as_snapshot(store) else advice}"
            )
        return replace(self.summary(copied), bytes=size)

    def head(self, copied: Copied, run_state: RunState) -> Head:
        """What a snapshot holds besides the rows that were `copied`: the specs, the run state, and what it covers."""
        catalog, store = self.catalog, self.catalog.store
        with gathering_warnings([]):  # Whoever copied the rows has given them.
            keys = self.scan.named_keys
        original = as_snapshot(store)
        manifest = Manifest(
            store.origin,
            run_state,
            replace(self.scope, labels=self.scope.labels | copied.labels),
            has_paged_timers=bool(catalog.paged_timers),
            is_partial=self.summary().partial,
            is_sample=self.criteria.sample is not None or store.is_sample,
        )
        return Head(
            replace(manifest, taken_at=original.manifest.taken_at) if original else manifest,
            catalog.spec.node,
            catalog.rows.dynamic_spec,
            catalog.paged_timers,
            is_edited=bool(original and original.is_edited),
            is_by_state=bool((original and original.is_by_state) or (keys and keys.names_states)),
        )

    def summary(self, copied: Copied | None = None) -> SnapshotSummary:
        """The counts of states and rows to report for a snapshot, given what was `copied`, if anything.

        Its size is left 0.
        """
        copied, is_partial = copied or Copied(), self.criteria.is_narrow or self.catalog.store.is_partial
        return SnapshotSummary(
            len(self.scope.labels | copied.labels), copied.rows, 0, is_partial, copied.caught_up
        )
