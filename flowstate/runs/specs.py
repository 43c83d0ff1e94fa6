"""What a run records of the pipeline specs that it was made for, so that it applies before or after a release."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from flowstate.errors import RefusedError
from flowstate.flow.columns import parse_columns
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.spec import ExternalTable, PipelineSpec
from flowstate.flow.yson import Value
from flowstate.states import kinds
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec

# How one spec defines some states, keyed by `_name`. The value is None if the spec lacks the state's computation.
Outline = dict[str, Value]


def outline(spec: PipelineSpec, states: Iterable[StateSpec]) -> Outline:
    """Summarize how a pipeline's spec defines some states, to compare with the live spec when a run is applied."""
    return {_name(state): _describe(spec, state) for state in states if state.computation}


def _name(state: StateSpec) -> str:
    """A unique name for a state in a spec. Its label is not enough: an internal and an external one may share it."""
    return f"table {state.label}" if state.owns_table else state.label


def _describe(spec: PipelineSpec, state: StateSpec) -> Value:
    if (computation := spec.computations.get(state.computation)) is None:
        return None
    key = [column.describe() for column in computation.key.columns]
    if state.is_timers:
        return {"key": key, "streams": sorted(computation.timer_streams)}
    if state.owns_table:
        managed: ExternalTable | None = computation.managed_tables.get(state.name)
        return {"key": key, "table": managed and managed.table.path}
    stored = kinds.stored(spec, state.computation, state.name)
    return {"key": key, "kind": stored.kind, "declared": stored.declared}


def check_agrees(outlines: Sequence[Outline], written: Sequence[StateSpec], live: Catalog) -> None:
    """Refuse to write if the live spec defines the `written` states unlike every spec that the run was made for."""
    now = outline(live.spec, written)
    differing = [[name for name in now if not _agrees(now[name], then.get(name))] for then in outlines]
    if all(differing):
        labels = ", ".join(name.removeprefix("table ") for name in min(differing, key=len))
        raise RefusedError(
            f"The spec of {live.store.location} is none of those that this run was made for: it differs in "
            f"{labels}.\nPlan the change again, with the spec that is or will be released."
        )


def _agrees(now: Value, then: Value) -> bool:
    if not (now and then):
        return bool(now) == bool(then)
    return (
        _key(now) == _key(then)
        and set(now.get("streams", ())) >= set(then.get("streams", ()))
        and all(now.get(field) == then.get(field) for field in ("table", "kind", "declared"))
    )


def _key(description: Value) -> KeySchema:
    return KeySchema(parse_columns(description["key"]))


def variants(outlines: Sequence[Outline], state: StateSpec) -> list[StateSpec]:
    """A state, and a copy of it for each other key schema that a run's specs give it.

    A run that changes a state's key in place has rows of both schemas.
    """
    keys = (_key(found) for then in outlines if (found := then.get(_name(state))))
    return [state, *(replace(state, key=key) for key in keys if key != state.key)]


def fitting(states: Sequence[StateSpec], key: StoredKey) -> StateSpec:
    """Choose the key schema to display a stored `key` by: of a state's variants, the first that fits, or the first."""
    if len(states) == 1:
        return states[0]
    return next((state for state in states if state.key.fits(state.owner(key))), states[0])
