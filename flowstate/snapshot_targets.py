"""Taking a snapshot as the user asks: to a file or to a cluster, and with or without stopping the pipeline."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from datetime import timedelta

from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.errors import UsageError
from flowstate.reading.snapshot import Destination, NewSnapshot, SnapshotSummary
from flowstate.reading.snapshot_to_file import ToFile
from flowstate.reporting import spelled
from flowstate.runners import Runners
from flowstate.selecting.criteria import Criteria
from flowstate.settings import Duration, FilePath, Settings
from flowstate.states.catalog import Catalog
from flowstate.storage.opening import split_address
from flowstate.storage.store import Store
from flowstate.values import times


def take_snapshot(
    catalog: Catalog,
    states: Sequence[str],
    criteria: Criteria,
    target: FilePath,
    expires: Duration | None,
    window: WriteOptions,
    dry_run: bool,
    settings: Settings,
    runners: Runners,
) -> SnapshotSummary:
    """Copy the selected rows to a new snapshot at `target`, stopping the pipeline if `window` asks for that."""
    if runners.are_asked_for:
        criteria.check_can_be_cut()
    with _destination_at(os.fspath(target), expires, catalog.store, settings, runners) as destination:
        snapshot = NewSnapshot.of(catalog, states, criteria)
        take = snapshot.take
        if window.stops and catalog.store.cypress:
            from flowstate.applying.windowed_snapshot import WindowedSnapshot

            take = WindowedSnapshot(snapshot, window).take
        return snapshot.summary() if dry_run else take(destination)


def _destination_at(
    target: str, expires: Duration | None, source: Store, settings: Settings, runners: Runners
) -> contextlib.closing[Destination]:
    """The writer of a snapshot of `source`: to a file, or to a cluster if `target` is a `//path`."""
    life = None if expires is None else timedelta(seconds=times.parse_duration(expires))
    if (on_a_cluster := split_address(target)) is None:
        if runners.are_asked_for:
            raise UsageError(
                f"A snapshot in parts goes only to a //path, and {target} is a file. Name a //path, "
                f"or leave out {spelled('jobs= and operation=', '--jobs and --operation')}."
            )
        if life:
            raise UsageError(
                f"Only a snapshot at a //path can expire, and {target} is a file. "
                f"Leave out {spelled('expires=', '--expires')}."
            )
        return contextlib.closing(ToFile(target))

    # The client takes 0.3 s to import, which work on files never pays.
    from flowstate.reading.snapshot_to_cluster import ToCluster
    from flowstate.storage.connection import Connection

    _, path = on_a_cluster
    if settings.read_only:
        raise gate.read_only_error(f"{path} is on a cluster. A snapshot to a file still works.")
    connection = Connection(settings.cluster_of(target, source), settings.client_config)
    return contextlib.closing(ToCluster(connection, path, life, runners))
