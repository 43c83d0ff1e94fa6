"""Converting an old protobuf message, or a YSON map, to a message of a new schema by matching field names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message import Message

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.reporting import shortened, spelled
from flowstate.values.proto import fitting, reflection, time_messages
from flowstate.values.proto.fitting import EnumValue
from flowstate.values.proto.renaming import NO_RULES, Rules
from flowstate.values.proto.schemaless import unknown_by_number


class NoPlaceError(Exception):
    """A failure to convert a value, because the new protobuf schema cannot hold it without loss.

    `path` names the field, and grows as the error passes out of each nested message.
    """

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        subject = f'"{self.path}"' if self.path else "the value"
        return f"{subject} {self.problem.removesuffix('.')}."

    def inside(self, name: str) -> NoPlaceError:
        """A copy of this error, with the `name` of the enclosing field put at the front of its path."""
        return NoPlaceError(self.problem, f"{name}/{self.path}".rstrip("/"))


class _Place(NamedTuple):
    """Cached facts about a protobuf field, which are slow to ask of its descriptor.

    `item` is the field that has the type of its values: the field itself, or a map's value field.
    """

    field: Any
    name: str
    item: Any
    is_map: bool
    is_repeated: bool
    is_message: bool
    is_enum: bool
    # The full name of its values' type.
    type_name: str
    # What a value for it occupies, in words: its oneof, or else itself. Two values that claim the same would collide.
    claim: str


@cache
def _place(field: Any) -> _Place:
    item, name = reflection.item_field(field), reflection.name_of(field)
    claim = f"the oneof {field.containing_oneof.name}" if field.containing_oneof else f'"{name}"'
    is_message, is_enum = item.message_type is not None, item.enum_type is not None
    is_map, is_repeated = item is not field, reflection.is_repeated(field)
    type_name = reflection.type_name(item)
    return _Place(field, name, item, is_map, is_repeated, is_message, is_enum, type_name, claim)


@cache
def _places(descriptor: Any) -> dict[str, _Place]:
    """The cached facts about each field and extension of a protobuf message type, by the field's name."""
    return {place.name: place for place in map(_place, reflection.all_fields(descriptor))}


def convert(old: Any, new: Any, rules: Rules) -> Any:
    """Fill the empty protobuf message `new` from an `old` message or YSON map, by field names, and return it.

    `rules` say which fields are renamed or dropped. Raises NoPlaceError rather than lose anything else.
    """
    _fill_message(new, old, rules)
    if isinstance(old, Message) and (files := _files_left_behind(old.DESCRIPTOR, new.DESCRIPTOR)):
        _check_holds_nothing_from(files, new)
    return new


def _fill_message(new: Any, old: Any, rules: Rules) -> Any:
    """Convert an old message or YSON value into the empty protobuf message `new`, and return it.

    Times, Structs, Anys and wrappers each have their own way. Any other message is filled field by field.
    """
    name = new.DESCRIPTOR.full_name
    if name in reflection.TIMES:
        _fill_time(new, _unwrapped(old, rules), rules)
    elif name in reflection.FREE_FORM and not isinstance(old := _unwrapped(old, rules), Message):
        _fill_free_form(new, old, rules)
    elif name == reflection.ANY and _is_known_any(old):
        _fill_any(new, old, rules)
    elif reflection.is_wrapper(new.DESCRIPTOR) and not (isinstance(old, (Message, Mapping)) or _is_null(old)):
        _fill(new, _places(new.DESCRIPTOR)["value"], old, rules)
    else:
        _fill_fields(new, old, rules)
    return new


