"""Building protobuf messages from the rows of an imported table. Each cell is read by the type that `export` gives.

The cells are written over a copy of the stored message, so what a table cannot say stays: unknown fields above all.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import text, yson
from flowstate.flow.column_types import ANY, ColumnType, MisfitError
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import WHOLE_VALUE
from flowstate.reading.export.messages import MessageLayout
from flowstate.reporting import did_you_mean, shortened
from flowstate.values import table_cells
from flowstate.values.codec import Codec
from flowstate.values.proto import reflection, time_messages, unknown
from flowstate.values.proto.codec import ProtoCodec

_INT32, _INT64 = ColumnType("int32"), ColumnType("int64")


class MessageReader:
    """Builds protobuf messages, of a codec's type, from the rows of a table that is being imported."""

    def __init__(self, codec: Codec) -> None:
        self._class = type(codec.decode(b""))
        fields = _layout(self._class.DESCRIPTOR).fields()
        self._type = ColumnType("struct", tuple(f.type for f in fields), tuple(f.name for f in fields))
        self._is_whole = self._type.names != tuple(_fields(self._class.DESCRIPTOR))

    def read(self, cells: dict[str, Value], like: Value) -> Value:
        """Build a protobuf message from a row's `cells`, over a copy of the stored message `like` if there is one."""
        message = self._class() if like is None else reflection.copied(like)
        try:
            if self._is_whole:
                with _inside(WHOLE_VALUE):
                    _write(message, self._type.items[0], cells.get(WHOLE_VALUE), like is not None)
            else:
                _write_members(message, self._type, cells)
        except MisfitError as error:
            raise UsageError(f'Field "{error.path[1:]}" cannot hold this value: {error}.') from None
        return message


@cache
def _layout(descriptor: Any) -> MessageLayout:
    return MessageLayout(descriptor)


@cache
def _fields(descriptor: Any) -> dict[str, Any]:
    return {reflection.name_of(field): field for field in reflection.all_fields(descriptor)}


@contextlib.contextmanager
def _inside(step: object) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        error.path = f"/{step}{error.path}"
        raise


def _write(message: Any, cell_type: ColumnType, cell: Value, is_stored: bool) -> None:
    """Fill a protobuf message in place from a table cell. Unless it `is_stored`, the message is new and empty."""
    own = cell_type.present
    message.SetInParent()
    try:
        if own.name == "struct":
            _write_members(message, own, _of_kind("map", cell))
        elif own == ANY:
            _write_json(message, cell, is_stored)
        elif message.DESCRIPTOR.full_name in reflection.TIMES:
            is_integer = yson.kind(cell) in ("int64", "uint64")
            time_messages.fill(message, 1000 * int((_INT64 if is_integer else own).convert(cell)))
        else:
            message.value = _scalar(message.DESCRIPTOR.fields[0], own, cell)
    except UsageError as error:
        raise MisfitError(str(error).rstrip(".")) from None


def _write_json(message: Any, cell: Value, is_stored: bool) -> None:
    """Fill a protobuf message from a cell that holds its JSON form.

    JSON loses a little, such as the sign of a zero in a Struct, so a stored message that matches is left alone.
    """
    if not (is_stored and _has_json(message, cell)):
        message.CopyFrom(ProtoCodec(type(message)).from_yson(cell, message if is_stored else None))


def _has_json(message: Any, cell: Value) -> bool:
    try:
        return yson.same(ANY.convert(ProtoCodec(type(message)).view(message)), cell)
    except (DecodeError, yson.YsonError):
        return False


def _write_members(message: Any, struct: ColumnType, cells: dict[str, Value]) -> None:
    fields, chosen = _fields(message.DESCRIPTOR), dict[Any, str]()
    for name in cells.keys() - fields.keys():
        raise MisfitError(f'it has no field "{name}". {did_you_mean(f"{name}", list(fields))}'.rstrip("."))
    stored = {reflection.name_of(field) for field, _ in message.ListFields()}
    given = {name: cell for name, cell in cells.items() if cell is not None}
    for name in stored - given.keys():
        _clear(message, fields[name])
    for name, cell in given.items():
        field, cell_type = fields[name], struct.at(name).present
        with _inside(name):
            if field.containing_oneof and (first := chosen.setdefault(field.containing_oneof, name)) != name:
                raise MisfitError(f'"{first}" is set too, and they are a oneof. Make one null')
            if reflection.is_map(field):
                _write_map(message, field, cell_type.items[0], cell)
            elif reflection.is_repeated(field):
                _write_list(message, field, cell_type.items[0], _of_kind("list", cell))
            elif field.message_type is None:
                reflection.put(message, field, _scalar(field, cell_type, cell))
            else:
                _write(reflection.get(message, field), cell_type, cell, name in stored)


