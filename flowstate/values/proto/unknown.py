"""Stored fields that a protobuf message's schema does not know: finding them, and keeping them through an edit."""

from __future__ import annotations

from typing import Any

from flowstate.errors import RefusedError
from flowstate.flow import text
from flowstate.reporting import shortened, spelled
from flowstate.values.proto import equality, reflection
from flowstate.values.proto.reflection import serialize
from flowstate.values.proto.schemaless import unknown_by_number


def find(message: Any, path: str = "") -> list[str]:
    """List a protobuf message's fields, at any depth, that its schema does not know, each as `path.number = value`."""
    if not reflection.may_hold_any(message.DESCRIPTOR) and serialize(_known(message)) == serialize(message):
        return []
    own = unknown_by_number(message).items()
    found = [f"{path}{number} = {shortened(text.one_line(value), 60)}" for number, value in own]
    if (inner := reflection.unpacked(message)) is not None:
        found += find(inner, f"{path}value.")
    for name, child in reflection.children(message):
        found += find(child, f"{path}{name}.")
    return found


def may_be_in(message: Any, payload: bytes) -> bool:
    """A quick test of whether a protobuf payload may hold unknown fields. `find` takes several times as long.

    `message` is the parsed payload, and loses its unknown fields in the test.
    """
    message.DiscardUnknownFields()
    has_any = b"/" in payload and reflection.may_hold_any(message.DESCRIPTOR)  # A type's URL has a slash.
    return has_any or len(message.SerializePartialToString()) != len(payload)


def carry(old: Any, new: Any) -> None:
    """Copy the fields that the schema does not know from an `old` protobuf message, at any depth, into its replacement.

    `new` was parsed from text, which cannot hold them. Raises RefusedError if it has no clear place for one.
    """
    _carry_packed(old, new)
    rest = reflection.copied(old)
    for field, _ in old.ListFields():
        carry_field(old, new, field)
        reflection.clear(rest, field)
    new.MergeFromString(serialize(rest))


def carry_field(old: Any, new: Any, field: Any) -> None:
    """Copy the unknown protobuf fields nested in one `field` of an `old` message into that field of its replacement."""
    if field.message_type is None:
        return
    name, before, after = reflection.name_of(field), reflection.get(old, field), reflection.get(new, field)
    if not reflection.is_repeated(field):
        _carry_child(before, after if reflection.is_set(new, field) else None, name)
    elif not reflection.is_map(field):
        _carry_items(before, after, name)
    elif reflection.kind(reflection.entry_fields(field)[1]) == "message":
        for key, item in reflection.entries(old, field).items():
            _carry_child(item, after[key] if not isinstance(key, bytes) and key in after else None, name)


def would_lose(name: str) -> RefusedError:
    """The error that refuses an edit because it would lose the unknown protobuf fields inside the field `name`."""
    one_field = spelled("plan_set(fields=…)", "--field")
    payload = spelled('Text(data, format="hex")', "--input-format hex")
    return RefusedError(
        f'"{name}" holds fields that this schema does not know, and the edit leaves no clear place for them. '
        f"Use the newer .proto file, edit one field with {one_field}, or replace the payload with {payload}."
    )


def _carry_child(old: Any, new: Any, name: str) -> None:
    if new is not None:
        carry(old, new)
    elif find(old):
        raise would_lose(name)


def _carry_items(old: Any, new: Any, name: str) -> None:
    """Copy the unknown fields in an `old` list of protobuf messages into its edited copy, `new`.

    Raises RefusedError if there are some and the items have changed, since they then cannot be matched.
    """
    if len(old) == len(new) and all(map(_same_when_known, old, new)):
        for before, after in zip(old, new, strict=True):
            after.CopyFrom(before)
    elif any(map(find, old)):
        raise would_lose(name)


def _same_when_known(old: Any, new: Any) -> bool:
    """Whether two protobuf messages are equal apart from the fields of `old` that the schema does not know."""
    trial = reflection.copied(new)
    try:
        carry(old, trial)
    except RefusedError:
        return False
    return equality.same(trial, old)


def _carry_packed(old: Any, new: Any) -> None:
    """If `old` is a protobuf Any, copy the unknown fields of the message in it to the message packed in `new`."""
    before = reflection.unpacked(old)
    if before is None or old.value == new.value:
        return
    after = reflection.unpacked(new) if new.type_url == old.type_url else None
    _carry_child(before, after, old.type_url)
    if after is not None:
        new.value = old.value if equality.same(after, before) else serialize(after)


def _known(message: Any) -> Any:
    """A copy of a protobuf message without the fields that its schema does not know."""
    copy = reflection.copied(message)
    copy.DiscardUnknownFields()
    return copy
