"""Converting a scalar to the type of a protobuf field, only where nothing is lost."""

from __future__ import annotations

import contextlib
import math
import struct
from typing import Any, NamedTuple

from flowstate.flow import yson
from flowstate.values.proto import reflection, tree

# The lowest value of each integer or enum type and the first that is too high, by FieldDescriptor.cpp_type.
_RANGES = {1: (-(2**31), 2**31), 2: (-(2**63), 2**63), 3: (0, 2**32), 4: (0, 2**64), 8: (-(2**31), 2**31)}


class EnumValue(NamedTuple):
    """A value of a protobuf enum field, with both its name and its number. `name` is None if the enum lacks it."""

    name: str | None
    number: int
    field: Any


def fit(field: Any, value: Any) -> Any:
    """Convert a scalar to the type of a protobuf field. None if it would not read back as the same value."""
    wanted = reflection.kind(field)
    if isinstance(value, EnumValue):
        value = value.name if wanted == "string" or (wanted == "enum" and value.name) else value.number
    given = yson.kind(value)
    if given == "string":
        return _from_bytes(field, wanted, yson.to_bytes(value))
    if given == "boolean" or wanted == "boolean":
        return bool(value) if given == wanted else None
    if given not in ("int64", "uint64", "double") or wanted == "string":
        return None
    if wanted == "double":
        return _as_real(value, field.type == field.TYPE_FLOAT)
    if given == "double" and not value.is_integer():
        return None
    lowest, beyond = _RANGES[field.cpp_type]
    if not lowest <= value < beyond:
        return None
    is_closed = wanted == "enum" and field.enum_type.is_closed
    return None if is_closed and not reflection.enum_names(field, int(value)) else int(value)


def _from_bytes(field: Any, wanted: str, data: bytes) -> Any:
    """Convert a string's bytes for a protobuf field of type bytes, string or enum. None if they do not fit."""
    if field.type == field.TYPE_BYTES:
        return data
    with contextlib.suppress(UnicodeDecodeError, KeyError):
        if wanted == "enum":
            return field.enum_type.values_by_name[data.decode()].number
        if wanted == "string":
            return data.decode()
    return None


def _as_real(number: float, is_narrow: bool) -> float | None:
    """Convert a number for a protobuf double, or a 32-bit float if `is_narrow`. None if digits would be lost.

    A float field takes 0.1, since the nearest float prints as 0.1 too, and not 0.123456789012.
    """
    real = float(number)
    if is_narrow and math.isfinite(real):
        try:
            (narrowed,) = struct.unpack("<f", struct.pack("<f", real))
        except OverflowError:
            return None
        return real if number in (narrowed, tree.shortest(narrowed)) else None
    return real if real == number or math.isnan(real) else None


def map_key(field: Any, name: Any) -> Any:
    """Convert a YSON map's key, which is always a string, to the integer or boolean that a protobuf map's key needs.

    `field` is the map's key field. A name that spells no such value is returned as it is.
    """
    kind = reflection.kind(field)
    if kind == "boolean":
        return {"true": True, "false": False}.get(name, name)
    with contextlib.suppress(ValueError, TypeError):
        if kind != "string" and str(int(name)) == name:
            return int(name)
    return name
