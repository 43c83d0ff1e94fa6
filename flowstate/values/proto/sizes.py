"""Measuring how many bytes each field of a stored protobuf message takes."""

from __future__ import annotations

from functools import cache
from typing import Any

from flowstate.values.proto import reflection

_VARINT, _FIXED64, _LENGTH_DELIMITED, _GROUP = 0, 1, 2, 3


def field_sizes(descriptor: Any, payload: bytes) -> list[tuple[str, int, str]]:
    """The name, size in bytes and type of each top-level field in a stored protobuf message.

    A size includes the field's tags. Names and types are spelled as in the preview of a write.
    """
    sizes: dict[int, int] = {}
    for record in reflection.records(payload):
        sizes[record.field_number] = sizes.get(record.field_number, 0) + _size(record)
    known = _names_and_kinds(descriptor)
    return [
        (name, size, kind)
        for number, size in sizes.items()
        for name, kind in [known.get(number) or (f"(unknown field {number})", "unknown")]
    ]


@cache
def _names_and_kinds(descriptor: Any) -> dict[int, tuple[str, str]]:
    return {
        field.number: (reflection.name_of(field), _kind(field)) for field in reflection.all_fields(descriptor)
    }


def _kind(field: Any) -> str:
    """The YSON type that a protobuf field is shown as: an enum or a time is a "string", and a message a "map"."""
    if reflection.is_repeated(field):
        return "map" if reflection.is_map(field) else "list"
    if field.enum_type or reflection.type_name(field) in (reflection.TIMESTAMP, reflection.DURATION):
        return "string"
    return "map" if field.message_type else reflection.kind(field)


def _size(record: Any) -> int:
    """The bytes that one record of a protobuf field takes on the wire, with its tag."""
    tag, wire_type = _varint_size(record.field_number << 3), record.wire_type
    if wire_type == _VARINT:
        return tag + _varint_size(record.data)
    if wire_type == _LENGTH_DELIMITED:
        return tag + _varint_size(len(record.data)) + len(record.data)
    if wire_type == _GROUP:
        return 2 * tag + sum(map(_size, record.data))
    return tag + (8 if wire_type == _FIXED64 else 4)


def _varint_size(number: int) -> int:
    return max((number.bit_length() + 6) // 7, 1)
