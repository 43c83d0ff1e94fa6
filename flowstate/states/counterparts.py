"""Matching a state of a saved run, or of another pipeline, with this pipeline's, and refusing if the two differ."""

from __future__ import annotations

from dataclasses import replace

from flowstate.errors import RefusedError
from flowstate.flow import tables
from flowstate.flow.spec import split_label
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.states.internal import BareState
from flowstate.states.state import StateSpec


def counterpart(source: StateSpec, catalog: Catalog) -> StateSpec:
    """Find this pipeline's state that corresponds to `source`, a state of another pipeline or of a saved run.

    It is refused if its kind or its key columns differ.
    """
    if source.joins:  # A migration read it through a state joiner.
        return catalog.covered(catalog.stored(*split_label(source.joins)))
    where = catalog.store.location
    declared = [state for state in catalog.declared if state.label == source.label and not state.joins]
    alike = [state for state in declared if state.kind == source.kind]
    if source.computation and source.computation not in catalog.spec.computations and source.key.columns:
        raise RefusedError(f"{where} has no computation {source.computation}. Name only the other states.")
    if source.is_timers:
        return _keyed_alike(source, catalog.timers(source.computation), catalog)
    state = next(iter(alike + declared), None) or stored_counterpart(source, catalog)
    if state.kind != source.kind:
        there = state.kind if declared or not state.is_leftover else "not declared"
        raise RefusedError(
            f"{source.label} was {source.kind}, and in {where} it is {there}. Name only the other states."
        )
    return _keyed_alike(source, catalog.covered(state), catalog)


def in_the_same_place(source: StateSpec, catalog: Catalog) -> StateSpec:
    """Point a state that a run has recorded at this pipeline's tables, even if the live spec does not have the state.

    An external state keeps its own table.
    """
    if source.is_timers:
        return replace(source, table=catalog.store.actual_table(tables.timers(catalog.spec.path)))
    if source.owns_table:
        catalog.store.expect_table(source.table)
        return replace(source, table=catalog.store.actual_table(source.table))
    return replace(source, table=stored_counterpart(source, catalog).table)


def _keyed_alike(source: StateSpec, state: StateSpec, catalog: Catalog) -> StateSpec:
    if state.key != source.key:
        raise RefusedError(
            f"{source.label} had the key {source.key}, and in {catalog.store.location} its key is {state.key}. "
            "Move the values with a migration."
        )
    return state


def stored_counterpart(source: StateSpec, catalog: Catalog) -> StateSpec:
    """This pipeline's state in Flow's own tables that is named as `source` is, even if its kind or key differs."""
    return catalog.stored(*(source.row_names if isinstance(source, BareState) else split_label(source.label)))


def check_still_declared(source: StateSpec, target: StateSpec, catalog: Catalog) -> None:
    """Refuse to write a `source` state's values to a `target` that the spec no longer has: Flow would not read them."""
    if source.declared and target.is_leftover and not catalog.undeclared:
        raise RefusedError(
            f"{catalog.store.location} does not declare {target.label}, so Flow would not read it.\n"
            f"Leave that state out, or add {spelled('undeclared=True', '--undeclared')}."
        )
