"""The catalog of a pipeline's states for one command: which states its spec has, and the codec that decodes each."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from flowstate.errors import RefusedError, UsageError
from flowstate.flow import tables
from flowstate.flow.keys import KeySchema
from flowstate.flow.scope import Scope
from flowstate.flow.spec import Computation, PipelineSpec, TimerStream
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.reporting import Progress, warn
from flowstate.states import kinds
from flowstate.states.external import ExternalState
from flowstate.states.given_spec import GivenSpec
from flowstate.states.rows import StateRows
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.store import MissingError, Store
from flowstate.values.codec import Codec
from flowstate.values.codecs import CodecChoice, Codecs


@dataclass(eq=False)
class Catalog:
    """The directory of a pipeline's or a snapshot's states: their tables, keys and codecs, by a spec that is read once.

    With `undeclared`, a state's name is accepted even if the spec lacks it.

    A `given_spec` stands in for the store's own. `next` is the catalog that a move or a migration writes into.
    """

    store: Store
    choices: Codecs = field(default_factory=Codecs)
    undeclared: bool = False
    progress: Progress | None = None
    starts_empty: bool = False  # In a test's pipeline, a name that holds no rows is no sign of a typo.
    given_spec: GivenSpec | None = None
    next: Catalog | None = None

    def __post_init__(self) -> None:
        self._stored: dict[tuple[Value, Value], StateSpec] = {}
        self._with_columns: dict[StateSpec, StateSpec] = {}
        self._timers: dict[str, StateSpec] = {}
        self.rows = StateRows(self.store)

    def afresh(self) -> Catalog:
        """A copy of this catalog that reads the store's own spec again, as it is now."""
        return replace(self, given_spec=None, next=None)

    @cached_property
    def live(self) -> Catalog:
        """The catalog under the store's own spec: this one, unless the user has given another spec."""
        return self.afresh() if self.given_spec else self

    def followed_by(self, spec: GivenSpec | None) -> Catalog:
        """A copy of this catalog for a move or a migration that writes under `spec`, or else under the live spec.

        The catalog of the states to write into is its `next`.
        """
        followed = copy.copy(self)
        followed.next = replace(self, given_spec=spec) if spec else self.live
        return followed

    def beside(self, store: Store) -> Catalog:
        """Make the catalog of states for a second pipeline or snapshot, by its own spec and with the same options."""
        return replace(self, store=store, given_spec=None)

    def read_with(self, choice: CodecChoice) -> Catalog:
        """A copy of this catalog that reads every state with another codec."""
        other = copy.copy(self)
        other.choices = replace(self.choices, option=choice)
        return other

    def written_since(self, timestamp: int) -> Catalog:
        """A copy of this catalog for finding recent writes, which reads rows without their values.

        A row that was written after `timestamp` has the flag IS_NEWER.
        """
        other = copy.copy(self)
        other.store = self.store.written_since(timestamp)
        other.rows = StateRows(other.store)
        return other

    def specs(self) -> list[PipelineSpec]:
        """The pipeline specs that a write depends on: the live one, then any that the user gave.

        Empty if none was given.
        """
        given = [catalog.spec for catalog in (self, self.next) if catalog and catalog.given_spec]
        return [self.live.spec, *given] if given else []

    def quietly(self) -> Catalog:
        """A copy of this catalog that reports no progress: of two that are read together, one is enough."""
        quiet = copy.copy(self)
        quiet.progress = None
        return quiet

    def report(self, activity: str, rows: int, fraction: float | None = None) -> None:
        if self.progress:
            self.progress(activity, rows, fraction)

    @cached_property
    def spec(self) -> PipelineSpec:
        return PipelineSpec(
            self.store.origin.path, self.given_spec.node if self.given_spec else self.store.spec()
        )

    @cached_property
    def scope(self) -> Scope | None:
        """The set of states that a snapshot covers. None for a live pipeline.

        States that are new in a spec that the user has given start empty, and so count too.
        """
        held = self.store.scope
        if held is None or self.given_spec is None:
            return held
        labels = {state.label for state in self.declared} - {state.label for state in self.live.declared}
        computations = self.spec.computations.keys() - self.live.spec.computations.keys()
        return replace(held, labels=held.labels | labels, computations=held.computations | computations)

    @cached_property
    def declared(self) -> list[StateSpec]:
        """The states that the spec names. Pass one through `usable` before reading its rows."""
        return list(kinds.declared(self.spec))

    def stored(self, computation: Value, name: Value) -> StateSpec:
        """Describe the state, declared or not, that a row of Flow's own tables names by `computation` and `name`."""
        if (computation, name) not in self._stored:
            self._stored[computation, name] = kinds.stored(self.spec, computation, name)
        return self._stored[computation, name]

    def usable(self, state: StateSpec) -> StateSpec:
        """A declared state made ready to read: an external one gets the columns that its table really has."""
        if not isinstance(state, ExternalState):
            return state
        if not state.table.path:
            raise UsageError(
                f"The spec gives {state.label} no parameters/path, so flowstate cannot find its table."
            )
        if state not in self._with_columns:
            self._with_columns[state] = state.in_table(self.store.actual_table(state.table))
        return self._with_columns[state]

    def has_table(self, state: StateSpec) -> bool:
        try:
            self.usable(state)
        except (MissingError, UsageError):
            return False
        return True

    def expect_table(self, state: StateSpec, like: Table) -> None:
        """Let a snapshot accept writes to an external state whose table it lacks, by starting an empty table for it.

        That table gets the state's key columns, and the value columns of `like`.
        """
        self.store.expect_table(replace(like, path=state.table.path, keys=state.key.columns))

    def table_problem(self, state: StateSpec) -> str | None:
        """Why Flow could not keep an external state in its table, if it could not."""
        try:
            actual = KeySchema(self.usable(state).table.keys)
        except (MissingError, UsageError):
            return f"there is no sorted dynamic table {state.table.path}"
        # A live pipeline whose table lacks only the expressions evidently works with it.
        bare = KeySchema(tuple(replace(column, expression="") for column in state.key.columns))
        if state.custom_class or actual == state.key or (actual == bare and not self.given_spec):
            return None
        return f"{state.table.path} is keyed by {actual}, and its computation by {state.key}"

    @cached_property
    def _timers_table(self) -> Table | None:
        try:
            return self.store.actual_table(tables.timers(self.spec.path))
        except MissingError:
            return None

    def holds_timers(self, computation: str) -> bool:
        """Whether a computation's timers can be read: there is a table of timers, and a snapshot has copied them."""
        scope = self.scope
        return (scope is None or scope.includes_all_of(computation)) and self._timers_table is not None

    def timers(self, computation: str) -> StateSpec:
        """A computation's timers, described as a state so that they can be scanned and written like one."""
        if self._timers_table is None or not self.holds_timers(computation):
            advice = f" A snapshot holds them only if it covers {computation}/* whole." if self.scope else ""
            raise UsageError(f"{self.store.location} does not hold the timers of {computation}.{advice}")
        if computation not in self._timers:
            self._timers[computation] = kinds.timers(self.spec, computation, self._timers_table)
        return self._timers[computation]

    def computations_with_timers(self) -> list[str]:
        """The names of the computations that have rows in the table of timers, removed ones too."""
        table = self._timers_table
        return (
            [name for name in paging.computations(self.store, table) if isinstance(name, str)]
            if table
            else []
        )

    @cached_property
    def paged_timers(self) -> list[Value]:
        """The computations that keep timers in `timer_pages`, where we can neither see nor change them."""
        specs = self.specs() or [self.spec]
        by_spec = [
            name for spec in specs for name, body in spec.computations.items() if body.has_paged_timers
        ]
        return by_spec + self.store.computations_with_timer_pages()

    def sees_timers(self, computation: str, writes: bool) -> bool:
        """Whether a computation's timers are all in the table. If not, it warns a reader and refuses a writer."""
        if computation not in self.paged_timers:
            return True
        problem = f"{computation} has paged timers, in timer_pages, which flowstate cannot read"
        if writes:
            raise RefusedError(f"{problem} or change. Leave its timers out.")
        warn(f"{problem}: they are not shown.")
        return False

    def timer_streams(self, computation: str) -> dict[str, TimerStream]:
        """A computation's timer streams by name. For a write under a new spec that has it, they are that spec's."""
        if self.next and computation in self.next.spec.computations:
            return self.next.timer_streams(computation)
        return self.spec.computations.get(computation, Computation()).timer_streams

    def is_covered(self, state: StateSpec) -> bool:
        return self.scope is None or state.is_in(self.scope)

    def covered(self, state: StateSpec) -> StateSpec:
        """Get a state ready to read, with its table's real columns.

        Raises UsageError if a snapshot did not copy the state.
        """
        if not self.is_covered(state):
            raise self.not_covered(state.label)
        return self.usable(state)

    def not_covered(self, label: str) -> UsageError:
        assert self.scope is not None
        held = ", ".join(sorted(self.scope.labels))
        return UsageError(f"The snapshot {self.store.location} does not cover {label}. It holds: {held}.")

    def codec(self, state: StateSpec) -> Codec:
        """The codec for a job on this one state. Raises UsageError if the user has named one that cannot read it."""
        if self.choices.option:
            return state.suited(self.choices.option.codec)
        return state.named_codec(self.choices) or state.own_codec
