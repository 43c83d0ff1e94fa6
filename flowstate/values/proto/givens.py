"""Converting the new value that a user gives for a protobuf field, as text or as a Python value, to its type."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from google.protobuf.message import Message

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.reporting import did_you_mean, shortened, spelled
from flowstate.values import json_view, scalars, syntax
from flowstate.values.proto import parsing, reflection, time_messages

_PLAIN_WRAPPERS = ("google.protobuf.StringValue", "google.protobuf.BoolValue")
_WRAPPER_AS_MESSAGE = re.compile(r"\{\s*(?:value\s*:.*)?\}", re.DOTALL)


class Given(Protocol):
    """A user's new value for a protobuf field, which is converted once the field's type is known."""

    def scalar(self, field: Any) -> Any:
        """Convert the user's new value to the type of a scalar protobuf field."""

    def fill(self, message: Any) -> None:
        """Fill an empty protobuf message from the user's value."""

    def fill_repeated(self, message: Any, field: Any) -> None:
        """Fill an empty list or map `field` of a protobuf message from the user's value."""


@dataclass(frozen=True)
class GivenText:
    """A new value for a protobuf field, as text from a command's option or from a CSV cell.

    In a cell, quotes around a string are part of the string.
    """

    text: str
    is_cell: bool

    def scalar(self, field: Any) -> Any:
        kind = reflection.kind(field)
        if kind == "enum":
            name = self.text.strip()
            return int(name) if name.lstrip("-").isdecimal() else enum_number(field.enum_type, name)
        if kind != "string":
            return GivenValue(scalars.parse_as(kind, self.text)).scalar(field)
        data = scalars.text_bytes(self.text if self.is_cell else scalars.unquoted(self.text))
        return data if field.type == field.TYPE_BYTES else data.decode()

    def fill(self, message: Any) -> None:
        text, descriptor = self.text.strip(), message.DESCRIPTOR
        is_spelled_out = not self.is_cell and _WRAPPER_AS_MESSAGE.fullmatch(text)
        if descriptor.full_name in _PLAIN_WRAPPERS and not is_spelled_out:
            message.value = self.scalar(descriptor.fields_by_name["value"])
        elif descriptor.full_name == "google.protobuf.BytesValue" and not text.startswith("{"):
            parsing.merge_json(message, scalars.unquoted(text))
        else:
            self._fill_from_document(message, text)

    @staticmethod
    def _fill_from_document(message: Any, text: str) -> None:
        """Fill an empty message from text that is JSON, protobuf's text format, or a bare value such as `1.5s`."""
        try:
            parsing.merge_json(message, syntax.parse_json(scalars.text_bytes(text)))
        except syntax.BadSyntaxError:
            if message.DESCRIPTOR.full_name.startswith("google.protobuf.") and not text.startswith("{"):
                parsing.merge_json(message, text)  # Such as 2030-01-01T00:00:00Z or 1.5s.
            else:
                parsing.merge_text(
                    message, text[1:-1] if text.startswith("{") and text.endswith("}") else text
                )

    def fill_repeated(self, message: Any, field: Any) -> None:
        name = reflection.name_of(field)
        try:
            parsing.merge_json(message, {name: syntax.parse_json(scalars.text_bytes(self.text))})
        except syntax.BadSyntaxError:
            if not self.text.lstrip().startswith("["):
                append = spelled(f'the path "{name}/end"', f"{name}/end=…")
                raise UsageError(f"it is repeated. Give a JSON list, or append with {append}") from None
            parsing.merge_text(message, f"{name}: {self.text}")


