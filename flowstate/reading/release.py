"""What `check` finds by comparing specs and tables, and the commands that mend what a release would strand."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.reporting import warn
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import Entry, StateSpec


def bad_tables(catalog: Catalog, scope: Scope) -> dict[StateSpec, str]:
    """The external states under the standard manager whose table Flow could not use, each with the reason."""
    managed = (
        state
        for state in names.labelled(catalog, scope)
        if state.kind == "external" and not state.custom_class
    )
    return {state: problem for state in managed if (problem := catalog.table_problem(state))}


def abandoned_tables(catalog: Catalog, scope: Scope) -> Scope:
    """The external states in `scope` whose tables the pipeline uses now, and would not under the user's new spec."""
    live, named = catalog.live, {state.address for state in catalog.declared if state.owns_table}
    left = (state for state in live.declared if state.kind == "external" and state.address not in named)
    wanted = (
        state for state in left if state.label in scope.labels or scope.includes_all_of(state.computation)
    )
    readable = (state for state in wanted if live.is_covered(state) and live.has_table(state))
    return Scope(frozenset(state.label for state in readable), any_computation=True)


def warn_of_other_kinds(catalog: Catalog, scope: Scope) -> None:
    """Warn of each computation that is a companion in one spec and native in the other.

    A companion keeps its values in envelopes and a C++ computation does not, which no row can show.
    """
    for name in sorted(names.computations_in(catalog, scope) & catalog.live.spec.computations.keys()):
        now, then = (side.stored(name, ANY_NAME) for side in (catalog.live, catalog))
        if now.kind != then.kind and name in catalog.spec.computations:
            warn(
                f"The states of {name} are {now.kind} in the live spec and {then.kind} in this one. Migrate them."
            )


class KeyWatch:
    """Looks for stored keys that fit both the old and the new key columns, and so may be misread.

    `doubts` has a warning by computation.
    """

    def __init__(self, catalog: Catalog) -> None:
        computations = catalog.spec.computations
        live = catalog.live.spec.computations if catalog.given_spec else {}
        self.doubts: dict[str, str] = {}
        self._changed = {
            name: body.key
            for name, body in live.items()
            if name in computations and body.key != computations[name].key
        }

    def see(self, state: StateSpec, entries: Sequence[Entry]) -> None:
        if (live := self._changed.get(state.computation)) is None or state.is_system:
            return
        for entry in entries:
            if state.key.fits(key := state.owner(entry.key)) and live.fits(key):
                del self._changed[state.computation]
                self.doubts[state.computation] = (
                    f"The key of {state.computation} is {state.key} in this spec and {live} in the live one, and "
                    f"stored keys fit both, such as {state.name_key(entry.key)}. No check can tell which they "
                    "mean: if the columns have changed their meaning, move the keys."
                )
                return


class Remedies:
    """The commands that mend each cause of a finding, as lines to paste. Capitals are for the user to fill in."""

    def __init__(self, catalog: Catalog) -> None:
        self._pipeline = shlex.quote(str(catalog.store.location))
        self._computations = catalog.spec.computations
        given = catalog.given_spec and shlex.quote(catalog.given_spec.name)
        self._spec = f" --spec {given}" if given else ""
        self._specs = f"--to-spec {given}" if given else "--spec LAST_SPEC"

    def _command(self, verb: str, *arguments: str) -> str:
        return f"flowstate {verb} {self._pipeline} {shlex.join(arguments)}"

    def removed_computation(self, state: StateSpec) -> str:
        whole = f"{state.computation}/*"
        clear = self._command("clear", whole, "--all", "--with-timers", "--undeclared")
        return f"{self._command('move', whole, 'NEW_NAME/*')} {self._specs}\n{clear}"

    def removed_state(self, state: StateSpec) -> str:
        move = self._command("move", state.label, f"{state.computation}/NEW_NAME")
        return f"{move} {self._specs}\n{self._command('clear', state.label, '--all', '--undeclared')}"

    def changed_key(self, state: StateSpec) -> str:
        whole = f"{state.computation}/*"
        return f"{self._command('move', whole, whole)} {self._specs} [--column NAME=EXPR]"

    def changed_table(self, state: StateSpec) -> str:
        if state.computation not in self._computations:
            return self.removed_computation(state)
        return f"{self._command('move', state.label, state.label)} {self._specs}"

    def bad_table(self, state: StateSpec) -> str:
        return f"Create a sorted dynamic table keyed by {state.key}, and name it in the spec."

    def removed_stream(self, state: StateSpec, stream: Value) -> str:
        return self._command("timers clear", state.computation, "--stream", f"{stream}")

    def bad_time(self, state: StateSpec) -> str:
        return f"{self._command('timers set', state.computation, '--id', 'ID', '--at', 'TIME')}{self._spec}"

    def misread(self, state: StateSpec) -> str:
        return f"{self._command('convert', state.label, '--was', 'OLD', '--proto', 'NEW')}{self._spec}"
