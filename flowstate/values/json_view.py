"""YSON values as JSON and back: plain where JSON can be, with `$` forms where it cannot."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.reporting import spelled

_BYTES_KEY = "$bytes:"
_RESERVED = ("$bytes", "$double", "$attributes", "$value")
# From here up, a double that looks whole may be the rounding of another integer.
ROUNDED_FROM = 2**53


class Plain(dict[str, Any]):
    """A dict that is already in its JSON form, so that its keys that start with `$` are printed without escaping."""


def dumps_lines(values: list[Value]) -> bytes:
    """One line of JSON for each value."""
    import orjson

    items = [yson.SENTINEL] * (2 * len(values))
    items[::2] = values
    try:
        joined = orjson.dumps(items, _as_plain, orjson.OPT_PASSTHROUGH_SUBCLASS)[1:-1] + b","
    except TypeError:
        return (
            b"".join(dumps_lines([value]) for value in values)
            if len(values) > 1
            else _dumps_slowly(values[0])
        )
    lines = joined.split(b",%d," % yson.SENTINEL)[:-1]
    if not _may_be_wrong(joined):
        return b"\n".join([*lines, b""])
    return b"".join(
        _dumps_slowly(value) if _may_be_wrong(line) else line + b"\n"
        for line, value in zip(lines, values, strict=True)
    )


def _may_be_wrong(dumped: bytes) -> bool:
    """Whether orjson's output must be redone by the slow path: it writes NaN as null, and does not escape `$` keys."""
    return b"null" in dumped or b'"$' in dumped


def _dumps_slowly(value: Value) -> bytes:
    return json.dumps(to_json(value), ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _as_plain(value: Value) -> Any:
    if type(value) is yson.Uint64 and not yson.attributes(value):
        return int(value)
    if type(value) is Plain:
        return dict(value)
    raise TypeError


def to_json(value: Value) -> Any:
    if type(value) in (str, int, Plain):
        return value
    node: Any
    match yson.kind(value):
        case "map":
            node = dict(zip(map(_name_to_json, value), map(to_json, value.values()), strict=True))
        case "list":
            node = list(map(to_json, value))
        case "string":
            node = yson.from_bytes(yson.to_bytes(value))
            node = node if isinstance(node, str) else {"$bytes": _base64(node)}
        case "double":
            node = float(value) if math.isfinite(value) else {"$double": repr(float(value))}
        case "boolean":
            node = bool(value)
        case "null":
            node = None
        case _:
            node = int(value)
    attached = yson.attributes(value)
    return {"$attributes": to_json(attached), "$value": node} if attached else node


def _name_to_json(name: Value) -> str:
    if not isinstance(name, str):
        return _BYTES_KEY + _base64(name)
    return f"${name}" if name.startswith("$") else name


def _base64(string: Value) -> str:
    return base64.b64encode(yson.to_bytes(string)).decode()


def from_json(node: Any, like: Value = None) -> Value:
    """Convert parsed JSON to a YSON value. A number takes the type of the number at the same place in `like`."""
    if isinstance(node, dict):
        if any(name in node for name in _RESERVED):
            return _from_form(node, like)
        old = like if isinstance(like, dict) else {}
        names = list(map(_name_from_json, node))
        if len(set(names)) < len(names):
            raise UsageError("Two names in one JSON object spell the same map key. Keep one.")
        return dict(zip(names, map(from_json, node.values(), map(old.get, names)), strict=True))
    if isinstance(node, list):
        olds = like if isinstance(like, list) else []
        return list(map(from_json, node, [*olds, *[None] * (len(node) - len(olds))]))
    if type(node) in (int, float):
        return _number(node, yson.kind(like))
    return node


def _from_form(node: dict[str, Any], like: Value) -> Value:
    match node:
        case {"$bytes": str(text)} if len(node) == 1:
            return _from_base64(text)
        case {"$double": "nan" | "inf" | "-inf" as name} if len(node) == 1:
            return float(name)
        case {"$attributes": dict(attached), "$value": inner} if len(node) == 2:
            parsed = from_json(attached, yson.attributes(like))
            if isinstance(parsed, dict):
                return yson.with_attributes(from_json(inner, like), parsed)
    raise UsageError(
        'This JSON object is not one of {"$bytes": BASE64}, {"$double": "nan"} and '
        '{"$attributes": …, "$value": …}. For a map key that starts with $, double the $.'
    )


def _name_from_json(name: str) -> Value:
    if name.startswith(_BYTES_KEY):
        return _from_base64(name.removeprefix(_BYTES_KEY))
    return name[1:] if name.startswith("$$") else name


def _from_base64(text: str) -> Value:
    try:
        return yson.from_bytes(base64.b64decode(text, validate=True))
    except ValueError:
        raise UsageError(f'"$bytes" needs base64, and got "{text[:40]}".') from None


def _number(number: int | float, kind: str) -> Value:
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        if kind != "double" or number.bit_length() > 1023:
            raise UsageError(f"{str(number)[:40]} does not fit in 64 bits.")
        return float(number)
    if kind == "double":
        return float(number)
    if kind not in ("int64", "uint64"):
        return yson.Uint64(number) if yson.kind(number) == "uint64" else number
    if (integer := as_integer(number, kind)) is None:
        option = spelled('Text(data, format="yson")', "--input-format yson")
        raise UsageError(
            f"{number} cannot replace a number of type {kind}: a JSON number keeps the stored type. "
            f"To change the type, give the value as YSON, with {option}."
        )
    return integer


def as_integer(number: int | float, kind: str) -> Value:
    """A number as an int64 or a uint64; None if that type cannot hold it exactly."""
    if isinstance(number, float) and not (number.is_integer() and abs(number) < ROUNDED_FROM):
        return None
    if kind == "uint64":
        return yson.Uint64(int(number)) if 0 <= number < 2**64 else None
    return int(number) if -(2**63) <= number < 2**63 else None
