"""Finding the fields of a stored protobuf message that a new version of its schema would read differently."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from flowstate.flow import text
from flowstate.reporting import shortened
from flowstate.values.proto import reflection, tree
from flowstate.values.proto.schemaless import unknown_by_number


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """A sentence for each field whose value would change under a new protobuf schema.

    `old` and `new` are the same stored bytes, parsed by the old schema and by the new.
    """
    inner = [reflection.unpacked(side) for side in (old, new)]
    if None not in inner:
        yield from differences(inner[0], inner[1], path)
        return
    if inner[0] is not None and new.DESCRIPTOR.full_name == reflection.ANY:
        yield f"{path}value was a {inner[0].DESCRIPTOR.full_name}, and the new schema cannot unpack it"
    held, read = ({field.number for field, _ in side.ListFields()} for side in (old, new))
    pairs, usurpers = _counterparts(old.DESCRIPTOR, new.DESCRIPTOR)
    for before, after in pairs:
        is_set = before.number in held, after.number in read
        if any(is_set) or reflection.has_default(before):
            yield from _compare(path + reflection.name_of(before), (old, before), (new, after), is_set)
    for before, after in usurpers:
        if after.number in read:
            value = _shown(after, _values(new, after, True))
            name, source = reflection.name_of(after), reflection.name_of(before)
            yield f"{path}{name} is new, and would read as {value}, the value of {source}"


@cache
def _counterparts(old_type: Any, new_type: Any) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
    """Match the fields of two versions of a protobuf message type, as two lists of (old field, new field).

    The first has the pairs that are the same field: by name, or else by number. The second has each new field that
    takes the number of an old one whose name lives on.
    """
    olds, news = (
        {reflection.name_of(own): own for own in reflection.all_fields(side)} for side in (old_type, new_type)
    )
    pairs = [(olds[name], news[name]) for name in olds if name in news]
    by_number = {own.number: own for own in olds.values()}
    usurpers: list[tuple[Any, Any]] = []
    for name, after in news.items():
        if name not in olds and (before := by_number.get(after.number)):
            (usurpers if reflection.name_of(before) in news else pairs).append((before, after))
    return sorted(pairs, key=lambda pair: pair[0].number), usurpers


def _values(message: Any, field: Any, is_set: bool) -> dict[Any, Any]:
    """The values in a protobuf field, as a dict: by key for a map, by index for a list, or else under 0 if set."""
    if reflection.is_map(field):
        return {_plain(key): item for key, item in reflection.entries(message, field).items()}
    value = reflection.get(message, field)
    return dict(enumerate(value)) if reflection.is_repeated(field) else {0: value} if is_set else {}


def _is_map_and_list(first: Any, second: Any) -> bool:
    """Whether one of two protobuf fields is a map, and the other holds plain messages that stand for its entries."""
    return bool(
        first.message_type and second.message_type and reflection.is_map(first) != reflection.is_map(second)
    )


def _entries(message: Any, field: Any, is_set: bool) -> list[Any]:
    """The messages in a field of a protobuf message, as a list. For a map they are its key-value entry messages."""
    if reflection.is_map(field):
        return reflection.entry_messages(message, field)
    return list(_values(message, field, is_set).values())


def _entries_by_key(
    old: tuple[Any, Any], new: tuple[Any, Any], is_set: tuple[bool, bool]
) -> list[dict[Any, Any]]:
    """Line up the entries of a protobuf field that is a map in one schema and a list in the other, to compare them.

    `old` and `new` are each a (message, field), and each gives a dict. Entries go by their map key, or by index if a
    key repeats or does not parse.
    """
    entry_class = reflection.get(*(old if reflection.is_map(old[1]) else new)).GetEntryClass()
    sides = []
    for entries in (_entries(*old, is_set[0]), _entries(*new, is_set[1])):
        by_key = {}
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            by_key = {_plain(entry_class.FromString(reflection.serialize(own)).key): own for own in entries}
        sides.append(by_key if len(by_key) == len(entries) else dict(enumerate(entries)))
    return sides


def _compare(
    name: str, old: tuple[Any, Any], new: tuple[Any, Any], is_set: tuple[bool, bool]
) -> Iterator[str]:
    """A sentence for each way in which one protobuf field reads differently under an old and a new schema.

    `old` and `new` are each a (message, field).
    """
    before, after = old[1], new[1]
    are_single = not (reflection.is_repeated(before) or reflection.is_repeated(after))
    if _is_map_and_list(before, after):
        olds, news = _entries_by_key(old, new, is_set)
        old_item, new_item = before, after
    else:
        olds, news = _values(*old, is_set[0] or are_single), _values(*new, is_set[1] or are_single)
        old_item, new_item = reflection.item_field(before), reflection.item_field(after)
    are_messages = old_item.message_type is not None and new_item.message_type is not None
    if olds.keys() != news.keys() or (is_set[0] != is_set[1] and _presence_counts(old, new)):
        held, read = _values(*old, is_set[0]), _values(*new, is_set[1])
        was, now = _shown(before, held), _shown(after, read)
        if was == now and len(held) != len(read):
            was, now = f"a list of {len(held):,}", f"one of {len(read):,}"
        yield _sentence(name, was, now)
        return
    for place, value in olds.items():
        where = (
            f"{name}/{text.printable_name(place) if isinstance(place, bytes) else place}"
            if reflection.is_repeated(before)
            else name
        )
        if are_messages:
            yield from differences(value, news[place], f"{where}/")
        elif not _is_same(old_item, value, new_item, news[place], any(is_set)):
            yield _sentence(where, *_told_apart(old_item, value, new_item, news[place]))


def _presence_counts(*sides: tuple[Any, Any]) -> bool:
    """Whether each protobuf (message, field) can tell an unset field from one set to its default, as a oneof can."""
    return all(
        field.has_presence and not message.DESCRIPTOR.GetOptions().map_entry for message, field in sides
    )


def _sentence(name: str, was: str, now: str) -> str:
    return f"{name} was {was}, and would read as {now if now != was else 'another value that starts alike'}"


def _told_apart(before: Any, old: Any, after: Any, new: Any) -> tuple[str, str]:
    """A protobuf field's `old` and `new` values as text for a report, in enough detail to show that they differ.

    `before` and `after` are the field in the old schema and in the new.
    """
    was, now = _one(before, old), _one(after, new)
    if was != now:
        return was, now
    if before.enum_type and after.enum_type:
        was, now = (
            " or ".join(reflection.enum_names(before, old)),
            " or ".join(reflection.enum_names(after, new)),
        )
        return was, now
    if isinstance(old, (str, bytes)) and type(old) is type(new):
        start = next(at for at in itertools.count() if old[at : at + 1] != new[at : at + 1])
        return f"…{_one(before, old[start:])}", f"…{_one(after, new[start:])}"
    return f"the {reflection.type_name(before)} {old!r}", f"the {reflection.type_name(after)} {new!r}"


def _is_same(before: Any, old: Any, after: Any, new: Any, is_set: bool) -> bool:
    """Whether a stored value means the same under two versions of a protobuf schema.

    The old schema's field `before` reads it as `old`, and the new one's field `after` as `new`.
    """
    if before.enum_type and after.enum_type:
        return _is_same_enum_value(before, old, after, new)
    if before.message_type or after.message_type:
        return not is_set
    if before.enum_type and reflection.kind(after) == "string":
        return False
    return bool(_plain(old) == _plain(new) or (old != old and new != new) or not (is_set or old or new))


def _is_same_enum_value(before: Any, old: int, after: Any, new: int) -> bool:
    """Whether a stored enum value means the same in an old protobuf schema's field, `before`, and in `after`.

    Its names decide, if the new enum has any of them. Otherwise it may be renamed, but not to another value's name.
    """
    old_names, new_names = reflection.enum_names(before, old), reflection.enum_names(after, new)
    if kept := [name for name in old_names if name in after.enum_type.values_by_name]:
        return all(name in new_names for name in kept)
    is_taken = any(name in before.enum_type.values_by_name for name in new_names)
    return old == new and not is_taken and bool(new_names or not old_names)


def _plain(value: Any) -> Any:
    """A str as its UTF-8 bytes, and any other value as it is, so that a string and its bytes compare equal."""
    return value.encode() if isinstance(value, str) else value


def _one(field: Any, value: Any) -> str:
    """One value of a protobuf field as short text, for a report."""
    if field.enum_type and (name := reflection.enum_name(field, value)):
        return name
    return shortened(text.one_line(tree.single(field, value)), 60)


def _shown(field: Any, values: dict[Any, Any]) -> str:
    """The values of a protobuf field as short text, for a report: at most ten of a list or a map."""
    shown = [_one(reflection.item_field(field), value) for value in itertools.islice(values.values(), 10)]
    if reflection.is_map(field):
        shown = [f"{text.one_line(key)}: {value}" for key, value in zip(values, shown, strict=False)]
    return shortened(
        f"[{'; '.join(shown)}]" if reflection.is_repeated(field) else "".join(shown) or "no value"
    )


def unparsable(old: Any, new_class: Any) -> str:
    """Explain why a new protobuf class cannot parse an old message's bytes, in a sentence naming the field to blame."""
    for field, _ in old.ListFields():
        alone = reflection.copied(old)
        for other, _ in old.ListFields():
            if other is not field:
                reflection.clear(alone, other)
        try:
            new_class.FromString(reflection.serialize(alone))
        except (DecodeError, UnicodeDecodeError):
            was = _shown(field, _values(old, field, True))
            return f"{reflection.name_of(field)} was {was}, and would not parse, so that no field has a value"
    return "it would not parse, so that no field has a value"


def has_removed_fields(old: Any, new_type: Any) -> bool:
    """Whether an old protobuf message holds a field, at any depth, that the new type has by neither name nor number."""
    counterparts = dict(_counterparts(old.DESCRIPTOR, new_type)[0])
    for field, _ in old.ListFields():
        if field not in counterparts:
            return True
        if _is_map_and_list(field, after := counterparts[field]):
            inner, children = after.message_type, _entries(old, field, True)
        else:
            inner = reflection.item_field(after).message_type
            are_messages = inner and reflection.item_field(field).message_type
            children = list(_values(old, field, True).values()) if are_messages else []
        if any(has_removed_fields(child, inner) for child in children):
            return True
    return bool(unknown_by_number(old))
