"""Removing a stored number that a proto2 enum does not list, once its field has been given a new value.

The parser keeps such a number among the unknown fields, which are written last. A reader with a newer schema would
then take it in place of the value that was set.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from flowstate.values.proto import reflection

_VARINT, _FIXED64, _LENGTH_DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)


@cache
def may_occur_in(descriptor: Any) -> bool:
    """Whether a message type may hold a proto2 enum, and so a number that the enum does not list."""
    enums = (field.enum_type for field in reflection.reachable_fields(descriptor))
    return reflection.may_hold_any(descriptor) or any(enum is not None and enum.is_closed for enum in enums)


def drop(message: Any, field: Any, key: Any = None) -> None:
    """Remove the stored numbers that a proto2 enum does not list from one field of a message, or one key of a map."""
    _drop_where(message, lambda stale, its_key: stale.number == field.number and key in (None, its_key))


def drop_overridden(message: Any) -> None:
    """Remove each stored number that a proto2 enum does not list, if its field, oneof or map key now has a value."""

    def is_overridden(field: Any, key: Any) -> bool:
        if reflection.is_map(field):
            return key in list(reflection.get(message, field))
        if field.containing_oneof is not None:
            return message.WhichOneof(field.containing_oneof.name) is not None
        return not reflection.is_repeated(field) and reflection.is_set(message, field)

    _drop_where(message, is_overridden)


def _drop_where(message: Any, test: Callable[[Any, Any], bool]) -> None:
    """Remove the stored numbers that a message's proto2 enums do not list, where `test(field, map_key)` is true."""
    fields = _enum_fields(message.DESCRIPTOR)
    if not fields:
        return
    records = reflection.records(reflection.serialize(message))
    kept = []
    for record in records:
        field = fields.get(record.field_number)
        unlisted = [] if field is None else _unlisted_keys(field, record)
        if not any(test(field, key) for key in unlisted):
            kept.append(record)
    if len(kept) < len(records):
        message.ParseFromString(b"".join(map(_encode, kept)))


@cache
def _enum_fields(descriptor: Any) -> dict[int, Any]:
    """A message type's fields that hold a closed (proto2) enum, alone or as a map's values, by field number."""
    fields = reflection.all_fields(descriptor)
    return {field.number: field for field in fields if (enum := _enum_of(field)) and enum.is_closed}


def _enum_of(field: Any) -> Any:
    return (reflection.entry_fields(field)[1] if reflection.is_map(field) else field).enum_type


def _unlisted_keys(field: Any, record: Any) -> list[Any]:
    """Find the numbers in one wire record of a proto2 enum field that the enum does not list.

    Gives the map key of each, which is None outside a map. The list is empty if the record has no such number.
    """
    key, numbers = None, [record]
    if reflection.is_map(field) and record.wire_type == _LENGTH_DELIMITED:
        key = (
            reflection.class_named(field.file.pool, field.message_type.full_name).FromString(record.data).key
        )
        numbers = [part for part in reflection.records(record.data) if part.field_number == 2]
    listed = {value.number % 2**32 for value in _enum_of(field).values}
    return [key for number in numbers if number.wire_type == _VARINT and number.data % 2**32 not in listed]


def _encode(record: Any) -> bytes:
    """The bytes of one protobuf field as it is on the wire, tag included, from a parsed record of it."""
    wire_type, data = record.wire_type, record.data
    if wire_type == _VARINT:
        body = _varint(data)
    elif wire_type == _LENGTH_DELIMITED:
        body = _varint(len(data)) + data
    elif wire_type == _GROUP:
        body = b"".join(map(_encode, data)) + _varint(record.field_number << 3 | _GROUP_END)
    else:
        body = data.to_bytes(4 if wire_type == _FIXED32 else 8, "little")
    return _varint(record.field_number << 3 | wire_type) + body


def _varint(number: int) -> bytes:
    *leading, last = (number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7))
    return bytes([*(group | 128 for group in leading), last])
