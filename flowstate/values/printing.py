"""Formatting decoded values and results for output, as text, JSON or YSON.

A value's type says which codec prints it.
"""

from __future__ import annotations

import dataclasses
from datetime import datetime
from typing import Any

from flowstate.flow import text as yson_text
from flowstate.flow import yson
from flowstate.flow.keys import Key
from flowstate.flow.yson import Value
from flowstate.values import codecs, json_view, key_text, times


def safe(message: str) -> str:
    """A message with its control characters escaped, so that it cannot act on a terminal."""
    return yson_text.UNSAFE_CHARACTER.sub(yson_text.escape, message)


def safe_json(data: bytes) -> bytes:
    """JSON with `\\u` escapes for the control characters that JSON allows, so that it cannot act on a terminal."""
    return yson_text.UNSAFE_CHARACTER.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def text(value: Value) -> str:
    """A decoded value as text for people, on several lines if it is long."""
    return codecs.for_value(value).text(value)


def dated_text(value: Value) -> str:
    """A decoded value as text for people, with its protobuf times as dates."""
    return codecs.for_value(value).dated_text(value)


def line(value: Value) -> str:
    """A decoded value as one line of text for people."""
    return codecs.for_value(value).line(value)


def view(value: Value) -> Value:
    """Convert a decoded value, such as a protobuf message, to the plain data that JSON and YSON output print."""
    return codecs.for_value(value).view(value)


def size(count: int) -> str:
    import humanize

    return humanize.naturalsize(count, binary=True)


def record(result: Any) -> dict[str, Any]:
    """One of the library's results as an object of JSON or YSON output: its attributes, by name."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if isinstance(value, Key):
            found |= key_text.fields_of(value)
        elif isinstance(value, tuple):
            found[field.name] = list(map(record, value))
        else:
            found[field.name] = times.iso(value) if isinstance(value, datetime) else value
    return found


def lines(records: list[Value], form: str, many: bool = True) -> bytes:
    """Serialize objects one to a line: as YSON if `form` is "yson", and as JSON otherwise."""
    if form == "yson":
        return b"".join(yson.dumps(each) + (b";\n" if many else b"\n") for each in records)
    return json_view.dumps_lines(records)
