"""YSON for people: UTF-8 stays readable, and nothing in it can act on a terminal."""

from __future__ import annotations

import math
import re

from flowstate.flow import yson
from flowstate.flow.yson import Value

_WIDTH = 76
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# Controls, line separators, direction overrides, a BOM, and bytes that are not UTF-8.
_UNSAFE = "\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\udc80-\udcff"
UNSAFE_CHARACTER = re.compile(f"[{_UNSAFE}]")
_NEEDS_ESCAPE = re.compile(f'["\\\\\n{_UNSAFE}]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def escape(match: re.Match[str]) -> str:
    """The backslash escape for the character that a regex matched, as both YSON and protobuf text read it."""
    character = match[0]
    return _ESCAPES.get(character) or "".join(
        f"\\x{byte:02X}" for byte in character.encode(errors="surrogateescape")
    )


def printable_name(name: Value) -> str:
    """A stored name, such as a state's or a field's, as a str, with escapes for any bytes that are not UTF-8."""
    if name is None or isinstance(name, str):
        return name or ""
    return yson.to_bytes(name).decode(errors="backslashreplace")


def one_line(value: Value) -> str:
    attached = yson.attributes(value)
    prefix = f"<{'; '.join(map(_pair, attached.items()))}>" if attached else ""
    match yson.kind(value):
        case "map":
            return f"{prefix}{{{'; '.join(map(_pair, value.items()))}}}"
        case "list":
            return f"{prefix}[{'; '.join(map(one_line, value))}]"
        case kind:
            return prefix + _scalar(kind, value)


def pretty(value: Value, expand: bool = False) -> str:
    """A value's text: one line if it is short, else an item a line. `expand` always spreads the top level."""
    lines: list[str] = []
    _lay_out(value, "", "", "", lines, expand)
    return "\n".join(lines)


def _lay_out(value: Value, indent: str, label: str, end: str, lines: list[str], expand: bool = False) -> None:
    kind = yson.kind(value)
    room = _WIDTH - len(indent) - len(label)
    if kind not in ("map", "list") or not value or (not expand and _fits(value, room)):
        lines.append(f"{indent}{label}{one_line(value)}{end}")
        return
    opening, closing = "{}" if kind == "map" else "[]"
    attached = yson.attributes(value)
    lines.append(indent + label + (f"<{one_line(attached)[1:-1]}>" if attached else "") + opening)
    if kind == "map":
        for name, item in value.items():
            _lay_out(item, f"{indent}  ", f"{field_name(name)} = ", ";", lines)
    else:
        for item in value:
            _lay_out(item, f"{indent}  ", "", ";", lines)
    lines.append(f"{indent}{closing}{end}")


def _fits(value: Value, room: int) -> bool:
    """Whether a value fits on a line. Nodes are counted first, so that a large one is never rendered."""
    nodes = [value]
    for node in nodes:
        if isinstance(node, (dict, list)):
            if len(nodes) + len(node) > room:
                return False
            nodes.extend(node.values() if isinstance(node, dict) else node)
        elif isinstance(node, str) and len(node) > room:
            return False
    return len(one_line(value)) <= room


def _pair(item: tuple[Value, Value]) -> str:
    return f"{field_name(item[0])} = {one_line(item[1])}"


def field_name(name: Value) -> str:
    return name if isinstance(name, str) and _BARE_NAME.fullmatch(name) else _scalar("string", name)


def _scalar(kind: str, value: Value) -> str:
    match kind:
        case "string":
            text = value if isinstance(value, str) else yson.to_bytes(value).decode(errors="surrogateescape")
            return '"' + _NEEDS_ESCAPE.sub(escape, text) + '"'
        case "null":
            return "#"
        case "boolean":
            return "%true" if value else "%false"
        case "double":
            return repr(float(value)) if math.isfinite(value) else f"%{float(value)}"
        case "int64" | "uint64" if abs(value) < 10**100:
            return f"{int(value)}{'u' if kind == 'uint64' else ''}"
    return f"a Python {type(value).__name__}"
