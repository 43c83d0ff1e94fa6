"""Turning a protobuf message into plain maps and lists, in which a difference can be named by its field's path."""

from __future__ import annotations

import contextlib
import struct
from typing import Any

from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.values.fields import MessageKey
from flowstate.values.proto import reflection
from flowstate.values.proto.schemaless import unknown_by_number


def of(message: Any) -> Value:
    """A protobuf message as plain maps and lists, by field name, with its unknown fields too.

    A Timestamp or a Duration becomes its text, and an Any is unpacked.
    """
    unknown = {f"(unknown field {number})": value for number, value in unknown_by_number(message).items()}
    if not unknown and (time := time_text(message)):
        return time
    if (inner := reflection.unpacked(message)) is not None:
        fields = of(inner)
        return (
            {"@type": message.type_url}
            | (fields if isinstance(fields, dict) else {"value": fields})
            | unknown
        )
    known = {
        reflection.name_of(field): _field(message, field, value) for field, value in message.ListFields()
    }
    return known | unknown


def time_text(message: Any) -> str | None:
    """A protobuf Timestamp as a date, or a Duration in seconds. None for any other message, or a time out of range."""
    if message.DESCRIPTOR.full_name in reflection.TIMES:
        with contextlib.suppress(ValueError, OverflowError):
            return str(message.ToJsonString())
    return None


def _field(message: Any, field: Any, value: Any) -> Value:
    if reflection.is_map(field):
        value_field = reflection.entry_fields(field)[1]
        items = sorted(reflection.entries(message, field).items(), key=lambda entry: repr(entry[0]))
        return {map_key(key, value_field): single(value_field, item) for key, item in items}
    return [single(field, item) for item in value] if reflection.is_repeated(field) else single(field, value)


def map_key(key: Any, value_field: Any) -> Value:
    """A key of a protobuf map, as a step of a field's path."""
    if isinstance(key, bytes):
        return yson.from_bytes(key)
    if not isinstance(key, str):
        return str(key).lower()
    return MessageKey(key) if "." in key and value_field.message_type is not None else key


def single(field: Any, value: Any) -> Value:
    """One value of a protobuf field as plain data: a message as a map, an enum by its name, a float in few digits."""
    if field.message_type is not None:
        return of(value)
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return shortest(value) if field.type == field.TYPE_FLOAT else value


def shortest(number: float) -> float:
    """Round a 32-bit float to the shortest decimal that reads back as that float: 0.1, not 0.10000000149011612."""
    for digits in range(6, 10):
        rounded = float(f"{number:.{digits}g}")
        if struct.pack("<f", rounded) == struct.pack("<f", number):
            return rounded
    return number
