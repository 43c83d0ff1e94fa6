"""The kinds of state that lie in Flow's own tables, `states` and `partition_states`."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import order, text, yson
from flowstate.flow import rows as layouts
from flowstate.flow.keys import StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.scope import Scope
from flowstate.flow.spec import is_system_name, split_label
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.states.state import Entry, StateSpec, StoredPayload
from flowstate.storage import paging
from flowstate.storage.store import Row, RowKey, Span
from flowstate.values import codecs
from flowstate.values.codec import Codec
from flowstate.values.codecs import Codecs

# The name that stands for every state of a computation, since many names show only in rows.
ANY_NAME = "/*"

_new_entry = partial(tuple.__new__, Entry)


@dataclass(frozen=True, eq=False)
class BareState(StateSpec):
    """A state that Flow stores as plain binary YSON, with no envelope: a C++ computation's, or one of Flow's own.

    `row_names` is the computation and the name as rows spell them, which may not be UTF-8.
    """

    row_names: tuple[Value, Value] = ("", "")
    is_orphan: bool = False  # Its computation has left the spec.

    layout = "bare"

    @cached_property
    def address(self) -> str:
        return text.one_line(list(self.row_names))

    @property
    def is_system(self) -> bool:
        return is_system_name(self.name)

    @property
    def is_wildcard(self) -> bool:
        return self.name == ANY_NAME

    @property
    def is_leftover(self) -> bool:
        return self.is_orphan

    def is_in(self, scope: Scope) -> bool:
        label = self.joins or self.label
        return label in scope.labels or (
            scope.includes_all_of(split_label(label)[0]) and (scope.system or not self.is_system)
        )

    def describe(self) -> Value:
        names = {} if self.joins else dict(zip(("computation", "name"), self.row_names, strict=True))
        return super().describe() | names

    def row_key(self, key: StoredKey) -> RowKey:
        return [self.row_names[0], key, self.row_names[1]]

    def key_of(self, row: Row) -> StoredKey:
        return row.get("key")

    def span(self, prefix: Sequence[Value] = (), lower: Value = None, upper: Value = None) -> Span:
        return Span(self.row_names[:1], *key_cell_bounds(prefix, lower, upper), name=self._only_name)

    def span_of_key(self, key: StoredKey) -> Span:
        return Span((self.row_names[0], key), name=self._only_name)

    @property
    def _only_name(self) -> Value:
        return None if self.is_wildcard else self.row_names[1]

    def entries(self, keys: Sequence[StoredKey], rows: Sequence[Row | None]) -> Iterator[list[Entry]]:
        states = [None if row is None else row.get("state") for row in rows]
        packed: dict[int, bytes] = {}
        start = size = 0
        for index, row in enumerate(rows):
            if row is None or states[index] is not None:
                continue
            try:
                if unpacked := layouts.unpack(row):
                    packed[index - start] = unpacked
                    size += len(unpacked)
            except DecodeError as error:
                states[index] = error
            if size >= paging.PAGE_BYTES:
                end = index + 1
                yield self._page(keys[start:end], rows[start:end], states[start:end], packed)
                start, size, packed = end, 0, {}
        if start < len(rows):
            yield self._page(keys[start:], rows[start:], states[start:], packed)

    def _page(
        self,
        keys: Sequence[StoredKey],
        rows: Sequence[Row | None],
        states: list[Value],
        packed: dict[int, bytes],
    ) -> list[Entry]:
        for index, state in zip(packed, yson.loads_each(list(packed.values())), strict=True):
            is_bad = type(state) is yson.YsonError
            states[index] = DecodeError(f"its unpacked bytes are not YSON ({state})") if is_bad else state
        payloads: list[Value] = self._payloads(states)
        if DecodeError in set(map(type, payloads)):
            payloads = [
                Cells.of(row, str(payload)) if row and type(payload) is DecodeError else payload
                for row, payload in zip(rows, payloads, strict=True)
            ]
        return list(map(_new_entry, zip(itertools.repeat(self), keys, payloads, rows, strict=False)))

    def _payloads(self, states: list[Value]) -> list[bytes | DecodeError | None]:
        """Turn the decompressed `state` cells of some rows into their values' bytes. None and errors pass through."""
        is_value = [state is not None and type(state) is not DecodeError for state in states]
        payloads = iter(yson.dumps_each(list(itertools.compress(states, is_value))))
        return [next(payloads) if wanted else state for state, wanted in zip(states, is_value, strict=True)]

    def _state_cell(self, payload: bytes) -> Value:
        return yson.loads(payload)

    def _state_yson(self, payload: bytes) -> bytes:
        return payload

    def rows(self, replaced: Sequence[tuple[Entry, bytes | Cells, bool]]) -> list[Row]:
        first, second, third = self.table.key_names
        rows = []
        for entry, payload, packed in replaced:
            if isinstance(payload, Cells):
                row = yson.loads(payload.data)
            elif packed:
                row = layouts.pack(self._state_yson(payload))
            else:
                row = {"state": self._state_cell(payload)}
            row[first], row[second], row[third] = self.row_key(entry.key)
            rows.append(row)
        return rows

    def stored_sizes(self, rows: Sequence[Row]) -> list[int]:
        plain = iter(yson.dumps_each([row["state"] for row in rows if row.get("state") is not None]))
        return [
            len(next(plain)) if row.get("state") is not None else layouts.packed_size(row) for row in rows
        ]

    def largest_cell(self, payload: bytes, packed: bool) -> int:
        state = self._state_yson(payload)
        return len(layouts.pack(state)["compressed"] if packed else state)

    def packing(self, row: Row) -> str:
        return layouts.packing(row)

    def is_packed(self, row: Row) -> bool | None:
        return row.get("state") is None

    def unpacked(self, payload: StoredPayload) -> StoredPayload:
        return self.entry(None, yson.loads(payload.data)).payload if isinstance(payload, Cells) else payload

    @property
    def own_codec(self) -> Codec:
        return codecs.BARE