def _fill_fields(new: Any, old: Any, rules: Rules) -> None:
    """Convert each field of an old protobuf message or YSON map into the field of `new` that has its name.

    `rules` may rename or drop it. Raises NoPlaceError for a field with nowhere to go.
    """
    places, claimed = _places(new.DESCRIPTOR), dict[str, str]()
    for name, value in _fields(old, new.DESCRIPTOR, rules) if isinstance(old, Message) else _entries(old):
        rule = rules.at(name)
        place = places.get(rule.new_name or name)
        takes_null = place is not None and place.type_name == reflection.VALUE and not place.is_repeated
        if rule.is_dropped or (_is_null(value) and not takes_null):
            continue
        try:
            if place is None:
                raise NoPlaceError(f"has no place in {new.DESCRIPTOR.full_name}. {_advice()}")
            if (rival := claimed.setdefault(place.claim, name)) != name:
                raise NoPlaceError(f'and "{rival}" both have a value for {place.claim}, which holds one')
            _fill(new, place, value, rule)
        except NoPlaceError as error:
            raise error.inside(name) from None


def _advice() -> str:
    return f"Say what becomes of it with {spelled('rename= or drop=', '--rename or --drop')}"


def _fill_time(time: Any, value: Any, rules: Rules) -> None:
    """Fill a Timestamp or a Duration from a string, or from a protobuf message or a map of `seconds` and `nanos`."""
    try:
        if isinstance(value, str):
            _check_has_no_attributes(value)
            time_messages.parse(time, value)
        else:
            _fill_fields(time, value, rules)
            time_messages.normalize(time)
    except UsageError as error:
        raise NoPlaceError(f"is no valid {time.DESCRIPTOR.name}: {error}") from None


def _is_known_any(value: Any) -> bool:
    """Whether a value is a protobuf Any that holds a type from its own schema, and so can be unpacked.

    A conversion copies any other Any as it is.
    """
    is_any = isinstance(value, Message) and value.DESCRIPTOR.full_name == reflection.ANY
    return is_any and reflection.class_named(value.DESCRIPTOR.file.pool, value.type_url) is not None


def _fill_any(new: Any, old: Any, rules: Rules) -> None:
    """Convert the message in the `old` protobuf Any to the new schema's type of that name, and pack it in `new`."""
    _check_has_no_unknown_fields(old, rules)
    name = old.type_url.rpartition("/")[2]
    if (inner_class := reflection.class_named(new.DESCRIPTOR.file.pool, old.type_url)) is None:
        raise _lost_type(name)
    if (inner := reflection.unpacked(old)) is None:
        raise NoPlaceError(f"holds bytes that are no {name}. Mend them, or use {spelled('drop=', '--drop')}")
    new.type_url, new.value = (
        old.type_url,
        reflection.serialize(_fill_message(inner_class(), inner, NO_RULES)),
    )


def _lost_type(name: str) -> NoPlaceError:
    return NoPlaceError(
        f"holds a {name}, a type that the new schema lacks. Import it there, or use {spelled('drop=', '--drop')}. "
        "If it has a new name, pack it anew in a migration"
    )


@cache
def _files_left_behind(old_type: Any, new_type: Any) -> set[str]:
    """The names of the .proto files that the old message type imports and the new one does not.

    Generated classes share a pool, so an Any would still unpack a type from such a file here, though the new schema
    lacks it. The set is empty where that cannot happen.
    """
    if old_type.file.pool is not new_type.file.pool or not reflection.may_hold_any(new_type):
        return set()
    files = _imports(old_type.file) - _imports(new_type.file)
    return {name for name in files if not name.startswith("google/protobuf/")}


@cache
def _imports(file: Any) -> set[str]:
    """The names of a .proto file and of all that it imports, directly or not."""
    return {file.name}.union(*map(_imports, file.dependencies))


def _check_holds_nothing_from(files: set[str], message: Any) -> None:
    """Raise NoPlaceError if an Any at any depth of a message holds a type defined in one of these .proto files."""
    if (inner := reflection.unpacked(message)) is not None:
        if inner.DESCRIPTOR.file.name in files:
            raise _lost_type(inner.DESCRIPTOR.full_name)
        _check_holds_nothing_from(files, inner)
    for path, child in reflection.children(message):
        try:
            _check_holds_nothing_from(files, child)
        except NoPlaceError as error:
            raise error.inside(path) from None


