"""From the names that a user types to the states of a catalog, with help where a name is wrong."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.flow.spec import slashed, split_label
from flowstate.reporting import did_you_mean, spelled, warn
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec
from flowstate.storage import paging

EVERY_STATE = "*"

_ROWS_SAMPLED = 20_000


def is_several(name: str) -> bool:
    """Whether a state name that the user typed is a wildcard for several states: `computation/*`, or `*`."""
    _check_printable(name)
    return name == EVERY_STATE or split_label(name.removeprefix("/"))[1] == ANY_NAME


def one_state(states: StateSpec | Scope) -> StateSpec:
    if isinstance(states, Scope):
        raise _not_one_state("several")
    return states


def _not_one_state(given: str) -> UsageError:
    return UsageError(
        f"This takes one state, and got {given}. {spelled('states()', 'flowstate states')} lists them."
    )


def listed(catalog: Catalog) -> list[StateSpec]:
    """The states that `flowstate states` lists, by computation.

    A native computation's unnamed states are one `computation/*`.
    """
    computations = catalog.spec.computations
    natives = [catalog.stored(name, ANY_NAME) for name, body in computations.items() if not body.is_companion]
    order = list(computations)
    return sorted(catalog.declared + natives, key=lambda state: order.index(state.computation))


def resolve(catalog: Catalog, text: str, is_partition: bool = False) -> StateSpec:
    """The state that `computation/name` or a bare name stands for, ready to read."""
    _check_printable(text)
    return catalog.covered(catalog.stored("", slashed(text)) if is_partition else find(catalog, text))


def in_computation(catalog: Catalog, computation: str, name: str, external: bool | None = None) -> StateSpec:
    """Find a computation's state by name.

    `external` says whether a table is meant, as an internal state may share its name.
    """
    check_computation(catalog, computation)
    own = [
        state
        for state in catalog.declared
        if state.computation == computation and external in (None, state.owns_table)
    ]
    if found := next((state for state in own if state.name == slashed(name)), None):
        return found
    state = catalog.stored(computation, slashed(name))
    choices = did_you_mean(name.lstrip("/"), [other.name[1:] for other in own])
    if external:
        raise UsageError(f'{computation} declares no external state "{name}". {choices}')
    if state.is_leftover and not catalog.undeclared:
        raise UsageError(f'{computation} declares no state "{name}". {choices}\n{_undeclared_hint()}')
    return state


def check_computation(catalog: Catalog, name: str) -> None:
    _check_printable(name)
    if name not in catalog.spec.computations and not (catalog.undeclared and name and "/" not in name):
        choices = did_you_mean(name, list(catalog.spec.computations))
        spec = catalog.given_spec.name if catalog.given_spec else "The pipeline"
        if owners := sorted({state.computation for state in catalog.declared if state.name == slashed(name)}):
            raise UsageError(
                f'{spec} has no computation "{name}". That is a state of {" and ".join(owners)}.'
            )
        raise UsageError(f'{spec} has no computation "{name}". {choices}\n{_undeclared_hint()}')


def find(catalog: Catalog, text: str) -> StateSpec:
    """The state that `computation/name` or a bare name stands for, even if its rows or its table are not there."""
    if text == EVERY_STATE or text.endswith(ANY_NAME) or not text.strip("/"):
        raise _not_one_state(f'"{text}"')
    bare = [state for state in catalog.declared if state.name == slashed(text)]
    computation, _, name = text.removeprefix("/").partition("/")
    if name and computation in catalog.spec.computations and not (bare and text.startswith("/")):
        return in_computation(catalog, computation, name)
    if len({state.computation for state in bare}) > 1:
        raise UsageError(f'"{text}" could be {" or ".join(state.label for state in bare)}. Say which.')
    if bare:
        return bare[0]
    partition, held = catalog.stored("", slashed(text)), catalog.scope
    if (held and partition.label in held.labels) or (
        catalog.is_covered(partition) and holds_rows(catalog, partition)
    ):
        return partition
    if name and not text.startswith("/"):
        return in_computation(catalog, computation, name)
    if catalog.undeclared and text.startswith("/"):
        return partition
    labels = [state.label for state in listed(catalog)]
    close = did_you_mean(text, labels, {split_label(label)[1][1:]: label for label in labels})
    raise UsageError(
        f'No computation declares a state "{text}". {close}\n'
        f"For a C++ computation's state, write computation/name. {_stats()} lists the names that hold rows."
    )


def scope(catalog: Catalog, names: Sequence[str], system: bool = False) -> Scope:
    """The set of states that some names stand for; with no names, all that the store holds, but for joined tables."""
    if not names:
        return _whole_scope(catalog, system)
    labels, computations = set[str](), set[str]()
    for name in names:
        if name == EVERY_STATE:
            every = _every_keyed_state(catalog)
            labels, computations = labels | every.labels, computations | every.computations
            continue
        if not is_several(name):
            state = find(catalog, name)
            if not catalog.is_covered(state):
                raise catalog.not_covered(state.label)
            labels.add(state.joins or state.label)
            continue
        check_computation(catalog, computation := split_label(name.removeprefix("/"))[0])
        if catalog.scope is not None and not catalog.scope.includes_all_of(computation):
            raise catalog.not_covered(f"all of {computation}")
        computations.add(computation)
        labels.update(state.label for state in _declared_own(catalog) if state.computation == computation)
    return Scope(frozenset(labels), frozenset(computations), any_computation=EVERY_STATE in names)


def on_either(first: Catalog, second: Catalog, names: Sequence[str]) -> Scope:
    """Resolve the user's state names for a comparison of two pipelines, where a state may exist in only one of them."""
    scopes = []
    for name in names:
        try:
            scopes.append(scope(first, [name]))
        except UsageError:
            scopes.append(scope(second, [name]))
    return functools.reduce(Scope.union, scopes)