def _clear(message: Any, field: Any) -> None:
    if field.message_type is not None:
        is_value = field.message_type.full_name == reflection.VALUE and not reflection.is_repeated(field)
        if is_value and _has_json(reflection.get(message, field), None):
            return  # A Value that holds null is exported as null.
        unknown.carry_field(message, type(message)(), field)  # Raises if unknown fields would be lost.
    reflection.clear(message, field)


def _write_list(message: Any, field: Any, item_type: ColumnType, cells: list[Value]) -> None:
    items, name = reflection.get(message, field), reflection.name_of(field)
    if field.message_type is None or len(items) != len(cells):
        _clear(message, field)
        items = reflection.get(message, field)
    is_stored = len(items) > 0
    for index, cell in enumerate(cells):
        with _inside(index):
            if field.message_type is None:
                items.append(_scalar(field, item_type, cell))
            elif is_stored and unknown.find(items[index]):
                # Only its index identifies an item, so its unknown fields are kept only if the rest is unchanged.
                before = _exported(items[index])
                _write(items[index], item_type, cell, True)
                if not yson.same(before, _exported(items[index])):
                    raise unknown.would_lose(name)
            else:
                _write(items[index] if is_stored else items.add(), item_type, cell, is_stored)


def _exported(message: Any) -> Value:
    return ANY.convert(_layout(message.DESCRIPTOR).columns([message]))


def _write_map(message: Any, field: Any, pair_type: ColumnType, pairs: Value) -> None:
    (key_field, item_field), (key_type, item_type) = reflection.entry_fields(field), pair_type.items
    if yson.kind(pairs) != "list" or any(yson.kind(pair) != "list" or len(pair) != 2 for pair in pairs):
        raise MisfitError("a map is a dict, which is a list of [key; value] pairs")
    cells: dict[Any, Value] = {}
    for key, cell in pairs:
        if not yson.same(cells.setdefault(_scalar(key_field, key_type, key), cell), cell):
            raise MisfitError(f"the map has two values for {shortened(text.one_line(key))}")
    stored = set(reflection.get(message, field))
    # No lookup takes a proto2 key that is not UTF-8, so it can go only with all the others.
    if item_field.message_type is None or bytes in map(type, stored):
        _clear(message, field)
        stored = set()
    entries = reflection.get(message, field)
    for key in stored - cells.keys():
        if unknown.find(entries[key]):
            raise unknown.would_lose(reflection.name_of(field))
        del entries[key]
    for key, cell in cells.items():
        with _inside(key):
            if item_field.message_type is None:
                entries[key] = _scalar(item_field, item_type, cell)
            else:
                _write(entries[key], item_type, cell, key in stored)


def _scalar(field: Any, cell_type: ColumnType, cell: Value) -> Any:
    if field.enum_type is not None:
        return _enum_number(field.enum_type, cell_type, cell)
    try:
        value = cell_type.convert(cell)
    except OverflowError:
        raise MisfitError(f"{cell} is too large for a {cell_type.name}") from None
    table_cells.check_not_rounded(cell, value)
    if field.type == field.TYPE_BYTES:
        return yson.to_bytes(value)
    return int(value) if isinstance(value, yson.Uint64) else value


def _enum_number(enum: Any, cell_type: ColumnType, cell: Value) -> int:
    """The number of the protobuf enum value that a cell gives, by name or by number.

    An export spells a number that has no name as text, so that is accepted too.
    """
    if yson.kind(cell) not in ("int64", "uint64"):
        name = cell_type.convert(cell)
        if "\0" not in name and name in enum.values_by_name:
            return int(enum.values_by_name[name].number)
        if not (name.isascii() and len(name) <= 11 and name.removeprefix("-").isdigit()):
            advice = did_you_mean(name, list(enum.values_by_name)).rstrip(".")
            raise MisfitError(f'"{shortened(name)}" is no {enum.full_name}. {advice}')
        cell = int(name)
    number = int(_INT32.convert(cell))
    if enum.is_closed and number not in enum.values_by_number:
        raise MisfitError(f"{number} is no {enum.full_name}")
    return number


def _of_kind(kind: str, cell: Value) -> Value:
    if yson.kind(cell) != kind or yson.attributes(cell):
        wanted = "struct" if kind == "map" else kind
        raise MisfitError(f"{shortened(text.one_line(cell))} is not of type {wanted}")
    return cell
