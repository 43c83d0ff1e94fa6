"""Making a message of a new schema from an old message, or from a YSON map, by the names of fields."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message import Message

from flowstate.flow import text, yson
from flowstate.reporting import shortened, spelled
from flowstate.values.proto import fitting, reflection
from flowstate.values.proto.fitting import EnumValue
from flowstate.values.proto.renaming import NO_RULES, Rules
from flowstate.values.proto.schemaless import unknown_by_number


class NoPlaceError(Exception):
    """A value that the new schema cannot hold. Its `path` grows as the error leaves each message."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        subject = f'"{self.path}"' if self.path else "the value"
        return f"{subject} {self.problem}."


class _Place(NamedTuple):
    """A field, with what is slow to ask of its descriptor. `item` is the field that has the type of its values."""

    field: Any
    name: str
    item: Any
    is_map: bool
    is_repeated: bool
    is_message: bool
    is_enum: bool
    # Two values with one claim would overwrite each other.
    claim: str


@cache
def _place(field: Any) -> _Place:
    item, name = reflection.item_field(field), reflection.name_of(field)
    claim = f"the oneof {field.containing_oneof.name}" if field.containing_oneof else f'"{name}"'
    is_message, is_enum = item.message_type is not None, item.enum_type is not None
    return _Place(
        field, name, item, item is not field, reflection.is_repeated(field), is_message, is_enum, claim
    )


@cache
def _places(descriptor: Any) -> dict[str, _Place]:
    return {place.name: place for place in map(_place, reflection.all_fields(descriptor))}


def convert(old: Any, new: Any, rules: Rules) -> Any:
    """Fill the empty message `new` from `old`, and return it. Raises NoPlaceError rather than lose anything."""
    if isinstance(old, Message) and _convert_any(old, new, rules):
        return new
    places, claimed = _places(new.DESCRIPTOR), dict[str, str]()
    for name, value in _fields(old, new.DESCRIPTOR, rules) if isinstance(old, Message) else _entries(old):
        if (rule := rules.at(name)).is_dropped:
            continue
        try:
            if (place := places.get(rule.new_name or name)) is None:
                raise NoPlaceError(f"has no place in {new.DESCRIPTOR.full_name}. {_advice()}")
            if (rival := claimed.setdefault(place.claim, name)) != name:
                raise NoPlaceError(f'and "{rival}" both have a value for {place.claim}, which holds one')
            _fill(new, place, value, rule)
        except NoPlaceError as error:
            error.path = f"{name}/{error.path}".rstrip("/")
            raise
    return new


def _advice() -> str:
    return f"Say what becomes of it with {spelled('rename= or drop=', '--rename or --drop')}"


def _convert_any(old: Any, new: Any, rules: Rules) -> bool:
    """Convert what an Any holds, if both schemas know its type. Otherwise it is copied as any message is."""
    if new.DESCRIPTOR.full_name != reflection.ANY or (inner := reflection.unpacked(old)) is None:
        return False
    if (inner_class := reflection.class_named(new.DESCRIPTOR.file.pool, old.type_url)) is None:
        return False
    new.type_url, new.value = old.type_url, reflection.serialize(convert(inner, inner_class(), NO_RULES))
    return True


def _fields(message: Any, new_type: Any, rules: Rules) -> Iterator[tuple[str, Any]]:
    """A message's values by name, and the defaults of its unset fields where the new type's differ."""
    for number in unknown_by_number(message):
        if not rules.at(number).is_dropped:
            option = spelled("drop=", "--drop")
            raise NoPlaceError(
                f"is a field that the old schema does not know. Use a newer one, or {option}", number
            )
    listed = message.ListFields()
    for field, value in listed:
        place = _place(field)
        if place.is_map:
            entries = reflection.entries(message, field).items()
            yield place.name, _Map((key, _named(place, item)) for key, item in entries)
        elif place.is_repeated:
            yield place.name, [_named(place, item) for item in value]
        else:
            yield place.name, _named(place, value)
    for place in _changed_defaults(message.DESCRIPTOR, new_type, rules):
        if all(field is not place.field for field, _ in listed):
            yield place.name, _named(place, place.field.default_value)


class _Map(dict[Any, Any]):
    """A protobuf map, whose keys are data. Those of a YSON map may be the names of fields."""


def _named(place: _Place, value: Any) -> Any:
    return EnumValue(reflection.enum_name(place.item, value), value) if place.is_enum else value


