"""Resolving the FROM and TO of a `move`: which state each row goes to, and whether it can."""

from __future__ import annotations

import itertools
from dataclasses import replace

from flowstate.errors import RefusedError, UsageError
from flowstate.flow.scope import Scope
from flowstate.flow.spec import split_label
from flowstate.planning.rekeying import Columns, Rekeying
from flowstate.reporting import spelled, warn
from flowstate.selecting.sources import sources_of
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec


class Route:
    """The resolved source and destination of a `move`: from `states` in the catalog `here`, `to` a name in `there`.

    The attribute `states` is what to scan. For a whole computation, `source` and `destination` are wildcard states.
    """

    def __init__(
        self, here: Catalog, states: StateSpec | Scope, there: Catalog, to: str, columns: Columns
    ) -> None:
        self._here, self._there = here, there
        self._targets: dict[StateSpec, StateSpec] = {}
        self.is_whole = isinstance(states, Scope)
        if (
            self.is_whole != names.is_several(to)
            or to == names.EVERY_STATE
            or getattr(states, "any_computation", False)
        ):
            raise UsageError("A move is from one state to one state, or from computation/* to computation/*.")
        if isinstance(states, Scope):
            (computation,) = states.computations
            names.check_computation(there, name := split_label(to.removeprefix("/"))[0])
            self.source, self.destination = here.stored(computation, ANY_NAME), there.stored(name, ANY_NAME)
        else:
            self.source, self.destination = states, names.find(there, to)
        _check_kinds(self.source, self.destination)
        self.rekeying = Rekeying(self.source.key, self.destination.key, columns)
        self.states = self._scope(states) if isinstance(states, Scope) else states
        if not self.is_whole:
            self._targets[self.source] = self._usable(self.source, self.destination)
        changes_a_table = any(old.address != new.address for old, new in self._targets.items())
        if (
            self.rekeying.keeps_keys
            and self.source.address == self.destination.address
            and not changes_a_table
        ):
            raise UsageError(
                f"{self.source.label} and {self.destination.label} are the same rows under the same key, so nothing "
                f"would move. Is {spelled('to_spec=', '--to-spec')} or {spelled('spec=', '--spec')} missing?"
            )

    def _scope(self, states: Scope) -> Scope:
        """What to scan when a whole computation moves: its states, Flow's system states and its timers.

        External tables that need not change are left out.
        """
        here, computation, staying = self._here, self.source.computation, set()
        self.rekeying.check_sees_only_keys()
        for state in names.labelled(here, states):
            if state.owns_table and (target := self._declared_table(state)):
                if target.address == state.address and self.rekeying.keeps_keys:
                    staying.add(state.label)
                    continue
                self.target(here.usable(state))
            if state.owns_table and here.usable(state).key != self.source.key:
                raise RefusedError(
                    f"{state.table.path} is not keyed as {computation} is, so its rows cannot move with it."
                )
        if not here.holds_timers(computation):
            warn(f"{here.store.location} holds no timers of {computation}, so none are moved.")
        timers = frozenset([computation] if here.holds_timers(computation) else [])
        return replace(states, labels=states.labels - staying, system=True, timers=timers)

    def _declared_table(self, state: StateSpec) -> StateSpec | None:
        label = self.destination.computation + state.name
        return next(
            (own for own in self._there.declared if own.label == label and own.kind == "external"), None
        )

    @property
    def claims_keys(self) -> bool:
        """Whether this move needs each new key to be empty in every state, since it rekeys a whole computation.

        Otherwise two keys would be merged.
        """
        return self.is_whole and not self.rekeying.keeps_keys

    def holders(self) -> list[StateSpec]:
        """Every state, timers included, in which a key of a move's destination computation may hold something."""
        there, destination = self._there, self.destination
        tables = [
            there.usable(state)
            for state in there.declared
            if state.computation == destination.computation
            and state.kind == "external"
            and there.is_covered(state)
            and there.has_table(state)
        ]
        timers = (
            [there.timers(destination.computation)] if there.holds_timers(destination.computation) else []
        )
        return [destination, *(state for state in tables if state.key == destination.key), *timers]

    def vacates(self, holder: StateSpec) -> bool:
        """Whether the move of a whole computation takes rows out of the state `holder`, as well as bringing them in."""
        assert isinstance(self.states, Scope)
        sources = itertools.chain(*sources_of(self._here, self.states))
        return any(source.address == holder.address for source in sources)

    def target(self, state: StateSpec) -> StateSpec:
        """The state to which a move takes the rows of `state`. Raises if there is none, or two would share it."""
        if state not in self._targets:
            target = self._find_target(state)
            for other, taken in self._targets.items():
                if taken.address == target.address and other.address != state.address:
                    raise RefusedError(
                        f"{other.label} and {state.label} would both land in {target.table.path}."
                    )
            self._targets[state] = target
        return self._targets[state]

    def _find_target(self, state: StateSpec) -> StateSpec:
        there, computation = self._there, self.destination.computation
        if state.is_timers:
            return there.timers(computation)
        target = (
            self._declared_table(state)
            if state.owns_table
            else there.stored(computation, state.row_key(None)[-1])
        )
        if target is None or (target.is_leftover and not there.undeclared):
            raise RefusedError(
                f"{computation} declares no {state.name[1:]}, so {state.label} has nowhere to go. "
                "Declare it there, or first move or clear that state."
            )
        return self._usable(state, target)

    def _usable(self, state: StateSpec, target: StateSpec) -> StateSpec:
        if not target.owns_table:
            return self._there.covered(target)
        if target.address == state.address and target.key != self.source.key:
            raise RefusedError(
                f"{target.label} stays in {target.table.path} under a new key, and a table's key cannot change. "
                "Create a new table, and name it in the new spec."
            )
        self._there.expect_table(target, like=self._here.usable(state).table)
        if problem := self._there.table_problem(target):
            raise RefusedError(f"{target.label} cannot take the rows of {state.label}: {problem}.")
        return self._there.covered(target)


def _check_kinds(source: StateSpec, target: StateSpec) -> None:
    for state in (source, target):
        state.check_not_joined()
        if not state.computation:
            raise UsageError(
                f"{state.label} is a partition state, which Flow erases when it repartitions. It cannot be moved."
            )
    if source.kind != target.kind:
        advice = (
            f"Give the spec that had it with {spelled('spec=', '--spec')}."
            if source.is_leftover
            else "Use a migration."
        )
        raise RefusedError(
            f"{source.label} is {source.kind} and {target.label} is {target.kind}, and those are stored "
            f"differently. {advice}"
        )
