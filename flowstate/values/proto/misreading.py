"""Where one payload reads differently under two versions of its schema."""

from __future__ import annotations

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
    """A sentence for each field that comes out differently, given one payload as parsed by each schema."""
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
    """The pairs that are one field: by name, or else by number. Then the new fields on another's old number."""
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
    """A field's values by their place: a map's keys, a list's indexes, or 0."""
    if reflection.is_map(field):
        return {_plain(key): item for key, item in reflection.entries(message, field).items()}
    value = reflection.get(message, field)
    return dict(enumerate(value)) if reflection.is_repeated(field) else {0: value} if is_set else {}


def _compare(
    name: str, old: tuple[Any, Any], new: tuple[Any, Any], is_set: tuple[bool, bool]
) -> Iterator[str]:
    before, after = old[1], new[1]
    are_single = not (reflection.is_repeated(before) or reflection.is_repeated(after))
    olds, news = _values(*old, is_set[0] or are_single), _values(*new, is_set[1] or are_single)
    old_item, new_item = reflection.item_field(before), reflection.item_field(after)
    are_messages = old_item.message_type is not None and new_item.message_type is not None
    if olds.keys() != news.keys() or (are_messages and is_set[0] != is_set[1]):
        readings = (
            _shown(field, _values(message, field, has))
            for (message, field), has in zip((old, new), is_set, strict=True)
        )
        yield "{} was {}, and would read as {}".format(name, *readings)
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
            yield f"{where} was {_one(old_item, value)}, and would read as {_one(new_item, news[place])}"


def _is_same(before: Any, old: Any, after: Any, new: Any, is_set: bool) -> bool:
    if before.enum_type and after.enum_type and (name := reflection.enum_name(before, old)):
        return name in after.enum_type.values_by_name and after.enum_type.values_by_name[name].number == new
    if before.message_type or after.message_type:
        return not is_set
    if before.enum_type and reflection.kind(after) == "string":
        return False
    return bool(_plain(old) == _plain(new) or (old != old and new != new) or not (is_set or old or new))


def _plain(value: Any) -> Any:
    """A string and its bytes are one value."""
    return value.encode() if isinstance(value, str) else value


def _one(field: Any, value: Any) -> str:
    if field.enum_type and (name := reflection.enum_name(field, value)):
        return name
    return shortened(text.one_line(tree.single(field, value)), 60)


def _shown(field: Any, values: dict[Any, Any]) -> str:
    shown = [_one(reflection.item_field(field), value) for value in itertools.islice(values.values(), 10)]
    if reflection.is_map(field):
        shown = [f"{text.one_line(key)}: {value}" for key, value in zip(values, shown, strict=False)]
    return shortened(
        f"[{'; '.join(shown)}]" if reflection.is_repeated(field) else "".join(shown) or "no value"
    )


def unparsable(old: Any, new_class: Any) -> str:
    """A sentence for a message that the new schema cannot parse, with the field to blame."""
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
    """Whether a message holds a field, at any depth, that the new schema has under no name and number."""
    counterparts = dict(_counterparts(old.DESCRIPTOR, new_type)[0])
    for field, _ in old.ListFields():
        if field not in counterparts:
            return True
        inner = reflection.item_field(counterparts[field]).message_type
        children = (
            _values(old, field, True).values() if inner and reflection.item_field(field).message_type else ()
        )
        if any(has_removed_fields(child, inner) for child in children):
            return True
    return bool(unknown_by_number(old))