@cache
def _changed_defaults(old_type: Any, new_type: Any, rules: Rules) -> list[_Place]:
    """The fields whose default would read as something else, were they left unset."""
    changed = []
    for name, old in _places(old_type).items():
        new = _places(new_type).get(rules.at(name).new_name or name)
        if new is None or new.is_message or not reflection.has_default(old.field):
            continue
        before, after = old.field.default_value, new.field.default_value
        if old.is_enum and (new.is_enum or reflection.kind(new.item) == "string"):
            before = reflection.enum_name(old.field, before)
            before = rules.at(name).at(f"{before}").new_name or before
            after = reflection.enum_name(new.field, after) if new.is_enum and not new.is_repeated else after
        if before != after and (before or after):
            changed.append(old)
    return changed


def _entries(node: Any) -> Iterator[tuple[str, Any]]:
    """A YSON map's values by name. A null is no value."""
    _check_has_no_attributes(node)
    if not isinstance(node, Mapping) or isinstance(node, _Map):
        raise NoPlaceError(f"is {_shown(node)}, and a message is made from a map of fields")
    for name, value in node.items():
        if value is not None and not (isinstance(value, yson.Entity) and not yson.attributes(value)):
            yield text.printable_name(name), value


def _fill(message: Any, place: _Place, value: Any, rules: Rules) -> None:
    if place.is_map or place.is_repeated:
        _check_has_no_attributes(value)
        (_fill_map if place.is_map else _fill_list)(reflection.get(message, place.field), place, value, rules)
        return
    if isinstance(value, list):
        _check_has_no_attributes(value)
        if len(value) > 1:
            raise NoPlaceError(f"has {len(value):,} items, and its new field holds one")
        if not value:
            return
        value = value[0]
    if place.is_message:
        child = reflection.get(message, place.field)
        child.SetInParent()
        _fill_message(child, value, rules)
    elif (scalar := _scalar(place.item, value, rules)) is not None:
        reflection.put(message, place.field, scalar)


def _fill_list(items: Any, place: _Place, value: Any, rules: Rules) -> None:
    for item in value if isinstance(value, list) else [value]:
        if place.is_message:
            _fill_message(items.add(), item, rules)
        elif (scalar := _scalar(place.item, item, rules)) is not None:
            items.append(scalar)


def _fill_map(items: Any, place: _Place, value: Any, rules: Rules) -> None:
    if not isinstance(value, Mapping):
        raise NoPlaceError(f"is {_shown(value)}, and its new field is a map")
    key_field = reflection.entry_fields(place.field)[0]
    for name, item in value.items():
        key = _scalar(
            key_field, name if isinstance(value, _Map) else fitting.map_key(key_field, name), NO_RULES
        )
        if key in items:
            raise NoPlaceError(f"has two keys that both become {key!r}")
        if place.is_message:
            _fill_message(items[key], item, rules)
        elif (scalar := _scalar(place.item, item, rules)) is not None:
            items[key] = scalar


def _fill_message(message: Any, value: Any, rules: Rules) -> None:
    is_scalar = not isinstance(value, (Message, Mapping))
    if is_scalar and reflection.is_wrapper(message.DESCRIPTOR):
        value = {"value": value}
    elif isinstance(value, str) and message.DESCRIPTOR.full_name in (
        reflection.TIMESTAMP,
        reflection.DURATION,
    ):
        _check_has_no_attributes(value)
        with contextlib.suppress(ValueError):
            message.FromJsonString(value)
            return
    convert(value, message, rules)


def _scalar(field: Any, value: Any, rules: Rules) -> Any:
    """A value as the field takes it. None for an enum value that is dropped."""
    _check_has_no_attributes(value)
    name = (
        value.name
        if isinstance(value, EnumValue)
        else value
        if field.enum_type and isinstance(value, str)
        else None
    )
    if name is not None:
        if (rule := rules.at(name)).is_dropped:
            return None
        if rule.new_name:
            value = value._replace(name=rule.new_name) if isinstance(value, EnumValue) else rule.new_name
    if (fitted := fitting.fit(field, value)) is not None:
        return fitted
    if name is not None and field.enum_type:
        raise NoPlaceError(f"has no place in {field.enum_type.full_name}. {_advice()}", name)
    raise NoPlaceError(f"is {_shown(value)}, which does not fit its new type, {reflection.type_name(field)}")


def _check_has_no_attributes(value: Any) -> None:
    if getattr(value, "attributes", None) and not isinstance(value, Message):
        raise NoPlaceError("has YSON attributes, which a message cannot hold")


def _shown(value: Any) -> str:
    if isinstance(value, EnumValue):
        return f"{value.name or value.number}"
    if isinstance(value, (Message, Mapping, list)):
        return "a message" if isinstance(value, Message) else "a list" if isinstance(value, list) else "a map"
    return shortened(text.one_line(value), 60)