class CompanionState(BareState):
    """A state of a Python, Java or Go computation: its accessor's bytes, in an envelope `{payload = …}`."""

    layout = "envelope"
    holds_bytes = True

    @property
    def is_leftover(self) -> bool:
        return not self.declared

    def _payloads(self, states: list[Value]) -> list[bytes | DecodeError | None]:
        return list(map(_out_of_envelope, states))

    def _state_cell(self, payload: bytes) -> Value:
        return {"payload": payload}

    def _state_yson(self, payload: bytes) -> bytes:
        return yson.dumps({"payload": payload}, binary=True)

    def holds(self, found: StoredPayload, expected: StoredPayload) -> bool:
        return found == self.unpacked(expected)

    @property
    def own_codec(self) -> Codec:
        return codecs.YSON

    def named_codec(self, choices: Codecs) -> Codec | None:
        return choices.named(self.label, self.name[1:], self.joins)

    def suited(self, codec: Codec) -> Codec:
        return codec


class PartitionState(BareState):
    """A state that a job keeps for its whole partition. Its key is the partition's id."""

    def can_hold(self, key: StoredKey) -> bool:
        return self.key.fits(key)

    def row_key(self, key: StoredKey) -> RowKey:
        if not self.can_hold(key):
            option = spelled("partition=", "--partition ID")
            raise UsageError(f"{text.one_line(key)} is not a partition's key. Name one with {option}.")
        return [*key, self.row_names[1]]

    def key_of(self, row: Row) -> StoredKey:
        return [row.get("hash"), row.get("partition_id")]

    def span(self, prefix: Sequence[Value] = (), lower: Value = None, upper: Value = None) -> Span:
        return Span(tuple(prefix), lower, upper, name=self._only_name)

    def span_of_key(self, key: StoredKey) -> Span:
        return self.span(key)

    def name_key(self, key: StoredKey) -> str:
        return f"{self.label} of partition {shlex.quote(text.printable_name(key[1]))}"


def key_cell_bounds(prefix: Sequence[Value], lower: Value, upper: Value) -> tuple[Value, Value]:
    """The bounds for reading the keys with a `prefix`, or with hashes from `lower` to `upper`, from Flow's own tables.

    In those tables a whole key is one cell.
    """
    if prefix:
        return list(prefix), order.after_prefix(list(prefix))
    return None if lower is None else [lower], None if upper is None else [upper]


def _out_of_envelope(state: Value) -> bytes | DecodeError | None:
    if type(state) is dict and len(state) == 1 and type(payload := state.get("payload")) is str:
        return payload.encode() or None
    if state is None or isinstance(state, DecodeError):
        return state
    if isinstance(state, dict) and len(state) == 1 and yson.kind(state.get("payload")) == "string":
        return yson.to_bytes(state["payload"]) or None
    if state in ({}, {"payload": None}):
        return None
    return DecodeError("it is not a companion's {payload = …} envelope")
