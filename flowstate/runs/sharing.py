"""Choosing where a pipeline's runs are stored, locally or shared on its cluster, and moving them to the cluster."""

from __future__ import annotations

import shlex

from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.runs.home import Home
from flowstate.runs.local_home import LocalHome
from flowstate.runs.shared_home import SharedHome, folder_of
from flowstate.storage.store import Location, Store

_VERSION, _VERSION_ATTRIBUTE = 1, "flowstate_format_version"


def home_of(store: Store, local: LocalHome) -> Home:
    """Find where a pipeline's runs are stored: in its Cypress folder if it has one, or else in the `local` folder.

    A folder that cannot be seen is an error, and is not taken for absent.
    """
    if store.cypress is None or not store.cypress.exists(folder_of(store.location)):
        return local
    found = store.cypress.get(f"{folder_of(store.location)}/@", attributes=[_VERSION_ATTRIBUTE]) or {}
    if found.get(_VERSION_ATTRIBUTE) != _VERSION:
        advice = "is from a newer flowstate. Upgrade." if found else "is not flowstate's. Rename that node."
        raise RefusedError(f"{folder_of(store.location)}, where a pipeline's shared runs are kept, {advice}")
    return SharedHome(store.cypress, store.location, local)


def share(store: Store, local: LocalHome, dry_run: bool) -> int:
    """Create the Cypress folder that stores a pipeline's runs for everyone, and move its local runs there.

    Returns how many were moved.
    """
    if store.cypress is None:
        raise UsageError(f"{store.location} is a snapshot. Only a pipeline on a cluster can be shared.")
    if dry_run:
        return 0
    store.cypress.create_folder(folder_of(store.location), {_VERSION_ATTRIBUTE: _VERSION})
    home = home_of(store, local)
    headers = [
        run.header for run in local.history().runs.values() if run.header.location.path == store.location.path
    ]
    own = [header for header in headers if header.location == store.location]
    for _, header in sorted({header.root: header for header in own}.items()):
        home.lease(header).release()  # Taking the lease moves a chain in.
    for other in sorted({str(header.location) for header in headers if header.location != store.location}):
        warn(
            f"This home also has runs of {other}, which may be another cluster. If it is this one, share it through "
            "that address too: until then no other machine knows of them."
        )
    return sum(not local.holds(header.id) for header in own)


def share_command(pipeline: Location) -> str:
    return spelled("pipeline.share()", f"flowstate share {shlex.quote(str(pipeline))}")
