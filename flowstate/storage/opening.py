"""Opening a live pipeline or a snapshot, from the address that a user gives or the location that a write recorded."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from flowstate.errors import RefusedError, UsageError
from flowstate.flow import text
from flowstate.reporting import spelled
from flowstate.storage.store import SNAPSHOT_ATTRIBUTE, Location, Store

if TYPE_CHECKING:
    from flowstate.storage.snapshot import SnapshotStore

_ON_A_CLUSTER = re.compile(r"(?:((?:https?://)?[^/]+):)?(//.*?)/*", re.DOTALL)


def split_address(address: str) -> tuple[str | None, str] | None:
    """Split `cluster://path` or `//path` into its cluster, or None, and its path. None for a local file's path."""
    if text.UNSAFE_CHARACTER.search(address):
        raise UsageError(f"The path {address} holds a control character, or is not UTF-8.")
    match = _ON_A_CLUSTER.fullmatch(address)
    return (match[1], match[2]) if match else None


def open_store(address: str, proxy: str | None = None, config: Any = None) -> Store:
    """Open the tables of the pipeline or snapshot at an address: `//path`, `cluster://path` or a local file.

    `config` is a yt client's config. A cluster in the address wins over `proxy`.
    """
    if on_a_cluster := split_address(address):
        cluster, path = on_a_cluster
        return _open_cluster(path, cluster or proxy, config)
    if not Path(address).exists():
        raise UsageError(
            f"There is no snapshot file {address}. A pipeline on a cluster is //path or cluster://path."
        )
    return _open_snapshot(address)


def reopen_store(location: Location, config: Any = None) -> Store:
    """Open the pipeline or snapshot at a location that was recorded earlier. Refuses a snapshot that was replaced."""
    if not location.snapshot_id:
        return _open_cluster(location.path, location.cluster, config)
    is_on_cluster = bool(location.cluster)
    store = (
        _open_cluster(location.path, location.cluster, config)
        if is_on_cluster
        else _open_snapshot(location.path)
    )
    if store.location.snapshot_id != location.snapshot_id:
        store.close()
        raise RefusedError(
            f"{location.path} is not the snapshot that this run was made for: it has been replaced. "
            f"To make the same changes in it, use {spelled('plan_for', 'apply --to')}."
        )
    return store


def reopen_beside(store: Store, location: Location) -> Store:
    """Open a second pipeline or snapshot, at `location`, with the client config of a `store` that is already open.

    If both are on one cluster, it is reached by the same address as `store`, which in a job may differ from the
    recorded one.
    """
    if store.cypress is None:
        return reopen_store(location)
    connection = store.cypress.connection
    cluster = connection.url if location.cluster == store.location.cluster else location.cluster
    other = reopen_store(replace(location, cluster=cluster), connection.config)
    other.location = location
    return other


def is_beside(store: Store, location: Location) -> bool:
    """Whether a location is on the same cluster as an open store, going by the addresses that name their clusters."""
    return bool(location.cluster) and location.cluster == store.location.cluster


def as_snapshot(store: Store) -> SnapshotStore | None:
    """An open store of a pipeline's tables, cast to SnapshotStore if it is a snapshot. None for a live pipeline."""
    return cast("SnapshotStore", store) if store.location.snapshot_id else None


def _open_cluster(path: str, proxy: str | None, config: Any) -> Store:
    """Open whichever is at a Cypress path: a live pipeline, or a snapshot that is kept on the cluster."""
    # The yt client takes 0.3 s to import, which work on a snapshot file need not pay.
    from flowstate.storage.cluster import ClusterStore, NotAPipelineError
    from flowstate.storage.connection import Connection

    store = ClusterStore(Connection(proxy, config), path)
    try:
        store.check_format()
    except NotAPipelineError:
        from flowstate.storage.cluster_snapshot import ClusterSnapshot

        if described := store.cypress.get(f"{path}/@{SNAPSHOT_ATTRIBUTE}"):
            return ClusterSnapshot(store.cypress, path, described)
        raise
    return store


def _open_snapshot(path: str) -> Store:
    from flowstate.storage.snapshot import SnapshotStore

    return SnapshotStore(Path(path))
