"""The `ctx` object that a user's migration script or batch of edits gets, to read and write a computation's states."""

from __future__ import annotations

from typing import Any, TypeVar

from flowstate.errors import UsageError
from flowstate.flow.keys import stored_key
from flowstate.planning.batch import Batch
from flowstate.planning.external import ExternalStateAccessor
from flowstate.planning.internal import StateAccessor
from flowstate.planning.timer_accessor import TimerAccessor, live_timers
from flowstate.reporting import spelled
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.summary import Summary
from flowstate.values import codecs
from flowstate.values.codec import Codec
from flowstate.values.yson_codec import ColumnsCodec

Message = TypeVar("Message")


class Context:
    """The `ctx` of a migration script or a batch of edits: it gives accessors for one computation's states.

    A key is a scalar, a sequence, a mapping by column, a Key, or a message with `.key`.
    """

    def __init__(self, batch: Batch, computation: str, catalog: Catalog | None = None) -> None:
        self._batch = batch
        self._catalog = catalog or batch.catalog
        self._next: Context | None = None
        self._computation = computation
        self._resolved: dict[tuple[str, Codec], tuple[StateSpec, Codec, bool]] = {}
        self._timers: StateSpec | None = None
        self._others: dict[str, Context] = {}

    @property
    def summary(self) -> Summary:
        """The counts of what a batch of edits wrote, available once its `with` block has ended."""
        return self._batch.summary

    @property
    def next(self) -> Context:
        """The context for writing this computation's states under the new spec that a migration was given.

        Call `computation` on the result to reach another computation of that spec.
        """
        if self._catalog.next is None:
            raise UsageError(
                f"ctx.next is the context in another spec. Name one with {spelled('to_spec=', '--to-spec')}."
            )
        self._next = self._next or Context(self._batch, self._computation, self._catalog.next)
        return self._next

    def state(self, name: str, key: object) -> StateAccessor[Any]:
        """The accessor that reads and writes a key's YSON value in the internal or native state `name`."""
        return self._internal(name, key, codecs.YSON)

    def raw_state(self, name: str, key: object) -> StateAccessor[bytes]:
        """The accessor that reads and writes a key's value as exact bytes, in the internal state `name`."""
        return self._internal(name, key, codecs.RAW)

    def proto_state(self, name: str, key: object, proto_class: type[Message]) -> StateAccessor[Message]:
        """The accessor that reads and writes a key's value as a protobuf message, in the internal state `name`."""
        return self._internal(name, key, codecs.for_class(proto_class))

    def external_state(self, name: str, key: object) -> ExternalStateAccessor:
        """The accessor for a key's row in an external state: the table under `external_state_managers/<name>`."""
        return self._external(name, key, is_joined=False)

    def joined_external_state(self, name: str, key: object) -> ExternalStateAccessor:
        """The read-only accessor for a key's row in a joined state: the table under `external_state_joiners/<name>`."""
        return self._external(name, key, is_joined=True)

    def timers(self, key: object) -> list[TimerAccessor]:
        """A key's timers, each of which can be rescheduled, cleared or moved."""
        state = self._timer_state()
        return live_timers(self._batch, state, stored_key(state.key, key))

    def computation(self, name: str) -> Context:
        """The context for the states of another computation. Its edits are written along with this context's."""
        if name not in self._others:
            names.check_computation(self._catalog, name)
            self._others[name] = Context(self._batch, name, self._catalog)
        return self._others[name]

    def _timer_state(self) -> StateSpec:
        if self._timers is None:
            names.check_computation(self._catalog, self._computation)
            self._catalog.sees_timers(self._computation, writes=True)
            self._timers = self._catalog.timers(self._computation)
        return self._timers

    def _internal(self, name: str, key: object, wanted: Codec) -> StateAccessor[Any]:
        if (name, wanted) not in self._resolved:
            state = self._resolve(name, external=False)
            self._resolved[name, wanted] = state, state.suited(wanted), not state.is_joined
        state, codec, is_writable = self._resolved[name, wanted]
        return StateAccessor(self._batch, state, stored_key(state.key, key), codec, is_writable)

    def _external(self, name: str, key: object, is_joined: bool) -> ExternalStateAccessor:
        state = self._resolve(name, external=True)
        if state.is_joined != is_joined:
            method = "joined_external_state" if state.is_joined else "external_state"
            raise UsageError(f"{state.label} is {state.kind}. Reach it with ctx.{method}.")
        codec = state.own_codec
        assert isinstance(codec, ColumnsCodec)
        return ExternalStateAccessor(self._batch, state, stored_key(state.key, key), codec)

    def _resolve(self, name: str, external: bool) -> StateSpec:
        catalog = self._catalog
        if not self._computation:  # A migration of a partition state has no computation.
            return names.resolve(catalog, name, is_partition=True)
        state = names.in_computation(catalog, self._computation, name, external)
        if external and catalog.scope is not None and catalog is not self._batch.catalog:
            self._expect_table(state)
        return catalog.covered(state)

    def _expect_table(self, state: StateSpec) -> None:
        """Let a snapshot start an empty table for an external state that only the new spec declares.

        The table takes its columns from the old spec's external state of the same name.
        """
        earlier = self._batch.catalog
        for other in earlier.declared:
            if (
                other.kind == state.kind == "external"
                and other.name == state.name
                and earlier.has_table(other)
            ):
                self._catalog.expect_table(state, like=earlier.usable(other).table)