def _fill_free_form(message: Any, value: Any, rules: Rules) -> None:
    """Fill one of protobuf's JSON-like messages (Struct, ListValue or Value) from a map, a list or a scalar."""
    _check_has_no_attributes(value)
    name = message.DESCRIPTOR.full_name
    if name == reflection.STRUCT and isinstance(value, Mapping):
        _fill_struct(message, value, rules)
    elif name == reflection.LIST_VALUE and isinstance(value, list):
        _fill_list(message.values, _places(message.DESCRIPTOR)["values"], value, rules)
    elif name != reflection.VALUE:
        raise NoPlaceError(f"is {_shown(value)}, which does not fit its new type, {name}")
    elif _is_null(value):
        message.null_value = 0
    elif isinstance(value, (Mapping, list)):
        child = message.list_value if isinstance(value, list) else message.struct_value
        child.SetInParent()
        _fill_free_form(child, value, rules)
    elif isinstance(value, float) and not math.isfinite(value):
        raise NoPlaceError(f"is {_shown(value)}, and a Struct holds only finite numbers")
    else:
        kind = "string" if isinstance(value, EnumValue) else yson.kind(value)
        member = {"string": "string_value", "boolean": "bool_value"}.get(kind, "number_value")
        _fill(message, _places(message.DESCRIPTOR)[member], value, rules)


def _fill_struct(struct: Any, value: Mapping[Any, Any], rules: Rules) -> None:
    key_field = reflection.entry_fields(struct.DESCRIPTOR.fields_by_name["fields"])[0]
    for old_name, item in value.items():
        name = _scalar(key_field, old_name, NO_RULES)
        # The keys of a protobuf map are data, so no rule names one: the map's rules apply to each value.
        rule = NO_RULES if isinstance(value, _Map) else rules.at(name)
        if rule.is_dropped:
            continue
        if (key := rule.new_name or name) in struct.fields:
            raise NoPlaceError(f"has two keys that both become {key!r}")
        try:
            _fill_message(struct.fields[key], item, rules if isinstance(value, _Map) else rule)
        except NoPlaceError as error:
            raise error.inside(text.printable_name(name)) from None


def _fields(message: Any, new_type: Any, rules: Rules) -> Iterator[tuple[str, Any]]:
    """The name and value of each field of an old protobuf message that a conversion to `new_type` must carry over.

    An unset field is given too, with its old default, if the new type's default differs.
    """
    _check_has_no_unknown_fields(message, rules)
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
    """The entries of a protobuf map field, as a dict type that a conversion can tell from a YSON map.

    A protobuf map's keys are data, while a YSON map's may be the names of fields.
    """


def _named(place: _Place, value: Any) -> Any:
    """A protobuf field's value, with an enum's number wrapped as an EnumValue so that it can be converted by name."""
    return EnumValue(reflection.enum_name(place.item, value), value, place.item) if place.is_enum else value


@cache
def _changed_defaults(old_type: Any, new_type: Any, rules: Rules) -> list[_Place]:
    """The fields of the old protobuf message type whose default value differs in the new type.

    Left unset by a conversion, they would read as something else.
    """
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
    """The names and values in a YSON map that is to become a protobuf message. Raises NoPlaceError for a non-map."""
    _check_has_no_attributes(node)
    if not isinstance(node, Mapping) or isinstance(node, _Map):
        raise NoPlaceError(f"is {_shown(node)}, and a message is made from a map of fields")
    for name, value in node.items():
        yield text.printable_name(name), value


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, yson.Entity) and not yson.attributes(value))


