"""The ways in which `stats` divides a state's bytes: by field, by age, and by a key column."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.errors import CorruptRowError, DecodeError
from flowstate.flow import order, text, yson
from flowstate.flow.yson import Value
from flowstate.reading.heaviest import Heaviest
from flowstate.selecting.sources import KeyedRow
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.store import WRITTEN_AT
from flowstate.values.codec import Codec
from flowstate.values.fields import as_path

WHOLE_VALUE = ""

_MOST_FIELDS = 1_000
_MOST_GROUPS = 20
_DAYS = (1, 7, 30, 90, 365)


@dataclass(frozen=True)
class FieldSize:
    """The size of one top-level field: how many `keys` have it, its `bytes` unpacked, and a count of its `types`.

    The field "" stands for the values that are not maps.
    """

    field: str
    keys: int
    bytes: int
    types: dict[str, int]
    path: str = ""  # The field's name as `--field` takes it.


@dataclass(frozen=True)
class AgeBucket:
    """The count and size of the keys last written `within_days`, and in no younger bucket. None is all the rest."""

    within_days: int | None
    keys: int
    bytes: int


@dataclass(frozen=True)
class GroupSize:
    """The count and size of the keys that have one `value` in a key column."""

    value: Value
    keys: int
    bytes: int


class ByField:
    """Adds up the sizes of one state's fields. With `takes_raw`, a payload that the codec cannot read is just bytes."""

    def __init__(self, state: StateSpec, codec: Codec, takes_raw: bool) -> None:
        self._state = state
        self._codec = codec
        self._takes_raw = takes_raw
        self._fields: Heaviest[Value] = Heaviest()

    @property
    def is_exact(self) -> bool:
        return self._fields.is_exact and len(self._fields) <= _MOST_FIELDS

    def add(self, rows: Sequence[KeyedRow]) -> list[DecodeError]:
        """Add the fields of some rows to the totals. Returns the errors of the rows that do not decode."""
        errors = []
        for page in self._state.entries([row[1] for row in rows], [row[2] for row in rows]):
            entries, readable = [entry for entry in page if entry.payload is not None], []
            for entry, value in zip(entries, self._state.decode_each(self._codec, entries), strict=True):
                if not isinstance(value, DecodeError):
                    readable.append((entry, value))
                elif self._takes_raw and not isinstance(value, CorruptRowError):
                    readable.append((entry, entry.payload))
                else:
                    errors.append(value)
            for name, size, types in self._measure(readable):
                self._fields.add(name, len(types), size).types.update(types)
        return errors

    def result(self) -> tuple[FieldSize, ...]:
        return tuple(
            FieldSize(
                text.printable_name(name),
                count.keys,
                count.bytes,
                dict(count.types.most_common()),
                as_path(() if name == WHOLE_VALUE else (name,)),
            )
            for name, count in self._fields.top(_MOST_FIELDS)
        )

    def _measure(self, values: list[tuple[Entry, Value]]) -> Iterator[tuple[Value, int, list[str]]]:
        """Yield a field's name, its bytes in some of the decoded `values`, and its type in each of those."""
        if self._codec.has_schema:
            from flowstate.values.proto.sizes import field_sizes

            for entry, message in values:
                assert isinstance(entry.payload, bytes)
                for name, size, kind in field_sizes(message.DESCRIPTOR, entry.payload):
                    yield name, size, [kind]
            return
        columns: dict[tuple[Value, bool], list[Value]] = {}
        for entry, value in values:
            assert isinstance(entry.payload, bytes)
            if isinstance(value, dict):
                # Text with bare UTF-8 is nearer in size to binary YSON than to our text, which escapes it.
                is_binary = yson.is_binary(entry.payload) or not entry.payload.isascii()
                for name, item in value.items():
                    columns.setdefault((name, is_binary), []).append(item)
            else:
                yield WHOLE_VALUE, len(entry.payload), ["raw" if type(value) is bytes else yson.kind(value)]
        for (name, is_binary), items in columns.items():
            yield name, self._size(name, items, is_binary), list(map(yson.kind, items))

    def _size(self, name: Value, items: list[Value], is_binary: bool) -> int:
        """The total bytes of one field's `items`: each as `name=item;`, or as a cell if the state has its own table."""
        if self._state.owns_table:
            return sum(self._state.stored_sizes([{name: item} for item in items]))
        names = len(items) * (len(yson.dumps(name, is_binary)) + len("="))
        return names + len(yson.dumps(items, is_binary)) - len("[]")


class ByAge:
    """Adds up the sizes of one state's keys by when they were last written."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._keys = [0] * (len(_DAYS) + 1)
        self._bytes = [0] * (len(_DAYS) + 1)

    def add(self, rows: Sequence[KeyedRow], sizes: Sequence[int]) -> None:
        for (_, _, row), size in zip(rows, sizes, strict=True):
            if row and size:
                bucket = bisect.bisect_left(_DAYS, (self._now - row.get(WRITTEN_AT, -math.inf)) / 86_400)
                self._keys[bucket] += 1
                self._bytes[bucket] += size

    def result(self) -> tuple[AgeBucket, ...]:
        return tuple(map(AgeBucket, (*_DAYS, None), self._keys, self._bytes))


class ByColumn:
    """Adds up the sizes of one state's keys by their value in a column. A stray key of another shape is left out."""

    def __init__(self, state: StateSpec, column: str) -> None:
        self._position = state.key.positions[column]
        self._width = len(state.key.columns)
        self._groups: Heaviest[bytes] = Heaviest()

    @property
    def is_exact(self) -> bool:
        return self._groups.is_exact

    def add(self, rows: Sequence[KeyedRow], sizes: Sequence[int]) -> None:
        for (_, key, _), size in zip(rows, sizes, strict=True):
            if size and type(key) is list and len(key) == self._width:
                self._groups.add(order.encode(key[self._position]), 1, size)

    def result(self) -> tuple[GroupSize, ...]:
        return tuple(
            GroupSize(order.decode(value), count.keys, count.bytes)
            for value, count in self._groups.top(_MOST_GROUPS)
        )
