"""The columns of protobuf messages, whose schema gives their types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from flowstate.errors import DecodeError
from flowstate.flow.column_types import ANY, ColumnType, MisfitError
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import MOST_LEVELS, WHOLE_VALUE, Columns, Convert, Field, optional
from flowstate.reporting import Tally
from flowstate.values import printing
from flowstate.values.proto import reflection, time_messages

# By FieldDescriptor.cpp_type.
_SCALARS = {1: "int32", 2: "int64", 3: "uint32", 4: "uint64", 5: "double", 6: "float", 7: "bool", 9: "utf8"}
# The type of each one's column, and the nanoseconds that protobuf allows in it.
_TIMES = {
    reflection.TIMESTAMP: ("timestamp", range(10**9)),
    reflection.DURATION: ("interval", range(1 - 10**9, 10**9)),
}


class _Member(NamedTuple):
    """How one protobuf field is exported: the name and type of its column, or of its member in a struct.

    `read` converts the field's value to a cell, and is None if the value needs no conversion.
    """

    name: str
    type: ColumnType
    unset: Value
    read: Convert | None


class MessageLayout:
    """Turns protobuf messages into columns, one for each field. A message that is one value, as a time is, has one.

    Only the fields that are set are visited, so a wide schema costs little.
    """

    def __init__(self, descriptor: Any) -> None:
        self._cut_times = 0
        self._columns = {} if _is_one_value(descriptor) else self._members(descriptor, 1)
        self._whole_type, self._read_whole = self._message(descriptor, 1)

    def observe(self, values: Sequence[Value]) -> None:
        """Ignore the values from which an export could infer its columns: a protobuf schema already gives them."""

    def fields(self) -> list[Field]:
        types = {member.name: member.type for member in self._columns.values()} or {
            WHOLE_VALUE: self._whole_type
        }
        return [Field(name, cell_type, has_bytes=True) for name, cell_type in types.items()]

    def columns(self, values: Sequence[Value]) -> Columns:
        if not self._columns:
            return [list(map(self._read_whole, values))]
        columns = {
            field: ([member.unset] * len(values), member.read) for field, member in self._columns.items()
        }
        for index, message in enumerate(values):
            for field, value in message.ListFields():
                cells, read = columns[field]
                cells[index] = read(value) if read else value
        return [cells for cells, _ in columns.values()]

    def remarks(self) -> list[Tally]:
        cut = Tally("Nanoseconds were cut from ", self._cut_times, "time", ": an export keeps microseconds.")
        return [cut] if self._cut_times else []

    def _members(self, descriptor: Any, level: int) -> dict[Any, _Member]:
        return {field: self._member(field, level) for field in reflection.all_fields(descriptor)}

    def _member(self, field: Any, level: int) -> _Member:
        name = reflection.name_of(field)
        item_type, read = self._item(reflection.item_field(field), level + 2 * reflection.is_repeated(field))
        if reflection.is_map(field):
            pair = ColumnType("tuple", (self._item(reflection.entry_fields(field)[0], level)[0], item_type))
            return _Member(name, ColumnType("dict", (pair,)), [], partial(_pairs, read))
        if reflection.is_repeated(field):
            as_list: Convert = (lambda items: list(map(read, items))) if read else itemgetter(slice(None))
            return _Member(name, ColumnType("list", (item_type,)), [], as_list)
        if field.has_presence:
            return _Member(name, optional(item_type), None, read)
        return _Member(name, item_type, read(field.default_value) if read else field.default_value, read)

    def _item(self, field: Any, level: int) -> tuple[ColumnType, Convert | None]:
        """The export type for one value of a protobuf field, and the function, if any, that makes a cell of it."""
        if field.message_type is not None:
            return self._message(field.message_type, level)
        if field.enum_type is not None:
            names = {value.number: value.name for value in reversed(list(field.enum_type.values))}
            return ColumnType("utf8"), lambda number: names.get(number) or str(number)
        return ColumnType("string" if field.type == field.TYPE_BYTES else _SCALARS[field.cpp_type]), None

    def _message(self, descriptor: Any, level: int) -> tuple[ColumnType, Convert]:
        if descriptor.full_name in _TIMES:
            name, nanos = _TIMES[descriptor.full_name]
            seconds = time_messages.SECONDS[descriptor.full_name]
            return ColumnType(name), partial(self._microseconds, seconds, nanos)
        if reflection.is_wrapper(descriptor):
            return self._item(descriptor.fields[0], level)[0], attrgetter("value")
        is_recursive = any(
            field.message_type == descriptor for field in reflection.reachable_fields(descriptor)
        )
        if is_recursive or _is_one_value(descriptor) or not descriptor.fields or level >= MOST_LEVELS:
            return optional(ANY), _as_json
        members = self._members(descriptor, level + 1)
        unset = {member.name: member.unset for member in members.values()}
        struct = ColumnType("struct", tuple(member.type for member in members.values()), tuple(unset))
        return struct, partial(_struct, members, unset)

    def _microseconds(self, seconds: range, nanos: range, time: Any) -> int:
        if time.seconds not in seconds or time.nanos not in nanos:
            raise MisfitError(f"{time.seconds} s and {time.nanos} ns is no valid {time.DESCRIPTOR.name}")
        self._cut_times += time.nanos % 1000 != 0
        return int(time.seconds * 10**6 + int(time.nanos / 1000))


def _is_one_value(descriptor: Any) -> bool:
    return descriptor.full_name in (*_TIMES, reflection.ANY, *reflection.FREE_FORM) or reflection.is_wrapper(
        descriptor
    )


def _struct(members: dict[Any, _Member], unset: dict[str, Value], message: Any) -> dict[str, Value]:
    cells = unset.copy()
    for field, value in message.ListFields():
        name, _, _, read = members[field]
        cells[name] = read(value) if read else value
    return cells


def _pairs(read: Convert | None, entries: Any) -> list[Value]:
    """A protobuf map's entries as pairs, sorted by key, since each process gives them in another order."""
    keys = list(entries)
    if bytes in map(type, keys):
        raise MisfitError("the key of a map in it is not UTF-8")
    return [(key, read(entries[key]) if read else entries[key]) for key in sorted(keys)]


def _as_json(message: Any) -> Value:
    try:
        return printing.view(message)
    except DecodeError as error:
        raise MisfitError(f"a {message.DESCRIPTOR.full_name} goes as JSON, and {error}") from None
