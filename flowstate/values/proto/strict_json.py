"""Checking a protobuf message's JSON before it is parsed, for input that protobuf would round, drop or garble."""

from __future__ import annotations

import math
import re
import struct
from typing import Any

from google.protobuf import message_factory

from flowstate.errors import UsageError
from flowstate.reporting import shortened
from flowstate.values.fields import as_path
from flowstate.values.json_view import ROUNDED_FROM
from flowstate.values.proto import reflection, time_messages, tree

_BASE64 = re.compile(r"([A-Za-z0-9+/_-]*)={0,2}")
_DIGITS = re.compile(r"[+-]?[0-9]{1,30}")
_OWN_FORMS = (reflection.ANY, "google.protobuf.FieldMask", *reflection.TIMES, *reflection.FREE_FORM)


def checked(descriptor: Any, node: Any, path: str = "") -> Any:
    """Check and normalize the JSON for a protobuf message type, so that protobuf's parser will read it exactly.

    Raises UsageError for what that parser would round, drop or garble. What it refuses by itself is left as it is.
    """
    name = descriptor.full_name
    if reflection.is_wrapper(descriptor):
        return _single(descriptor.fields_by_name["value"], node, path)
    if name in reflection.TIMES and isinstance(node, str):
        return _time(descriptor, node, path)
    if name in reflection.FREE_FORM:
        _check_free_form(node, path)
    if name in _OWN_FORMS and name != reflection.ANY:
        return node
    if not isinstance(node, dict):  # The parser takes [] and "" for an empty message, which deletes a row.
        raise _error(path, f"A {name} is a JSON object. An empty message is {{}}.")
    return _any(descriptor, node, path) if name == reflection.ANY else _fields(descriptor, node, path)


def _fields(descriptor: Any, node: dict[str, Any], path: str) -> dict[str, Any]:
    by_name = reflection.fields_by_name(descriptor)
    names: dict[int, str] = {}
    result = dict(node)
    for name, value in node.items():
        field = by_name.get(name)
        if field is None:
            continue
        if (first := names.setdefault(field.number, name)) != name:
            raise _error(path, f'"{first}" and "{name}" are the same field. Keep one.')
        if value is not None:
            result[name] = _field(field, value, f"{path}/{name}")
    return result


def _field(field: Any, node: Any, path: str) -> Any:
    if not reflection.is_repeated(field):
        return _single(field, node, path)
    if reflection.is_map(field) and isinstance(node, dict):
        key_field, value_field = reflection.entry_fields(field)
        if len({_single(key_field, key, path) for key in node}) < len(node):
            raise _error(path, "Two names spell the same map key. Keep one.")
        return {
            key: _single(value_field, item, f"{path}/{as_path((tree.map_key(key, value_field),))}")
            for key, item in node.items()
        }
    if isinstance(node, list) and not reflection.is_map(field):
        return [_single(field, item, f"{path}/{index}") for index, item in enumerate(node)]
    return node


def _any(descriptor: Any, node: dict[str, Any], path: str) -> dict[str, Any]:
    inner = reflection.class_named(descriptor.file.pool, str(node.get("@type")))
    if inner is None:
        return node
    if inner.DESCRIPTOR.full_name not in _OWN_FORMS and not reflection.is_wrapper(inner.DESCRIPTOR):
        return _fields(inner.DESCRIPTOR, node, path)
    if node.keys() != {"@type", "value"}:
        raise _error(path, f'An Any that holds a {inner.DESCRIPTOR.full_name} has only "@type" and "value".')
    return node | {"value": checked(inner.DESCRIPTOR, node["value"], path)}


def _single(field: Any, node: Any, path: str) -> Any:
    """Check and normalize the JSON of one value of a protobuf field: a scalar or a message, and not a whole list."""
    kind = reflection.kind(field)
    if kind == "message":
        return checked(field.message_type, node, path)
    if field.type == field.TYPE_BYTES and isinstance(node, str):
        return _base64(node, path)
    if kind in ("string", "boolean") or not isinstance(node, (int, float, str)):
        return node
    if isinstance(node, bool):
        raise _error(path, f"{str(node).lower()} is not a number.")
    if kind == "double":
        return _real(node, field.type == field.TYPE_FLOAT, path)
    return node if kind == "enum" and isinstance(node, str) else _integer(node, path)


def _base64(text: str, path: str) -> str:
    match = _BASE64.fullmatch(text.replace("\r", "").replace("\n", ""))
    if match is None or len(match[1]) % 4 == 1 or (text.strip() and not match[1]):
        raise _error(path, f'Bytes are given in base64, and "{shortened(text, 40)}" is not that.')
    return match[1].replace("+", "-").replace("/", "_")  # protobuf decodes it as the URL-safe alphabet.


def _integer(node: int | float | str, path: str) -> int:
    if isinstance(node, int) or (isinstance(node, str) and _DIGITS.fullmatch(node)):
        return int(node)
    number = _real(node, False, path)
    if isinstance(number, str) or not number.is_integer():
        raise _error(path, f"{shortened(str(node), 40)} is not an integer.")
    if abs(number) >= ROUNDED_FROM:
        raise _error(
            path, f"{shortened(str(node), 40)} may have been rounded. Write the integer in digits only."
        )
    return int(number)


def _real(node: int | float | str, is_float: bool, path: str) -> float | str:
    """Check a JSON number for a float or double field, and round it to that precision. NaN and infinities become text.

    Rounding comes first because the largest float is printed rounded up, past the limit of protobuf's parser.
    """
    shown = shortened(str(node), 40)
    try:
        number = float(node)
        if math.isinf(number) and "inf" not in shown.lower():
            raise OverflowError
        number = struct.unpack("<f", struct.pack("<f", number))[0] if is_float else number
    except OverflowError:
        raise _error(path, f"{shown} is too large for a {'float' if is_float else 'double'}.") from None
    except ValueError:
        raise _error(path, f'"{shown}" is not a number.') from None
    return number if math.isfinite(number) else "NaN" if math.isnan(number) else str(number)


def _time(descriptor: Any, text: str, path: str) -> str:
    time: Any = message_factory.GetMessageClass(descriptor)()
    try:
        time_messages.parse(time, text)
    except UsageError as error:
        raise _error(path, str(error)) from None
    return str(time.ToJsonString())


def _check_free_form(node: Any, path: str) -> None:
    """Refuse JSON for a protobuf Struct if it holds an integer that a double would round."""
    if isinstance(node, (dict, list)):
        for step, item in node.items() if isinstance(node, dict) else enumerate(node):
            _check_free_form(item, f"{path}/{step}")
    elif isinstance(node, int) and node.bit_length() <= 64 and float(node) != node:
        raise _error(
            path, f"A Struct holds numbers as doubles, which would round {node}. Give it as a string."
        )


def _error(path: str, reason: str) -> UsageError:
    return UsageError(f"At {path[1:]}: {reason}" if path else reason)
