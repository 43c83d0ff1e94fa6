"""Finding and printing protobuf string fields that are not UTF-8.

A proto2 payload may hold them, and protobuf's text and JSON code cannot handle them.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from flowstate.values.proto import reflection, source


def find(message: Any) -> str | None:
    """The dotted path of a string field in a protobuf message that is not valid UTF-8, or None if all are valid."""
    for field, value in message.ListFields():
        if reflection.is_map(field):
            items = reflection.entries(message, field)
            parts = list(zip(reflection.entry_fields(field), (items, items.values()), strict=True))
        else:
            parts = [(field, value if reflection.is_repeated(field) else [value])]
        if any(part.type == part.TYPE_STRING and bytes in map(type, values) for part, values in parts):
            return reflection.name_of(field)
    for name, child in reflection.children(message):
        if path := find(child):
            return f"{name}.{path}"
    inner = reflection.unpacked(message)
    return None if inner is None else find(inner)


@cache
def tolerant_class(descriptor: Any) -> Any:
    """A variant of a protobuf message type that can print and parse strings that are not UTF-8.

    It has the same payloads and text format, but its proto2 strings are bytes and their maps are lists.
    """
    files = source.schema_files(descriptor)
    for file in files:
        if file.syntax != "proto3" and not file.name.startswith("google/protobuf/"):
            _make_tolerant(file.extension, file.message_type)
    return reflection.class_named(source.new_pool(files, descriptor.file.name), descriptor.full_name)


def _make_tolerant(fields: Iterable[Any], messages: Iterable[Any]) -> None:
    """Edit a protobuf schema in place, at every depth, so that strings become bytes and maps become lists."""
    for field in fields:
        if field.type == field.TYPE_STRING:
            field.type = field.TYPE_BYTES
            field.ClearField("default_value")
    for message in messages:
        message.options.ClearField("map_entry")
        _make_tolerant([*message.field, *message.extension], message.nested_type)
