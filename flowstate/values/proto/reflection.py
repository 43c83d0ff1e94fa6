"""Reaching into a message of any type: its fields, its extensions, and the messages inside it."""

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
    """A message's bytes, with its maps in order: otherwise each process gives them a new one."""
    data: bytes = message.SerializePartialToString(deterministic=True)
    return data


def copied(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def records(payload: bytes) -> Any:
    """The fields of a payload as they are on the wire, each with a number, a wire type and its data."""
    return unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(payload))


def kind(field: Any) -> str:
    """The YSON kind of a field's values, or else "enum" or "message"."""
    return _KINDS[field.cpp_type]


def is_repeated(field: Any) -> bool:
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def is_wrapper(descriptor: Any) -> bool:
    return bool(descriptor.file.name == "google/protobuf/wrappers.proto")


def entry_fields(field: Any) -> tuple[Any, Any]:
    """The fields of a map's key and value."""
    by_name = field.message_type.fields_by_name
    return by_name["key"], by_name["value"]


def item_field(field: Any) -> Any:
    """The field that has the type of a field's values: itself, or a map's value field."""
    return entry_fields(field)[1] if is_map(field) else field


def has_default(field: Any) -> bool:
    """Whether a field that is unset reads as a value. Among the alternatives of a oneof, none does."""
    has_alternatives = field.containing_oneof is not None and len(field.containing_oneof.fields) > 1
    return not (is_repeated(field) or field.message_type or has_alternatives)


def enum_name(field: Any, number: int) -> str | None:
    return next(iter(enum_names(field, number)), None)


def enum_names(field: Any, number: int) -> tuple[str, ...]:
    """A number's name and then its aliases. A number that the enum does not list has none."""
    return _names_by_number(field.enum_type).get(number, ())


@cache
def _names_by_number(enum: Any) -> dict[int, tuple[str, ...]]:
    names: dict[int, tuple[str, ...]] = {}
    for value in enum.values:
        names[value.number] = (*names.get(value.number, ()), value.name)
    return names


def type_name(field: Any) -> str:
    """A field's type, as a .proto file names it."""
    if named := field.message_type or field.enum_type:
        return str(named.full_name)
    return str(descriptor_pb2.FieldDescriptorProto.Type.Name(field.type)).removeprefix("TYPE_").lower()


def name_of(field: Any) -> str:
    """A field's name as it is printed: an extension's is its full name in brackets."""
    return f"[{field.full_name}]" if field.is_extension else str(field.name)


def all_fields(descriptor: Any) -> list[Any]:
    """A message type's fields, and its known extensions."""
    extensions = descriptor.file.pool.FindAllExtensions(descriptor) if descriptor.is_extendable else ()
    return [*descriptor.fields, *extensions]


@cache
def fields_by_name(descriptor: Any) -> dict[str, Any]:
    """Each field under every name that JSON or the text format has for it."""
    fields = all_fields(descriptor)
    groups = {field.message_type.name: field for field in fields if field.type == field.TYPE_GROUP}
    in_json = {field.json_name: field for field in descriptor.fields}
    return groups | in_json | {name_of(field): field for field in fields}


@cache
def reachable_fields(descriptor: Any) -> list[Any]:
    """The fields of a message type, and of every type that it can hold other than through an Any."""
    types, fields = [descriptor], []
    for current in types:
        own = all_fields(current)
        fields += own
        types += {field.message_type for field in own} - {None, *types}
    return fields


@cache
def may_hold_any(descriptor: Any) -> bool:
    return any(field.containing_type.full_name == ANY for field in reachable_fields(descriptor))


def get(message: Any, field: Any) -> Any:
    return message.Extensions[field] if field.is_extension else getattr(message, field.name)


def put(message: Any, field: Any, scalar: Any) -> None:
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
    """The entries of a map. No lookup takes a proto2 key that is not UTF-8, so its value is only a copy."""
    items = get(message, field)
    found = {key: items[key] for key in items if not isinstance(key, bytes)}
    if len(found) < len(items):
        copies = entry_messages(message, field)
        found |= {entry.key: entry.value for entry in copies if isinstance(entry.key, bytes)}
    return found


def entry_messages(message: Any, field: Any) -> list[Any]:
    """Copies of a map's entries as the messages that they are on the wire, each with a `key` and a `value`."""
    items = get(message, field)
    stored = (record.data for record in records(serialize(message)) if record.field_number == field.number)
    # What the parser did not take for an entry comes last, among the unknown fields.
    return list(map(items.GetEntryClass().FromString, itertools.islice(stored, len(items))))


def class_named(pool: Any, type_url: str) -> Any:
    """The class that an Any names, or None if the schema lacks it."""
    try:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(type_url.rpartition("/")[2]))
    except KeyError:
        return None


def unpacked(message: Any) -> Any:
    """A copy of the message in an Any. None for any other message, and for an Any that cannot be read."""
    if message.DESCRIPTOR.full_name != ANY:
        return None
    inner = class_named(message.DESCRIPTOR.file.pool, message.type_url)
    try:
        return None if inner is None else inner.FromString(message.value)
    except DecodeError:
        return None


def children(message: Any) -> Iterator[tuple[str, Any]]:
    """The messages in a message's fields, each with its path."""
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
    """Call `change` on a message and on each one inside it, in an Any too. Returns the message."""
    change(message)
    if (inner := unpacked(message)) is not None:
        message.value = serialize(rewrite(inner, change))
    for _, child in children(message):
        rewrite(child, change)
    return message
