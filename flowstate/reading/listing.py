"""`states`: what a pipeline's spec declares, and what the pipeline is doing."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Kind
from flowstate.storage.opening import as_snapshot
from flowstate.storage.store import Store
from flowstate.values import times


@dataclass(frozen=True)
class StateInfo:
    """A declared state, with the names of its `key` columns.

    `cluster` is set if its table is on another one. `covered` is false if a snapshot left it out.
    """

    state: str
    kind: Kind
    key: list[str]
    table: str | None
    cluster: str | None
    covered: bool


def states(catalog: Catalog) -> list[StateInfo]:
    return [
        StateInfo(
            state.label,
            state.kind,
            list(state.key.names),
            state.table.path or None,
            state.table.cluster or None,
            catalog.is_covered(state),
        )
        for state in names.listed(catalog)
    ]


def taken_at(store: Store) -> datetime | None:
    snapshot = as_snapshot(store)
    return times.from_seconds(snapshot.manifest.taken_at) if snapshot else None


def is_edited(store: Store) -> bool:
    snapshot = as_snapshot(store)
    return snapshot is not None and snapshot.is_edited


def describe(store: Store) -> str:
    run_state = store.run_state()
    if store.scope is not None:
        return f"A snapshot of {store.origin}, which was {run_state.effective}"
    saved = ", as last saved: no controller answers" if run_state.saved else ""
    return f"{store.location} is {run_state.effective}{saved}"
