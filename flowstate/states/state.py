"""The interface that every kind of state implements: how its keys and values map to the rows of a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from flowstate import limits
from flowstate.errors import CorruptRowError, DecodeError, ReadOnlyStateError, UsageError
from flowstate.flow.keys import Key, KeySchema, StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.reporting import shortened, spelled
from flowstate.storage.store import Row, RowKey, Span
from flowstate.values import codecs, key_text
from flowstate.values.codec import Codec, same_payload
from flowstate.values.codecs import Codecs

Kind = Literal["internal", "native", "external", "joined", "partition", "timers"]
CodecName = Literal["yson", "raw", "protobuf"]

# What a key holds: a payload, which is never empty; the cells of a row that gives none; or nothing.
StoredPayload = bytes | Cells | None

# A payload below this size fits in a cell however it is stored.
_SURE_TO_FIT = limits.CELL_BYTES // 2


class Entry(NamedTuple):
    """One key of one state as it was read: the bytes of its value (`payload`), and the `row` that held them."""

    state: StateSpec
    key: StoredKey
    payload: StoredPayload
    row: Row | None

    @property
    def packed(self) -> bool | None:
        """Whether this key's value is stored compressed. None if it has no value."""
        return None if self.row is None or self.payload is None else self.state.is_packed(self.row)

    def backup(self) -> StoredPayload:
        """What to back up to restore this row: its payload, or its stored cells if the payload outgrows one cell."""
        payload = self.payload
        if type(payload) is not bytes or len(payload) < _SURE_TO_FIT or not self.row:
            return payload
        return payload if self.state.fits(payload, self.packed) else Cells.of(self.row)


