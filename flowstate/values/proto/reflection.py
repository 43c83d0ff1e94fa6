"""Reading and changing a protobuf message of any type through its descriptors: fields, extensions, nested messages."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, empty_pb2, message_factory, unknown_fields
from google.protobuf.message import DecodeError

ANY = "google.protobuf.Any"
TIMESTAMP = "google.protobuf.Timestamp"
DURATION = "google.protobuf.Duration"
TIMES = (TIMESTAMP, DURATION)
STRUCT = "google.protobuf.Struct"
VALUE = "google.protobuf.Value"
LIST_VALUE = "google.protobuf.ListValue"
FREE_FORM = (STRUCT, VALUE, LIST_VALUE)

# By FieldDescriptor.cpp_type.
_KINDS = {
    **dict.fromkeys((1, 2), "int64"),
    **dict.fromkeys((3, 4), "uint64"),
    **dict.fromkeys((5, 6), "double"),
    7: "boolean",
    8: "enum",
    9: "string",
    10: "message",
}


def serialize(message: Any) -> bytes:
    """A protobuf message's bytes, with its maps sorted so that every process gives the same bytes.

    Required fields may be missing.
    """
    data: bytes = message.SerializePartialToString(deterministic=True)
    return data


def copied(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def records(payload: bytes) -> Any:
    """Split protobuf bytes into their fields with no schema. Each has a `field_number`, a `wire_type` and `data`."""
    return unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(payload))


def kind(field: Any) -> str:
    """The broad type of a protobuf field: "int64", "uint64", "double", "boolean", "string", "enum" or "message"."""
    return _KINDS[field.cpp_type]


def is_repeated(field: Any) -> bool:
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def is_wrapper(descriptor: Any) -> bool:
    """Whether a message type is one of protobuf's wrappers of a scalar, such as Int64Value."""
    return bool(descriptor.file.name == "google/protobuf/wrappers.proto")


def entry_fields(field: Any) -> tuple[Any, Any]:
    """The descriptors of the key and of the value of a protobuf map field."""
    by_name = field.message_type.fields_by_name
    return by_name["key"], by_name["value"]


def item_field(field: Any) -> Any:
    """The descriptor with the type of a protobuf field's items: a map's value field, or else the field itself."""
    return entry_fields(field)[1] if is_map(field) else field


def has_default(field: Any) -> bool:
    """Whether a protobuf field reads as a default value when it is unset.

    Lists, messages and the alternatives of a oneof do not.
    """
    has_alternatives = field.containing_oneof is not None and len(field.containing_oneof.fields) > 1
    return not (is_repeated(field) or field.message_type or has_alternatives)


def enum_name(field: Any, number: int) -> str | None:
    return next(iter(enum_names(field, number)), None)


def enum_names(field: Any, number: int) -> tuple[str, ...]:
    """A protobuf enum field's names for a number: its main name, then its aliases. Empty for an unlisted number."""
    return _names_by_number(field.enum_type).get(number, ())


@cache
def _names_by_number(enum: Any) -> dict[int, tuple[str, ...]]:
    names: dict[int, tuple[str, ...]] = {}
    for value in enum.values:
        names[value.number] = (*names.get(value.number, ()), value.name)
    return names


def type_name(field: Any) -> str:
    """A protobuf field's type as a .proto file names it, such as `sint32` or `shop.Cart`."""
    if named := field.message_type or field.enum_type:
        return str(named.full_name)
    return str(descriptor_pb2.FieldDescriptorProto.Type.Name(field.type)).removeprefix("TYPE_").lower()


def name_of(field: Any) -> str:
    """A protobuf field's name as it is printed. An extension's is its full name in brackets."""
    return f"[{field.full_name}]" if field.is_extension else str(field.name)


def all_fields(descriptor: Any) -> list[Any]:
    """The descriptors of a protobuf message type's fields, and of its known extensions."""
    extensions = descriptor.file.pool.FindAllExtensions(descriptor) if descriptor.is_extendable else ()
    return [*descriptor.fields, *extensions]


