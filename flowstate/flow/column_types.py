"""The types of a table's columns, as `type_v3` describes them, and the values that each one takes."""

from __future__ import annotations

import json
import re
import struct
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import NoReturn
from uuid import UUID

from flowstate.flow import text, yson
from flowstate.flow.yson import Value
from flowstate.reporting import first_few, shortened

_DAYS, _WIDE_DAYS = 49_673, 53_375_808
_SECONDS, _MICROSECONDS = 86_400, 86_400 * 10**6
_UNSIGNED = {
    **{f"uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
    "date": range(_DAYS),
    "datetime": range(_DAYS * _SECONDS),
    "timestamp": range(_DAYS * _MICROSECONDS),
}
_SIGNED = {
    **{f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
    "interval": range(1 - _DAYS * _MICROSECONDS, _DAYS * _MICROSECONDS),
    "date32": range(-_WIDE_DAYS - 1, _WIDE_DAYS),
    "datetime64": range((-_WIDE_DAYS - 1) * _SECONDS, _WIDE_DAYS * _SECONDS),
    "timestamp64": range((-_WIDE_DAYS - 1) * _MICROSECONDS, _WIDE_DAYS * _MICROSECONDS),
    "interval64": range(-(2 * _WIDE_DAYS + 1) * _MICROSECONDS, (2 * _WIDE_DAYS + 1) * _MICROSECONDS + 1),
}
_UNITS = {
    **dict.fromkeys(("date", "date32"), "days since 1970"),
    **dict.fromkeys(("datetime", "datetime64"), "seconds since 1970"),
    **dict.fromkeys(("timestamp", "timestamp64"), "microseconds since 1970"),
    **dict.fromkeys(("interval", "interval64"), "microseconds"),
}
_KINDS = {
    **dict.fromkeys(_UNSIGNED, "uint64"),
    **dict.fromkeys(_SIGNED, "int64"),
    **dict.fromkeys(("string", "utf8", "json", "uuid", "decimal"), "string"),
    **dict.fromkeys(("double", "float"), "double"),
    **dict.fromkeys(("boolean", "bool"), "boolean"),
    **dict.fromkeys(("list", "tuple", "dict", "variant"), "list"),
    **dict.fromkeys(("null", "void"), "null"),
    "struct": "map",
}
_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_DECIMAL = re.compile(
    rb"[+-]?(?:(?:[0-9]{1,99}\.?[0-9]{0,99}|\.[0-9]{1,99})(?:e[+-]?[0-9]{1,3})?|inf)|nan", re.I
)
_DIGITS_IN_A_DOUBLE = 15


class MisfitError(ValueError):
    """The error for a value that a column's type cannot hold. `path` leads to that value from the top of its cell."""

    path = ""


@dataclass(frozen=True)
class ColumnType:
    """The type of a table's column, or of a part of one, which checks and converts values.

    `items` are the types inside it, and `names` their names in a struct or a named variant.
    """

    name: str
    items: tuple[ColumnType, ...] = ()
    names: tuple[str, ...] = ()
    precision: int = 0
    scale: int = 0

    @classmethod
    def parse(cls, node: Value) -> ColumnType:
        """Read a type from a schema's `type_v3`. A tag changes nothing in a value, and is dropped."""
        if not isinstance(node, dict):
            return cls(str(node))
        name = str(node["type_name"])
        if name == "tagged":
            return cls.parse(node["item"])
        if name == "dict":
            return cls(name, (cls("tuple", (cls.parse(node["key"]), cls.parse(node["value"]))),))
        parts = node.get("members") or node.get("elements") or ()
        items = [node["item"]] if "item" in node else [part["type"] for part in parts]
        names = tuple(str(part["name"]) for part in parts if "name" in part)
        return cls(name, tuple(map(cls.parse, items)), names, node.get("precision", 0), node.get("scale", 0))

    @property
    def is_nullable(self) -> bool:
        return self.name in ("optional", "null", "void")

    @property
    def present(self) -> ColumnType:
        """The type of this column's values that are not null: this type without its outer `optional`.

        An optional in an optional is stored as a tuple of one.
        """
        if self.name != "optional":
            return self
        return replace(self, name="tuple") if self.items[0].is_nullable else self.items[0]

    @property
    def kind(self) -> str:
        """The YSON kind of this type's values, such as "string" or "list". It is "any" if they may be of any kind."""
        return _KINDS.get(self.present.name, "any")

    @property
    def unit(self) -> str:
        """What this type's numbers count, such as "days since 1970", or a decimal's precision. Empty for most types."""
        if self.name == "decimal":
            return f"decimal({self.precision}, {self.scale})"
        return _UNITS.get(self.name, "")

    @property
    def has_variant(self) -> bool:
        return self.name == "variant" or any(item.has_variant for item in self.items)

    @cached_property
    def has_binary_form(self) -> bool:
        """Whether this type is or holds a uuid or a decimal, which a table stores as unreadable bytes."""
        return self.name in ("uuid", "decimal") or any(item.has_binary_form for item in self.items)

    def readable(self, value: Value) -> Value:
        """A stored value with each uuid and decimal in its usual spelling, which `convert` reads back.

        Whatever does not fit this type is left as it is.
        """
        if not self.has_binary_form or yson.kind(value) != self.kind or yson.attributes(value):
            return value
        own = self.present
        if own.name == "uuid":
            return str(UUID(bytes_le=data)) if len(data := yson.to_bytes(value)) == 16 else value
        if own.name == "decimal":
            return _decimal_text(yson.to_bytes(value), own.precision, own.scale) or value
        if own.name == "struct":
            return {name: own.at(name).readable(item) for name, item in value.items()}
        if own.name != "variant":
            return [own.at(str(index)).readable(item) for index, item in enumerate(value)]
        if len(value) != 2 or value[0] not in own._tags:
            return value
        return [value[0], own.items[own._tags.index(value[0])].readable(value[1])]

    def at(self, step: Value) -> ColumnType:
        """The type of the member or item that a step of a path names; `ANY` if this type does not say."""
        own = self.present
        if own.name in ("list", "dict"):
            return own.items[0]
        steps = {"struct": own.names, "tuple": tuple(map(str, range(len(own.items))))}.get(own.name, ())
        return own.items[steps.index(step)] if step in steps else ANY

    def convert(self, value: Value) -> Value:
        """Check a value against this type, and return it as a table would give it back. Raises MisfitError."""
        given = yson.kind(value)
        if self.name == "optional":
            return None if given == "null" and not yson.attributes(value) else self.present.convert(value)
        kind = _KINDS.get(self.name, "any")
        if kind == "any":
            return yson.loads(yson.dumps(value, binary=True))
        if yson.attributes(value):
            _refuse(value, "has attributes")
        if self.name == "uuid":
            return yson.from_bytes(_uuid(value))
        if self.name == "decimal":
            return yson.from_bytes(_decimal(value, self.precision, self.scale))
        if kind in ("int64", "uint64", "double") and given in ("int64", "uint64", kind):
            return self._number(value)
        if kind != given:
            self._refuse(value)
        if kind == "string":
            return self._string(value)
        if kind == "map":
            return self._struct(value)
        if kind == "list":
            return self._variant(value) if self.name == "variant" else self._list(value)
        return None if kind == "null" else bool(value)

    def _number(self, value: Value) -> Value:
        if self.name == "double":
            return float(value)
        if self.name == "float":
            return struct.unpack("<f", struct.pack("<f", float(value)))[0]
        if int(value) not in (_UNSIGNED.get(self.name) or _SIGNED[self.name]):
            self._refuse(value)
        return yson.Uint64(value) if self.name in _UNSIGNED else int(value)

    def _string(self, value: Value) -> Value:
        string = yson.from_bytes(yson.to_bytes(value))
        if self.name != "string" and not isinstance(string, str):
            _refuse(value, "is not UTF-8")
        if self.name == "json" and not _is_json(string):
            _refuse(value, "is not valid JSON")
        return string

    def _list(self, values: Value) -> Value:
        if self.name == "tuple" and len(values) != len(self.items):
            _refuse(values, f"has length {len(values)}, and must have {len(self.items)}")
        types = self.items if self.name == "tuple" else self.items * len(values)
        return list(map(_convert_at, range(len(values)), types, values))

    def _struct(self, members: Value) -> Value:
        for name in members:
            if name not in self.names:
                _refuse(name, f"is not among the members: {first_few(list(self.names), 20)}")
        for name, item in zip(self.names, self.items, strict=True):
            if name not in members and not item.is_nullable:
                _refuse(members, f'lacks the member "{name}"')
        converted = map(_convert_at, self.names, self.items, map(members.get, self.names))
        return dict(zip(self.names, converted, strict=True))

    @property
    def _tags(self) -> list[Value]:
        """The tags that tell a variant type's alternatives apart when stored: their names, or else their indexes."""
        return list(self.names or range(len(self.items)))

    def _variant(self, pair: Value) -> Value:
        tags = self._tags
        if len(pair) != 2 or yson.kind(pair[0]) not in ("string", "int64", "uint64") or pair[0] not in tags:
            _refuse(pair, f"is not [alternative; value], with one of {text.one_line(tags)}")
        index = tags.index(pair[0])
        return [tags[index], _convert_at(1, self.items[index], pair[1])]

    def _refuse(self, value: Value) -> NoReturn:
        hint = ", which is a list of [key; value] pairs" if self.name == "dict" else ""
        if allowed := _UNSIGNED.get(self.name) or _SIGNED.get(self.name):
            hint = f", which takes {_UNITS.get(self.name, 'integers')}, from {allowed[0]} to {allowed[-1]}"
        _refuse(value, f"is not of type {self.name}{hint}")


ANY = ColumnType("any")


def _convert_at(step: object, item: ColumnType, value: Value) -> Value:
    try:
        return item.convert(value)
    except MisfitError as error:
        error.path = f"/{step}{error.path}"
        raise


def _refuse(value: Value, reason: str) -> NoReturn:
    kind = yson.kind(value)
    shown = f"a {kind}" if kind in ("list", "map") else shortened(text.one_line(value))
    raise MisfitError(f"{shown} {reason}")


def _is_json(string: str) -> bool:
    constants: list[str] = []  # NaN and Infinity, which only Python takes for JSON.
    try:
        json.loads(string, parse_constant=constants.append, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return not constants


def _uuid(value: Value) -> bytes:
    """The 16 bytes that a table stores for a uuid, given as a UUID, as text or as those bytes.

    YQL reads the first three groups of the usual spelling as little-endian.
    """
    if isinstance(value, UUID):
        return value.bytes_le
    data = yson.to_bytes(value) if yson.kind(value) == "string" else b""
    if _UUID.fullmatch(data):
        return UUID(data.decode()).bytes_le
    if len(data) != 16:
        _refuse(value, "is not a uuid: 16 bytes, or text such as 123e4567-e89b-12d3-a456-426614174000")
    return data


def _decimal_layout(precision: int) -> tuple[int, int, dict[str, int]]:
    """How a table stores a decimal: its size in bytes, the integer for zero, and the digits of NaN and infinities.

    The bytes are its digits as one big-endian integer, with the top bit inverted.
    """
    size = 4 if precision <= 9 else 8 if precision <= 18 else 16 if precision <= 38 else 32
    zero = 1 << (8 * size - 1)
    return size, zero, {"NaN": zero - 1, "Infinity": zero - 2, "-Infinity": 2 - zero}


def _decimal_text(data: bytes, precision: int, scale: int) -> str | None:
    """A stored decimal as a number such as 3.14, or as nan, inf or -inf. None if the bytes are no such decimal."""
    size, zero, special = _decimal_layout(precision)
    digits = int.from_bytes(data, "big") - zero
    if len(data) != size:
        return None
    if abs(digits) < 10**precision:
        return f"{Decimal(f'{digits}e-{scale}'):f}"
    return next((str(float(name)) for name, own in special.items() if own == digits), None)


def _decimal(value: Value, precision: int, scale: int) -> bytes:
    """The bytes that a table stores for a decimal, given as a number, as text or as those bytes. It never rounds."""
    size, zero, special = _decimal_layout(precision)
    digits: int | None = None
    if (number := _as_decimal(value)) is None:
        if yson.kind(value) == "string" and len(data := yson.to_bytes(value)) == size:
            digits = int.from_bytes(data, "big") - zero
    elif not number.is_finite():
        digits = special.get(str(number))
    else:
        numerator, denominator = number.as_integer_ratio()
        scaled, rest = divmod(numerator * 10**scale, denominator)
        digits = None if rest or abs(scaled) >= 10**precision else scaled
    if digits is None or (abs(digits) >= 10**precision and digits not in special.values()):
        _refuse(value, f"is not a decimal of at most {precision} digits, {scale} of them after the point")
    return (digits + zero).to_bytes(size, "big")


def _as_decimal(value: Value) -> Decimal | None:
    kind = yson.kind(value)
    if isinstance(value, Decimal) or kind in ("int64", "uint64"):
        return Decimal(value)
    if kind == "double":
        number = Decimal(repr(float(value)))
        if len(number.normalize().as_tuple().digits) > _DIGITS_IN_A_DOUBLE:
            _refuse(value, "may have been rounded to a double: give it as a string")
        return number
    if kind == "string" and (spelled := _DECIMAL.fullmatch(yson.to_bytes(value).strip(b" "))):
        return Decimal(spelled[0].decode())
    return None