def _unwrapped(value: Any, rules: Rules) -> Any:
    """The scalar inside a protobuf wrapper such as Int64Value. Any other value is returned as it is."""
    if not (isinstance(value, Message) and reflection.is_wrapper(value.DESCRIPTOR)):
        return value
    _check_has_no_unknown_fields(value, rules)
    return reflection.get(value, value.DESCRIPTOR.fields[0])


def _fill(message: Any, place: _Place, value: Any, rules: Rules) -> None:
    """Convert an old value and store it in the field of a new protobuf message that `place` describes.

    A list of one item fits a field that is not repeated.
    """
    if place.is_map or place.is_repeated:
        _check_has_no_attributes(value)
        (_fill_map if place.is_map else _fill_list)(reflection.get(message, place.field), place, value, rules)
        return
    if isinstance(value, list) and place.type_name not in (reflection.VALUE, reflection.LIST_VALUE):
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


def _scalar(field: Any, value: Any, rules: Rules) -> Any:
    """Convert a scalar to the type of a protobuf field, or raise NoPlaceError if it does not fit.

    Gives None for an enum value that the `rules` drop.
    """
    value = _unwrapped(value, rules)
    _check_has_no_attributes(value)
    name = None
    if isinstance(value, EnumValue):
        name = _leading_name(value, field, rules)
        value = value._replace(name=value.name and name)
    elif field.enum_type and isinstance(value, str):
        name = value
    if name is not None:
        if (rule := rules.at(name)).is_dropped:
            return None
        if rule.new_name:
            value = value._replace(name=rule.new_name) if isinstance(value, EnumValue) else rule.new_name
    if isinstance(value, EnumValue) and value.name is None and field.enum_type:
        _check_is_unclaimed(value, field, rules)
    if (fitted := fitting.fit(field, value)) is not None:
        return fitted
    if name is not None and field.enum_type:
        raise NoPlaceError(f"has no place in {field.enum_type.full_name}. {_advice()}", name)
    raise NoPlaceError(f"is {_shown(value)}, which does not fit its new type, {reflection.type_name(field)}")


def _leading_name(value: EnumValue, field: Any, rules: Rules) -> str:
    """Choose which of a protobuf enum value's aliases to convert it to a new schema by.

    A name with a rename or drop rule comes first, then one that the new enum has. A value with no name goes by its
    number.
    """
    names = reflection.enum_names(value.field, value.number) or (str(value.number),)
    if len(names) == 1:
        return names[0]
    kept = field.enum_type.values_by_name if field.enum_type else ()
    return max(names, key=lambda name: (name in rules.inside, name in kept))


def _check_is_unclaimed(value: EnumValue, field: Any, rules: Rules) -> None:
    """Refuse to convert a protobuf enum number that has no name, if the new schema gives it to another old value."""
    olds = value.field.enum_type.values_by_name
    taken = {rules.at(name).new_name or name for name in olds}
    for name in taken.intersection(reflection.enum_names(field, value.number)):
        raise NoPlaceError(
            f"has no name in the old schema, and would become {name}. "
            f"Use a newer schema, or {spelled('drop=', '--drop')}",
            str(value.number),
        )


def _check_has_no_unknown_fields(message: Any, rules: Rules) -> None:
    for number in unknown_by_number(message):
        if not rules.at(number).is_dropped:
            option = spelled("drop=", "--drop")
            raise NoPlaceError(
                f"is a field that the old schema does not know. Use a newer one, or {option}", number
            )


def _check_has_no_attributes(value: Any) -> None:
    if getattr(value, "attributes", None) and not isinstance(value, Message):
        raise NoPlaceError("has YSON attributes, which a message cannot hold")


def _shown(value: Any) -> str:
    """A value in a few words, for an error message."""
    if isinstance(value, EnumValue):
        return f"{value.name or value.number}"
    if isinstance(value, (Message, Mapping, list)):
        return "a message" if isinstance(value, Message) else "a list" if isinstance(value, list) else "a map"
    return shortened(text.one_line(value), 60)
