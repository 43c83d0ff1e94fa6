"""Tracking one row while a plan is made, by the rules of Flow's accessors: what a read gives, and what is written."""

from __future__ import annotations

from typing import Final, NamedTuple

from flowstate.errors import DecodeError, RefusedError, UsageError
from flowstate.flow.keys import StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.planning.prefetch import Prefetch
from flowstate.runs.change import Change
from flowstate.states.state import Entry, StateSpec, StoredPayload
from flowstate.values.codec import Codec

# What `get` returns for no value, since None is YSON's `#`.
ABSENT: Final = object()


class Write(NamedTuple):
    """A pending write to a row: the `payload` to store, where no bytes means delete.

    If it was made from a `default`, and still equals that, it is no change.
    """

    payload: bytes | Cells
    codec: Codec
    default: bytes | None = None


class Slot:
    """A row that a plan has touched: its stored entry, and the write that will replace it.

    It also holds the live value: the decoded object that the current key's call may edit in place. `release` turns that
    into a write, and lets it go.
    """

    __slots__ = (
        *(
            "state",
            "key",
            "id",
            "stored",
            "packed",
            "write",
            "seq",
            "group",
            "is_change",
            "digest",
            "must_be_new",
        ),
        *("touched_by", "_prefetch", "_seen", "_origin", "_value", "_codec", "_is_tracked", "_explicit"),
    )

    def __init__(self, state: StateSpec, key: StoredKey, key_id: bytes, prefetch: Prefetch) -> None:
        self.state = state
        self.key = key
        self.id = key_id
        self.stored = prefetch.find(state, key_id)  # None until it is fetched.
        self.packed: bool | None = None  # The layout to use if there is no stored row to follow.
        self.write: Write | None = None
        self.seq = self.group = 0  # The change number and the group of its first write.
        self.is_change = False
        self.digest: bytes | None = None
        self.must_be_new = False  # Whether it is an error if the stored row, once fetched, has a value.
        self.touched_by = 0
        self._prefetch = prefetch
        self._forget_live_value()

    def _forget_live_value(self) -> None:
        self._seen: StoredPayload = None  # The payload that the live value was made from.
        self._origin = ""  # Where that came from: "store", "default", "write", or nowhere yet.
        self._value: Value = None
        self._codec: Codec | None = None
        self._is_tracked = False
        self._explicit: Write | None = None

    def resume(self, change: Change, codec: Codec) -> None:
        """Load a change that was planned earlier for this row, so that further reads and writes build on it."""
        self.stored, self.packed = Entry(self.state, self.key, change.before, None), change.packed
        self.write = Write(change.after or b"", codec)
        self.seq, self.group, self.is_change = change.seq, change.group, True

    def payload(self) -> StoredPayload:
        """The row's encoded value, with the plan's writes so far but not edits in place. It is fetched if need be."""
        if self._origin:
            return self._seen
        if self.write is not None:
            self._seen, self._origin = self.write.payload or None, "write"
        else:
            self.stored = self.stored or self._prefetch.fetch(self.state, self.key)
            self._seen, self._origin = self.stored.payload, "store"
        return self._seen

    def claim(self) -> None:
        """Require that the row holds no value, so that writing it loses nothing. Raises RefusedError if it holds one.

        Where finding out needs a request, it is checked later, with many others.
        """
        if not (self._origin or self.write or self.stored):
            self.must_be_new = True
        elif self.payload() is not None:
            raise self.taken()

    def taken(self) -> RefusedError:
        return RefusedError(
            f"{self.state.name_key(self.key)} exists already, and would be lost. Clear it first."
        )

    def get(self, codec: Codec, track: bool) -> Value:
        """The row's decoded value, the same object each time, or ABSENT. With `track`, edits to it are written."""
        if self._is_tracked and self._codec is not codec and (write := self._pending()) is not self._explicit:
            assert write is not None
            self.set_payload(write.codec, write.payload, write.default)  # The SDK would drop these changes.
        payload = self.payload()
        if payload is None:
            return ABSENT
        if self._codec is not codec:
            self._value, self._codec, self._is_tracked = self._decode(codec, payload), codec, False
        self._is_tracked |= track
        return self._value

    def _decode(self, codec: Codec, payload: bytes | Cells) -> Value:
        if isinstance(payload, Cells):
            raise self.state.undecodable(self.key, payload)
        value = self._prefetch.take_decoded(self.state, self.id, codec) if self._origin == "store" else None
        if value is None:
            value = codec.decode_each([payload])[0]
        if type(value) is DecodeError:
            raise self.state.undecodable(self.key, value, codec)
        return value

    def attach(self, codec: Codec, default: Value) -> None:
        """Make `default` the value that reads of this row return. It is written only if it is then edited."""
        replacing = self.stored and self.stored.payload
        self.attach_payload(codec.encode(default, replacing if type(replacing) is bytes else None))
        self._value, self._codec, self._is_tracked = default, codec, True

    def attach_payload(self, default: StoredPayload) -> None:
        self._seen, self._origin = default, "default"
        self._value, self._codec, self._is_tracked = None, None, False

    def set(self, codec: Codec, value: Value) -> None:
        self.attach(codec, value)
        assert self._seen is not None
        self._explicit, self._origin = Write(self._seen, codec), "write"

    def set_payload(self, codec: Codec, payload: bytes | Cells, default: bytes | None = None) -> None:
        self.attach_payload(payload)
        self._explicit, self._origin = Write(payload, codec, default), "write"

    def clear(self, codec: Codec) -> None:
        self.attach_payload(None)
        self._explicit, self._origin = Write(b"", codec), "write"

    def handed_out(self) -> tuple[Codec, Value] | None:
        """The codec and the decoded value that a script was given to edit in place. None if it set the value itself."""
        return (self._codec, self._value) if self._codec and self._is_tracked and not self._explicit else None

    def release(self) -> Write | None:
        """Finish with a row once a key has been planned, and return the write made to it, if any.

        Edits in place to its decoded value count as a write. Later ones are lost.
        """
        write = self._pending()
        self._forget_live_value()
        return write

    def _pending(self) -> Write | None:
        """The write to this row that a script has asked for so far, by a set, a clear or an edit in place, or None."""
        if not self._is_tracked:
            return self._explicit
        codec, seen = self._codec, self._seen
        assert codec is not None and type(seen) is bytes
        try:
            payload = codec.encode(self._value, seen)
        except UsageError as error:
            if self._origin == "store" and codec.same(codec.decode(seen), self._value):
                return None  # The stored value cannot be encoded, but it is unchanged, so needs no write.
            raise UsageError(f"{self.state.name_key(self.key)}: {error}") from None
        if payload == seen:
            return self._explicit
        return Write(payload, codec, seen if self._origin == "default" and not self._explicit else None)