@cache
def fields_by_name(descriptor: Any) -> dict[str, Any]:
    """A protobuf message type's fields and extensions, under every name that JSON or the text format has for each."""
    fields = all_fields(descriptor)
    groups = {field.message_type.name: field for field in fields if field.type == field.TYPE_GROUP}
    in_json = {field.json_name: field for field in descriptor.fields}
    return groups | in_json | {name_of(field): field for field in fields}


@cache
def reachable_fields(descriptor: Any) -> list[Any]:
    """The fields of a protobuf message type, and of every type nested in it at any depth, except through an Any."""
    types, fields = [descriptor], []
    for current in types:
        own = all_fields(current)
        fields += own
        types += {field.message_type for field in own} - {None, *types}
    return fields


@cache
def may_hold_any(descriptor: Any) -> bool:
    """Whether a message type is a `google.protobuf.Any`, or has one at any depth."""
    return any(field.containing_type.full_name == ANY for field in reachable_fields(descriptor))


def get(message: Any, field: Any) -> Any:
    """The value of a protobuf message's field or extension, by its descriptor."""
    return message.Extensions[field] if field.is_extension else getattr(message, field.name)


def put(message: Any, field: Any, scalar: Any) -> None:
    """Set a protobuf message's scalar field or extension, by its descriptor."""
    if field.is_extension:
        message.Extensions[field] = scalar
    else:
        setattr(message, field.name, scalar)


def clear(message: Any, field: Any) -> None:
    if field.is_extension:
        message.ClearExtension(field)
    else:
        message.ClearField(field.name)


def is_set(message: Any, field: Any) -> bool:
    return any(listed.number == field.number for listed, _ in message.ListFields())


def entries(message: Any, field: Any) -> dict[Any, Any]:
    """The entries of a protobuf message's map field, as a dict.

    Protobuf cannot look up a proto2 key that is not UTF-8, so such a key's value is only a copy.
    """
    items = get(message, field)
    found = {key: items[key] for key in items if not isinstance(key, bytes)}
    if len(found) < len(items):
        copies = entry_messages(message, field)
        found |= {entry.key: entry.value for entry in copies if isinstance(entry.key, bytes)}
    return found


def entry_messages(message: Any, field: Any) -> list[Any]:
    """Copies of the entries of a protobuf map field, each as a message with a `key` and a `value`, as on the wire."""
    items = get(message, field)
    stored = (record.data for record in records(serialize(message)) if record.field_number == field.number)
    # What the parser did not take for an entry comes last, among the unknown fields.
    return list(map(items.GetEntryClass().FromString, itertools.islice(stored, len(items))))


def class_named(pool: Any, type_url: str) -> Any:
    """The protobuf class for an Any's type URL or a type's full name, or None if the descriptor pool lacks it."""
    try:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(type_url.rpartition("/")[2]))
    except KeyError:
        return None


def unpacked(message: Any) -> Any:
    """A copy of the message that is packed in a protobuf Any. None for a non-Any, or an Any that cannot be read."""
    if message.DESCRIPTOR.full_name != ANY:
        return None
    inner = class_named(message.DESCRIPTOR.file.pool, message.type_url)
    try:
        return None if inner is None else inner.FromString(message.value)
    except DecodeError:
        return None


def children(message: Any) -> Iterator[tuple[str, Any]]:
    """The messages directly inside a protobuf message, in its lists and maps too, each after its dotted path."""
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        name = name_of(field)
        if not is_repeated(field):
            yield name, value
        elif not is_map(field):
            yield from ((f"{name}.{index}", item) for index, item in enumerate(value))
        elif kind(entry_fields(field)[1]) == "message":
            yield from ((f"{name}.{key!r}", item) for key, item in entries(message, field).items())


def rewrite(message: Any, change: Callable[[Any], object]) -> Any:
    """Change a protobuf message in place, by calling `change` on it and on every message nested in it. Returns it.

    A message that is packed in an Any is changed too.
    """
    change(message)
    if (inner := unpacked(message)) is not None:
        message.value = serialize(rewrite(inner, change))
    for _, child in children(message):
        rewrite(child, change)
    return message
