"""The accessor through which a script reads and writes a key's YSON, raw or protobuf value in an internal state."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from flowstate.errors import ReadOnlyStateError
from flowstate.flow import yson
from flowstate.flow.keys import StoredKey
from flowstate.planning.batch import Batch
from flowstate.planning.slot import ABSENT, Slot
from flowstate.states.state import StateSpec
from flowstate.values import codecs, inputs
from flowstate.values.codec import Codec

Held = TypeVar("Held")


class StateAccessor(Generic[Held]):
    """Reads and writes one key of an internal state, with the methods and rules of Flow's SDK.

    The value is live: it is decoded once for a key and batch, and changes made to it in place are
    written when the batch ends. An unchanged value is not written.
    """

    __slots__ = ("_batch", "_state", "_key", "_codec", "_is_writable")

    def __init__(
        self, batch: Batch, state: StateSpec, key: StoredKey, codec: Codec, is_writable: bool
    ) -> None:
        self._batch = batch
        self._state = state
        self._key = key
        self._codec = codec
        self._is_writable = is_writable

    def get(self) -> Held | None:
        """The key's value in this state, or None if it has none. Raises `DecodeError` if it does not decode."""
        value: Any = self._batch.slot(self._state, self._key).get(self._codec, self._is_writable)
        if value is None:
            value = yson.Entity()  # A stored `#` is a value.
        return None if value is ABSENT else value

    def get_or_default(self, default: Held | None = None) -> Held:
        """The key's value, or else `default`, which later `get` calls return too. It is stored only if it is changed.

        For protobuf the default is an empty message. A default of None is only returned, never stored.
        """
        value: Any = self.get()
        if value is not None:
            return value  # type: ignore[no-any-return]
        value = default
        if default is None and self._codec.has_schema:
            value = self._codec.decode(b"")
        if value is not None and self._is_writable:
            if self._is_encoded(value):
                self._slot_to_write().attach_payload(inputs.payload_of(value, self._codec) or None)
            else:
                self._slot_to_write().attach(self._codec, value)
        return value  # type: ignore[no-any-return]

    def set(self, value: Held) -> None:
        """Make `value` the key's value. Later edits to that object are written too.

        A value that encodes to no bytes removes the row. The YSON accessor takes `bytes` as already encoded.
        """
        slot = self._slot_to_write()
        if not self._is_encoded(value):
            slot.set(self._codec, value)
        elif payload := inputs.payload_of(value, self._codec):
            slot.set_payload(self._codec, payload)
        else:
            slot.clear(self._codec)

    def clear(self) -> None:
        """Remove the key's value from this state."""
        self._slot_to_write().clear(self._codec)

    def read_only(self) -> StateAccessor[Held]:
        """A read-only accessor for the same key and state.

        It gives the same value object, but does not watch it for edits. It remembers no default, and cannot set or
        clear.
        """
        return (
            StateAccessor(self._batch, self._state, self._key, self._codec, False)
            if self._is_writable
            else self
        )

    def _slot_to_write(self) -> Slot:
        if not self._is_writable:
            self._state.check_not_joined()
            raise ReadOnlyStateError(f"This accessor for {self._state.label} is read-only.")
        return self._batch.slot(self._state, self._key)

    def _is_encoded(self, value: object) -> bool:
        return isinstance(value, bytes) and self._codec.name == codecs.YSON.name
