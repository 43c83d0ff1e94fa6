"""The one place that decides which kind a state is: from the spec, or from a run's record of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flowstate.flow import tables
from flowstate.flow.columns import parse_columns
from flowstate.flow.keys import KeySchema, PartitionKey
from flowstate.flow.spec import Computation, PipelineSpec, is_system_name, split_label
from flowstate.flow.tables import Table
from flowstate.flow.text import printable_name
from flowstate.flow.yson import Value
from flowstate.states.external import ExternalState
from flowstate.states.internal import BareState, CompanionState, PartitionState
from flowstate.states.state import StateSpec
from flowstate.states.timer_state import NAME, TimerState


def stored(spec: PipelineSpec, computation: Value, name: Value) -> BareState:
    """Describe the state that a row of Flow's own tables belongs to, by its computation and name, even if undeclared.

    A row with no computation is of a partition state.
    """
    row_names = computation, name
    computation, name = map(printable_name, row_names)
    if not computation:
        table = tables.partition_states(spec.path)
        return PartitionState("", name, "partition", PartitionKey(), table, False, row_names=row_names)
    owner = spec.computations.get(computation, Computation())
    return (CompanionState if owner.is_companion and not is_system_name(name) else BareState)(
        computation,
        name,
        "internal" if owner.is_companion else "native",
        owner.key,
        tables.states(spec.path),
        declared=name in owner.internal_states,
        row_names=row_names,
        is_orphan=computation not in spec.computations,
    )


def timers(spec: PipelineSpec, computation: str, table: Table) -> TimerState:
    """Describe a computation's timers as a state, so that they can be read and written.

    `table` is the real timers table.
    """
    key = spec.computations.get(computation, Computation()).key
    return TimerState(computation, NAME, "timers", key, table)


def declared(spec: PipelineSpec) -> Iterator[StateSpec]:
    """The states that a spec names. The external ones lack their tables' columns."""
    for computation, body in spec.computations.items():
        for name in body.internal_states:
            yield stored(spec, computation, name)
        for name, found in body.managed_tables.items():
            yield ExternalState(
                computation, name, "external", found.key, found.table, True, found.custom_class
            )
        for name, found in body.joined_tables.items():
            yield ExternalState(computation, name, "joined", found.key, found.table, True, found.custom_class)
        for name, joined in body.state_joiners.items():
            source = stored(spec, *joined)
            yield replace(
                source, computation=computation, name=name, kind="joined", declared=True, joins=source.label
            )


def parse(node: Value) -> StateSpec:
    """Rebuild a state from the map that `StateSpec.describe` made of it for a run file."""
    layout, row_names = node.pop("layout"), (node["computation"], node["name"])
    node |= {"key": KeySchema(parse_columns(node["key"])), "table": Table.parse(node["table"])}
    if layout in (ExternalState.layout, TimerState.layout):
        return (TimerState if layout == TimerState.layout else ExternalState)(**node)
    node["computation"], node["name"] = map(printable_name, row_names)
    node["row_names"] = split_label(node["joins"]) if node["joins"] else row_names
    if node["kind"] == "partition":
        return PartitionState(**node | {"key": PartitionKey()})
    return (CompanionState if layout == CompanionState.layout else BareState)(**node)