@dataclass(frozen=True, eq=False)
class StateSpec(ABC):
    """One state as the spec describes it. It does no I/O, so a run can record it.

    `name` has its leading slash, and a partition state has no computation. `joins` is the label of the
    state that a state joiner reads.
    """

    computation: str
    name: str
    kind: Kind
    key: KeySchema
    table: Table
    declared: bool = True
    custom_class: str = ""
    joins: str = ""

    # What a run file calls this class.
    layout: ClassVar[str]
    # Whether a write sends only some columns, and the others keep their values.
    updates_rows: ClassVar[bool] = False
    # Whether the state has a table to itself. If so, it has no packed rows.
    owns_table: ClassVar[bool] = False
    # Whether its payloads are the user's own bytes, which any codec may have written.
    holds_bytes: ClassVar[bool] = False
    # Whether its rows are timers, of which one key may have many.
    is_timers: ClassVar[bool] = False

    @cached_property
    def label(self) -> str:
        return self.computation + self.name

    @property
    @abstractmethod
    def address(self) -> str:
        """A string that identifies where this state's rows are stored: equal for two names of the same rows."""

    @property
    def source_name(self) -> str:
        """The name under which `diff` pairs this state's rows with another pipeline's.

        It is an external state's own name, or else the computation's, all of whose rows are read together.
        """
        return self.label if self.owns_table else self.computation

    @property
    def is_system(self) -> bool:
        """Whether this is one of the states that Flow keeps for itself, such as a source's offsets."""
        return False

    @property
    def is_wildcard(self) -> bool:
        """Whether this state can have several rows for one key, as `computation/*` and timers do.

        Only a range read finds them.
        """
        return False

    @property
    def is_joined(self) -> bool:
        return self.kind == "joined"

    @property
    def is_leftover(self) -> bool:
        """Whether Flow will never read this state, because it has left the spec."""
        return False

    def is_in(self, scope: Scope) -> bool:
        return self.label in scope.labels

    def check_not_joined(self) -> None:
        if self.is_joined:
            owner = (
                f"Write {self.joins} instead." if self.joins else f"Whoever owns {self.table.path} writes it."
            )
            raise ReadOnlyStateError(f"{self.label} is a joined state, which is read-only. {owner}")

    def describe(self) -> Value:
        """The state as a run file records it. `kinds.parse` reads it back."""
        names = ("computation", "name", "kind", "layout", "declared", "custom_class", "joins")
        key = [column.describe() for column in self.key.columns]
        return {name: getattr(self, name) for name in names} | {"key": key, "table": self.table.describe()}

    # Keys

    @abstractmethod
    def row_key(self, key: StoredKey) -> RowKey: ...

    @abstractmethod
    def key_of(self, row: Row) -> StoredKey: ...

    @abstractmethod
    def span(self, prefix: Sequence[Value] = (), lower: Value = None, upper: Value = None) -> Span:
        """The range of table rows to read for this state's keys that start with `prefix`, or have certain hashes.

        The hashes run from `lower` to before `upper`.
        """

    def can_hold(self, key: StoredKey) -> bool:
        """Whether the table could have a row with this key."""
        return True

    def span_of_key(self, key: StoredKey) -> Span:
        return self.span(key)

    def owner(self, key: StoredKey) -> StoredKey:
        """The computation's key that a row belongs to: the row's own `key`, less the message id if it is a timer."""
        return key

    def message_id(self, key: StoredKey) -> str | None:
        """The message id in a timer's key, which tells it from its key's other timers. None for any other state."""
        return None

    def name_key(self, key: StoredKey) -> str:
        """The state's name and a key as short text, for a message."""
        return f"{self.label} {shortened(key_text.line(self.key, key), 200)}"

    def public_key(self, key: StoredKey) -> Key:
        return Key(self.key, self.owner(key))

    # Rows

    @abstractmethod
    def entries(self, keys: Sequence[StoredKey], rows: Sequence[Row | None]) -> Iterator[list[Entry]]:
        """Make an Entry of each key and its stored row, by unpacking the value's bytes.

        Large results come in several pages.
        """

    def entry(self, key: StoredKey, row: Row | None) -> Entry:
        return next(self.entries([key], [row]))[0]

    @abstractmethod
    def rows(self, replaced: Sequence[tuple[Entry, bytes | Cells, bool]]) -> list[Row]:
        """Build the table rows to write, each from an entry as read, its new payload, and whether to compress that."""

    @abstractmethod
    def stored_sizes(self, rows: Sequence[Row]) -> list[int]:
        """The stored size of each row's value cells, in bytes."""

    @abstractmethod
    def largest_cell(self, payload: bytes, packed: bool) -> int: ...

    @abstractmethod
    def packing(self, row: Row) -> str:
        """Say for people how a row stores its value: "plain", "columns", or the name of its compression."""

    def remarks(self, before: StoredPayload, after: StoredPayload) -> list[str]:
        """Lines for a preview that say what a change means, where its fields do not say so plainly."""
        return []

    def is_packed(self, row: Row) -> bool | None:
        return None

    def unpacked(self, payload: StoredPayload) -> StoredPayload:
        """The value's bytes in a row's backup.

        A backup that holds the row's stored cells is decompressed, if it can be.
        """
        return payload

    def fits(self, payload: bytes, packed: bool | None) -> bool:
        return len(payload) < _SURE_TO_FIT or (
            len(payload) <= limits.UNPACKED_BYTES - 64
            and self.largest_cell(payload, bool(packed)) <= limits.CELL_BYTES
        )

    def holds(self, found: StoredPayload, expected: StoredPayload) -> bool:
        """Whether the payload `found` in a row is the same value as the `expected` one, even if its bytes differ.

        A table may give YSON back in another spelling.
        """
        return same_payload(codecs.YSON, found, self.unpacked(expected))

    # Values

    @property
    @abstractmethod
    def own_codec(self) -> Codec:
        """The codec for this state's values when the user names none: YSON, or an external table's columns."""

    def named_codec(self, choices: Codecs) -> Codec | None:
        """The codec that is known to decode this state's values, from the state's kind or from the user's `choices`.

        None for the bytes of a Python, Java or Go computation whose codec the user has not named.
        """
        return self.own_codec

    def suited(self, codec: Codec) -> Codec:
        """Check the user's choice of `codec` against this state, and return the one to decode it with.

        Raises UsageError.
        """
        if codec is not codecs.YSON:
            raise UsageError(
                f"{self.label} holds {'columns' if self.owns_table else 'bare YSON'}, so it cannot be read as "
                f"{codec.name}. Only a companion's internal state holds bytes."
            )
        return self.own_codec

    def decode(self, codec: Codec, entry: Entry) -> Value:
        value = self.decode_each(codec, [entry])[0]
        if isinstance(value, DecodeError):
            raise value
        return value

    def decode_each(self, codec: Codec, entries: Sequence[Entry]) -> list[Value]:
        """A value for each entry, or a DecodeError that names its key. None where there is no value."""
        payloads = [entry.payload for entry in entries if type(entry.payload) is bytes]
        values = codec.decode_each(payloads)
        if len(payloads) == len(entries) and DecodeError not in set(map(type, values)):
            return values
        remaining = iter(values)
        values = [next(remaining) if type(entry.payload) is bytes else entry.payload for entry in entries]
        return [
            self.undecodable(entry.key, value, codec) if isinstance(value, (DecodeError, Cells)) else value
            for entry, value in zip(entries, values, strict=True)
        ]

    def undecodable(
        self, key: StoredKey, cause: DecodeError | Cells, codec: Codec | None = None
    ) -> DecodeError:
        start = f"Cannot decode {self.name_key(key)}"
        if isinstance(cause, Cells):
            replacing, removing = spelled("plan_set(value)", "set --value"), spelled("plan_clear()", "clear")
            return CorruptRowError(
                f"{start}: {cause.reason}. The row is corrupt: {replacing} replaces it, and {removing} removes it."
            )
        if codec is codecs.YSON:
            hint = spelled("Try raw=True, or proto=.", "Try --as raw, or --proto SOURCE.")
        else:
            hint = spelled(
                "Check the proto class, or try raw=True.",
                "Check the --proto class, or try --as raw or --as yson.",
            )
        return DecodeError(f"{start}: {cause}. {hint}")