def _every_keyed_state(catalog: Catalog) -> Scope:
    """The set of states that the wildcard `*` stands for: those of every computation in the spec, but not joined ones.

    Of a snapshot it takes only those that were copied, and warns if that is not all.
    """
    held, computations = catalog.scope, frozenset(catalog.spec.computations)
    whole = frozenset(name for name in computations if held is None or held.includes_all_of(name))
    labels = {state.label for state in _declared_own(catalog) if catalog.is_covered(state)}
    if held is not None and whole != computations:
        stored = (catalog.stored(*split_label(label)) for label in held.labels)
        labels.update(
            state.label for state in stored if state.computation in computations and not state.is_system
        )
        labels.difference_update(state.label for state in catalog.declared if state.is_joined)
        warn(f"The snapshot does not hold all the states of {', '.join(sorted(computations - whole))}.")
    return Scope(frozenset(labels), whole)


def computations_in(catalog: Catalog, states: Scope) -> set[str]:
    """The names of the computations that a set of states involves, by a state or by timers.

    One that has left the spec counts only if the set names it.
    """
    named = {split_label(label)[0] for label in states.labels} | states.computations | states.timers
    return (named | (catalog.spec.computations.keys() if states.whole else set())) - {""}


def with_timers(catalog: Catalog, states: Scope) -> Scope:
    """Extend a set of states with their computations' timers.

    A snapshot is refused if it left out timers that may exist.
    """
    computations = computations_in(catalog, states)
    needed = {name for name in computations if catalog.holds_timers(name) or catalog.timer_streams(name)}
    if not computations:
        raise UsageError("A partition state has no timers.")
    return replace(
        states, timers=frozenset(catalog.timers(name).computation for name in needed or computations)
    )


def with_held_timers(catalog: Catalog, states: Scope) -> Scope:
    """Extend a set of states with the timers of each computation that is in it whole, if they can be read."""
    removed = catalog.computations_with_timers() if states.whole else []
    computations = computations_in(catalog, states).union(removed)
    return replace(
        states,
        timers=frozenset(
            name for name in computations if states.includes_all_of(name) and catalog.holds_timers(name)
        ),
    )


def _whole_scope(catalog: Catalog, system: bool) -> Scope:
    held = catalog.scope or Scope(frozenset(state.label for state in _declared_own(catalog)), whole=True)
    left_out = {state.label for state in catalog.declared if state.is_joined}
    if not system:
        left_out.update(label for label in held.labels if catalog.stored(*split_label(label)).is_system)
    return replace(held, labels=held.labels - left_out, system=system and held.whole)


def own_states(catalog: Catalog, computation: str) -> list[StateSpec]:
    """The declared states that share a computation's key columns, less joined ones and those a snapshot lacks."""
    own = [
        state
        for state in _declared_own(catalog)
        if state.computation == computation and catalog.is_covered(state)
    ]
    return [usable for state in own if (usable := catalog.usable(state)).key == state.key]


def _declared_own(catalog: Catalog) -> list[StateSpec]:
    return [state for state in catalog.declared if not state.is_joined and state.table.path]


def labelled(catalog: Catalog, states: Scope) -> list[StateSpec]:
    """Describe each state that a `Scope` lists by name, as opposed to those that it takes in by a wildcard."""
    declared = [state for state in catalog.declared if state.label in states.labels and not state.joins]
    others = states.labels - {state.label for state in declared}
    return declared + [catalog.stored(*split_label(label)) for label in sorted(others)]


def check_creatable(catalog: Catalog, state: StateSpec) -> None:
    """Refuse to write to a state that is not declared and has no rows yet, since its name may be a typo.

    No spec declares a native or a partition state, so only its rows can tell that its name is real.
    """
    if not (state.declared or catalog.undeclared or catalog.starts_empty or holds_rows(catalog, state)):
        raise UsageError(
            f"{state.label} holds no rows, so its name may be a typo. {_stats()} lists the names that do.\n"
            f"To create it, add {spelled('undeclared=True', '--undeclared')}."
        )


def warn_if_unused(catalog: Catalog, state: StateSpec) -> None:
    """Warn that an undeclared state's name may be a typo, if it holds no rows. It looks at a bounded number of rows."""
    if state.declared or catalog.undeclared or (found := holds_rows(catalog, state, _ROWS_SAMPLED)):
        return
    where = f" among the first {_ROWS_SAMPLED:,}" if found is None else ""
    warn(f"{state.label} holds no rows{where}. Is it misspelt? {_stats()} lists the names that do.")


def holds_rows(catalog: Catalog, state: StateSpec, among: int | None = None) -> bool | None:
    """Whether any row has this state's name. None if the first `among` rows do not tell."""
    span, seen = state.span(), 0
    for rows in paging.walk_keys(catalog.store, state.table, replace(span, name=None)):
        if any(row.get("name") == span.name for row in rows):
            return True
        seen += len(rows)
        if among is not None and seen >= among:
            return None
    return False


def _stats() -> str:
    return spelled("stats()", "flowstate stats")


def _undeclared_hint() -> str:
    return (
        f"To reach a state that the spec does not declare, add {spelled('undeclared=True', '--undeclared')}."
    )


def _check_printable(name: str) -> None:
    if not isinstance(name, str):
        raise UsageError(f"A name is a string, not {type(name).__name__}.")
    if not name.isprintable():
        raise UsageError(f'The name "{name}" holds a control character, or is not UTF-8.')
