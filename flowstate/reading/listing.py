"""`states`: what a pipeline's spec declares, and what the pipeline is doing."""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.storage.store import Store


@dataclass(frozen=True)
class StateInfo:
    """A declared state, with the names of its `key` columns.

    `cluster` is set if its table is on another one. `covered` is false if a snapshot left it out.
    """

    state: str
    kind: str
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


def describe(store: Store) -> str:
    run_state = store.run_state()
    if store.scope is not None:
        return f"A snapshot of {store.origin}, which was {run_state.effective}"
    saved = ", as last saved: no controller answers" if run_state.saved else ""
    return f"{store.location} is {run_state.effective}{saved}"
