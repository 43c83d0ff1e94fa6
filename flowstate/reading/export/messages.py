"""The columns of protobuf messages, whose schema gives their types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from flowstate.errors import DecodeError
from flowstate.flow.column_types import ANY, ColumnType, MisfitError
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import MOST_LEVELS, WHOLE_VALUE, Columns, Convert, Field, optional
from flowstate.reporting import counted
from flowstate.values import printing
from flowstate.values.proto import reflection

# By FieldDescriptor.cpp_type.
_SCALARS = {1: "int32", 2: "int64", 3: "uint32", 4: "uint64", 5: "double", 6: "float", 7: "bool", 9: "utf8"}
# The seconds and the nanoseconds that protobuf allows.
_TIMES = {
    reflection.TIMESTAMP: ("timestamp", range(-62_135_596_800, 253_402_300_800), range(10**9)),
    reflection.DURATION: ("interval", range(-315_576_000_000, 315_576_000_001), range(1 - 10**9, 10**9)),
}


class MessageLayout:
    """A column for each field of a message type. One that stands for a single value, as a time does, has one."""

    def __init__(self, descriptor: Any) -> None:
        self._cut_times = 0
        members = {} if _is_one_value(descriptor) else self._members(descriptor, 1)
        self._readers = members or {WHOLE_VALUE: self._message(descriptor, 1)}

    def observe(self, values: Sequence[Value]) -> None:
        """The schema says all."""

    def fields(self) -> list[Field]:
        return [Field(name, cell_type, has_bytes=True) for name, (cell_type, _) in self._readers.items()]

    def columns(self, values: Sequence[Value]) -> Columns:
        return [list(map(read, values)) for _, read in self._readers.values()]

    def remarks(self) -> list[str]:
        cut = f"Nanoseconds were cut from {counted(self._cut_times, 'time')}: an export keeps microseconds."
        return [cut] if self._cut_times else []

    def _members(self, descriptor: Any, level: int) -> dict[str, tuple[ColumnType, Convert]]:
        """The type of each field, and what reads its cell from a message."""
        fields = reflection.all_fields(descriptor)
        return {reflection.name_of(field): self._field(field, level) for field in fields}

    def _field(self, field: Any, level: int) -> tuple[ColumnType, Convert]:
        get = partial(reflection.get, field=field) if field.is_extension else attrgetter(field.name)
        item_type, read = self._item(reflection.item_field(field), level + 2 * reflection.is_repeated(field))
        if reflection.is_map(field):
            pair = ColumnType("tuple", (self._item(reflection.entry_fields(field)[0], level)[0], item_type))
            return ColumnType("dict", (pair,)), partial(_pairs, field, read)
        if reflection.is_repeated(field):
            return ColumnType("list", (item_type,)), (
                (lambda message: list(map(read, get(message)))) if read else (lambda message: get(message)[:])
            )
        cell: Convert = (lambda message: read(get(message))) if read else get
        if not field.has_presence:
            return item_type, cell
        if field.is_extension:
            return optional(item_type), lambda message: cell(message) if message.HasExtension(field) else None
        name = field.name
        return optional(item_type), lambda message: cell(message) if message.HasField(name) else None

    def _item(self, field: Any, level: int) -> tuple[ColumnType, Convert | None]:
        """The type of one of a field's values, and what makes a cell of it unless it is one already."""
        if field.message_type is not None:
            return self._message(field.message_type, level)
        if field.enum_type is not None:
            names = {value.number: value.name for value in reversed(list(field.enum_type.values))}
            return ColumnType("utf8"), lambda number: names.get(number) or str(number)
        return ColumnType("string" if field.type == field.TYPE_BYTES else _SCALARS[field.cpp_type]), None

    def _message(self, descriptor: Any, level: int) -> tuple[ColumnType, Convert]:
        if descriptor.full_name in _TIMES:
            name, seconds, nanos = _TIMES[descriptor.full_name]
            return ColumnType(name), partial(self._microseconds, seconds, nanos)
        if reflection.is_wrapper(descriptor):
            return self._field(descriptor.fields[0], level)
        is_recursive = any(
            field.message_type == descriptor for field in reflection.reachable_fields(descriptor)
        )
        if is_recursive or _is_one_value(descriptor) or not descriptor.fields or level >= MOST_LEVELS:
            return optional(ANY), _as_json
        members = self._members(descriptor, level + 1)
        readers = [(name, read) for name, (_, read) in members.items()]
        struct = ColumnType("struct", tuple(cell_type for cell_type, _ in members.values()), tuple(members))
        return struct, lambda message: {name: read(message) for name, read in readers}

    def _microseconds(self, seconds: range, nanos: range, time: Any) -> int:
        if time.seconds not in seconds or time.nanos not in nanos:
            raise MisfitError(f"{time.seconds} s and {time.nanos} ns is no valid {time.DESCRIPTOR.name}")
        self._cut_times += time.nanos % 1000 != 0
        return int(time.seconds * 10**6 + int(time.nanos / 1000))


def _is_one_value(descriptor: Any) -> bool:
    return descriptor.full_name in (*_TIMES, reflection.ANY, *reflection.FREE_FORM) or reflection.is_wrapper(
        descriptor
    )


def _pairs(field: Any, read: Convert | None, message: Any) -> list[Value]:
    """A map's entries, in order of their keys: each process gives them another."""
    entries = reflection.entries(message, field)
    keys = sorted(entries, key=lambda key: (type(key) is bytes, key))
    return [(key, read(entries[key]) if read else entries[key]) for key in keys]


def _as_json(message: Any) -> Value:
    try:
        return printing.view(message)
    except DecodeError as error:
        raise MisfitError(f"a {message.DESCRIPTOR.full_name} goes as JSON, and {error}") from None
