"""Decoding protobuf bytes with no schema, into fields that go by their numbers."""

from __future__ import annotations

from typing import Any

from google.protobuf import empty_pb2, unknown_fields
from google.protobuf.message import DecodeError

from flowstate.flow import yson
from flowstate.flow.yson import Value

_LENGTH_DELIMITED, _GROUP = 2, 3
_DEPTH = 16


def fields_by_number(payload: bytes, depth: int = 0) -> dict[str, Value]:
    """Decode protobuf bytes with no schema, into values by field number. Empty if the bytes are not a message."""
    try:
        return unknown_by_number(empty_pb2.Empty.FromString(payload), depth)
    except DecodeError:
        return {}


def unknown_by_number(message: Any, depth: int = 0) -> dict[str, Value]:
    """The values of a protobuf message's fields that its schema does not know, by number. A repeated one is a list."""
    return _collect(unknown_fields.UnknownFieldSet(message), depth)


def _collect(fields: Any, depth: int) -> dict[str, Value]:
    found: dict[str, list[Value]] = {}
    for field in fields:
        found.setdefault(str(field.field_number), []).append(_value(field, depth + 1))
    return {number: values[0] if len(values) == 1 else values for number, values in found.items()}


def _value(field: Any, depth: int) -> Value:
    """Guess the value of a protobuf field with no schema: a number, printable text, a nested message, or else bytes."""
    if field.wire_type == _GROUP:
        return _collect(field.data, depth)
    if field.wire_type != _LENGTH_DELIMITED:
        return field.data
    string = yson.from_bytes(field.data)
    if depth > _DEPTH or (isinstance(string, str) and string.isprintable()):
        return string
    return fields_by_number(field.data, depth) or string
