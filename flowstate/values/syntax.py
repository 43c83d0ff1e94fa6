"""Parsing of JSON and YSON text, with errors that give a line and a column."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.values import json_view

_JSON_PUNCTUATION = re.compile(rb'"\s*[:,]|\d\s*,')
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class BadSyntaxError(UsageError):
    """The error for JSON or YSON text that does not parse, with the line and column where it fails."""

    def __init__(self, language: str, reason: str, line: int, column: int) -> None:
        super().__init__(f"Not valid {language} at line {line}, column {column}: {reason.rstrip('.')}.")
        self.language, self.reason, self.line, self.column = language, reason, line, column


@dataclass(frozen=True, slots=True)
class Document:
    """A parsed JSON or YSON text. JSON is kept as written: what its numbers mean depends on what they replace."""

    node: Any
    is_json: bool

    def to_value(self) -> Value:
        return json_view.from_json(self.node) if self.is_json else self.node


def parse(data: bytes) -> Document:
    """Parse text as JSON if it is valid JSON, and else as YSON."""
    try:
        return Document(parse_json(data), is_json=True)
    except BadSyntaxError as json_error:
        try:
            return Document(parse_yson(data), is_json=False)
        except BadSyntaxError as yson_error:
            raise (json_error if looks_like_json(data) else yson_error) from None


def looks_like_json(data: bytes) -> bool:
    start = data[:4096].lstrip()
    return start[:1] in (b"{", b"[") and b"=" not in start and _JSON_PUNCTUATION.search(start) is not None


def parse_yson(data: bytes) -> Value:
    _check_items(data)
    try:
        value = yson.loads(data)
        yson.check_depth(value)
    except yson.YsonError as error:
        raise BadSyntaxError("YSON", str(error), *_position(data, error.offset or 0)) from None
    return value


def parse_json(data: bytes) -> Any:
    _check_items(data)
    try:
        node = _DECODER.decode(data.decode())
        yson.check_depth(node)
        if _SURROGATE_ESCAPE.search(data):
            json.dumps(node, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise BadSyntaxError(
            "JSON", error.msg.removesuffix(" at").lower(), error.lineno, error.colno
        ) from None
    except UnicodeDecodeError as error:
        raise BadSyntaxError("JSON", "it is not UTF-8", *_position(data, error.start + 1)) from None
    except UnicodeEncodeError:
        raise UsageError("A string holds half of a surrogate pair, which is no character.") from None
    except (RecursionError, yson.YsonError):
        raise UsageError(f"The value nests deeper than {limits.DEPTH} levels.") from None
    except UsageError:
        raise
    except ValueError:
        raise UsageError("A number is too long to fit in 64 bits.") from None
    return node


def _check_items(data: bytes) -> None:
    if len(data) > limits.CELL_BYTES and max(map(data.count, (b",", b";", b"\n"))) > limits.INPUT_ITEMS:
        raise UsageError(
            f"The value is too large: it has over {limits.CELL_BYTES // limits.MIB} MiB and "
            f"{limits.INPUT_ITEMS:,} items. Split it over several keys."
        )


def _position(data: bytes, offset: int) -> tuple[int, int]:
    """The line and column, counted from 1, of the last of a text's first `offset` bytes."""
    before = data[: max(0, offset - 1)]
    return before.count(b"\n") + 1, len(before.rpartition(b"\n")[2].decode(errors="replace")) + 1


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    node = dict(pairs)
    if len(node) < len(pairs):
        repeated = next(name for name, _ in pairs if node.pop(name, pairs) is pairs)
        raise UsageError(f'The name "{repeated[:40]}" appears twice in one JSON object. Keep one.')
    return node


def _double(text: str) -> float:
    if math.isinf(number := float(text)):
        raise UsageError(f"{text[:40]} is too large for a double.")
    return number


def _constant(name: str) -> Any:
    raise UsageError(f'JSON has no {name}. Write {{"$double": "nan"}} or "inf", or %nan or %inf in YSON.')


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_double, parse_constant=_constant)