@dataclass(frozen=True)
class GivenValue:
    """A new value for a protobuf field, as a Python object.

    A str is a string, or the name of an enum's value, and is never parsed.
    """

    value: Any

    def scalar(self, field: Any) -> Any:
        value, wanted, given = self.value, reflection.kind(field), yson.kind(self.value)
        is_integer = given in ("int64", "uint64")
        if wanted == "enum" and isinstance(value, str):
            return enum_number(field.enum_type, value)
        if wanted == "double" and (is_integer or given == "double"):
            return Column(field.name, "float" if field.type == field.TYPE_FLOAT else "double").convert(value)
        if wanted in ("int64", "uint64", "enum") and (is_integer or given == "double"):
            if (integer := json_view.as_integer(value, wanted)) is not None:
                return int(integer)
        elif wanted == given == "boolean":
            return bool(value)
        elif wanted == "string" and (given == "string" or isinstance(value, bytearray)):
            data = yson.to_bytes(value) if given == "string" else bytes(value)
            return data if field.type == field.TYPE_BYTES else data.decode()
        raise self._misfit(f'"{field.name}", which is of type {wanted}')

    def fill(self, message: Any) -> None:
        value, descriptor = self.value, message.DESCRIPTOR
        name = descriptor.full_name
        if isinstance(value, Message) and value.DESCRIPTOR.full_name == name:
            message.MergeFromString(reflection.serialize(value))  # Its class may be from another pool.
        elif isinstance(value, Message) and name == reflection.ANY:
            message.Pack(value, deterministic=True)
        elif isinstance(value, datetime) and name == reflection.TIMESTAMP:
            if value.utcoffset() is None:
                raise UsageError("the datetime does not say its time zone. Give it tzinfo=timezone.utc.")
            message.FromDatetime(value)
        elif isinstance(value, timedelta) and name == reflection.DURATION:
            time_messages.fill(message, value // timedelta(microseconds=1) * 1000)
        elif name in reflection.FREE_FORM or (name == reflection.ANY and isinstance(value, dict)):
            parsing.merge_json(message, value)
        elif isinstance(value, Mapping):
            self._fill_fields(message)
        elif reflection.is_wrapper(descriptor):
            message.value = self.scalar(descriptor.fields_by_name["value"])
        else:
            raise self._misfit(f"a {name}")

    def _fill_fields(self, message: Any) -> None:
        names: dict[object, str] = {}
        for name, item in self.value.items():
            field, given = field_named(message.DESCRIPTOR, name), GivenValue(item)
            place = field.containing_oneof.name if field.containing_oneof else field.number
            if (first := names.setdefault(place, name)) != name:
                raise UsageError(f'"{first}" and "{name}" would replace each other. Keep one.')
            if reflection.is_repeated(field):
                given.fill_repeated(message, field)
            elif field.message_type is None:
                reflection.put(message, field, given.scalar(field))
            else:
                reflection.get(message, field).SetInParent()
                given.fill(reflection.get(message, field))

    def fill_repeated(self, message: Any, field: Any) -> None:
        value, items = self.value, reflection.get(message, field)
        if reflection.is_map(field):
            if not isinstance(value, Mapping):
                raise self._misfit(f'"{field.name}", which is a map')
            key_field, value_field = reflection.entry_fields(field)
            for name, item in value.items():
                key = GivenValue(name).scalar(key_field)
                if key in items:
                    raise UsageError(f"the map has the key {key!r} twice, as bytes and as str.")
                if value_field.message_type is None:
                    items[key] = GivenValue(item).scalar(value_field)
                else:
                    GivenValue(item).fill(items[key])
        elif not isinstance(value, Sequence) or isinstance(value, (str, bytes, bytearray)):
            raise self._misfit(f'"{field.name}", which is a list')
        elif field.message_type is None:
            items.extend([GivenValue(item).scalar(field) for item in value])
        else:
            for item in value:
                GivenValue(item).fill(items.add())

    def _misfit(self, place: str) -> UsageError:
        """The error for a value of the wrong type for a field, which `place` describes."""
        hint = " To remove a field, name it in unset=." if self.value is None else ""
        return UsageError(f"{shortened(repr(self.value))} does not fit {place}.{hint}")


def field_named(descriptor: Any, name: str) -> Any:
    """Find a message type's field or extension by its proto or JSON name, or raise UsageError with a suggestion."""
    if (field := reflection.fields_by_name(descriptor).get(name)) is None:
        names = list(map(reflection.name_of, reflection.all_fields(descriptor)))
        raise UsageError(f'{descriptor.full_name} has no field "{name}". {did_you_mean(f"{name}", names)}')
    return field


def enum_number(enum: Any, name: str) -> int:
    """The number of a protobuf enum's value, by its name. Raises UsageError, with a suggestion, for a wrong name."""
    numbers: dict[str, int] = {value.name: value.number for value in enum.values}
    if name not in numbers:
        raise UsageError(f'{enum.full_name} has no value "{name}". {did_you_mean(name, list(numbers))}')
    return numbers[name]
