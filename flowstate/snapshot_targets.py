"""From what a user says of where a snapshot goes, to its destination."""

from __future__ import annotations

import contextlib
from datetime import timedelta

from flowstate.applying import gate
from flowstate.errors import UsageError
from flowstate.reading.snapshot import Destination
from flowstate.reading.snapshot_to_file import ToFile
from flowstate.reporting import spelled
from flowstate.runners import Runners
from flowstate.settings import Settings
from flowstate.storage.opening import split_address
from flowstate.storage.store import Store
from flowstate.values import times


def destination_at(
    target: str, expires: object, source: Store, settings: Settings, runners: Runners
) -> contextlib.closing[Destination]:
    """A bare `//path` is on the settings' proxy, or else beside the `source`."""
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

    cluster, path = on_a_cluster
    if settings.read_only:
        raise gate.read_only_error(f"{path} is on a cluster. A snapshot to a file still works.")
    connection = Connection(
        cluster or settings.proxy or source.location.cluster or None, settings.client_config
    )
    return contextlib.closing(ToCluster(connection, path, life, runners))
