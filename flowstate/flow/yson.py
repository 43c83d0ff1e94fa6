"""Parsing, writing and comparing YSON as Python values, with their types kept. The only user of `yt.yson`.

A loaded value is made of None, bool, int, YsonUint64, float, str, list and dict. A string that is not UTF-8 is a
YsonStringProxy, and a node with attributes is the Yson… subclass of its type.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import is_
from typing import Any

from yt import yson

from flowstate import limits

Value = Any

Uint64 = yson.YsonUint64
Entity = yson.YsonEntity
ByteString = yson.YsonStringProxy

_KINDS: dict[type, str] = {
    type(None): "null",
    Entity: "null",
    bool: "boolean",
    yson.YsonBoolean: "boolean",
    Uint64: "uint64",
    int: "int64",
    float: "double",
    str: "string",
    bytes: "string",
    ByteString: "string",
    list: "list",
    tuple: "list",
    dict: "map",
}
_LEAVES = frozenset({type(None), bool, int, float, str, bytes})
_BINARY_MARKERS = bytes(range(1, 7))
# Separates values that are parsed or written together. It is random, so that no stored value can imitate it.
SENTINEL = int.from_bytes(os.urandom(8), "big") >> 2 | 1 << 62
_BINARY_SEPARATOR = b";" + yson.dumps(SENTINEL, yson_format="binary") + b";"


class YsonError(ValueError):
    """The error for bytes that are not YSON, or for a value that YSON cannot hold."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset


def loads(data: bytes) -> Value:
    try:
        value = yson.loads(data, always_create_attributes=False)
    except MemoryError:
        raise
    except Exception as error:  # The pure-Python parser raises all sorts on bad input.
        raise _translate(error) from None
    # The compiled parser stops at a NUL byte, and ignores what follows it.
    if b"\0" in data and _loads_together([data]) is None:
        raise YsonError("unexpected bytes after the value")
    return value


def loads_each(payloads: Sequence[bytes]) -> list[Value]:
    """Parse many YSON documents at once. A bad one gives a YsonError in its place, unraised.

    It is four times as fast as a loop over `loads`.
    """
    values = _loads_together(payloads) if len(payloads) > 1 else None
    if values is None:
        values = []
        for payload in payloads:
            try:
                values.append(loads(payload))
            except YsonError as error:
                # A copy: the raised error's traceback would keep this whole page in a reference cycle.
                values.append(YsonError(str(error), error.offset))
    return values


def _loads_together(payloads: Sequence[bytes]) -> list[Value] | None:
    """Parse many YSON documents in one call of the parser. None unless each is exactly one valid value."""
    separator = b";%d;" % SENTINEL
    try:
        items = loads_rows(separator.join(payloads) + separator)
    except YsonError:
        return None
    aligned = len(items) == 2 * len(payloads) and items[1::2] == [SENTINEL] * len(payloads)
    return items[::2] if aligned else None


def loads_rows(data: bytes) -> list[Value]:
    try:
        return list(yson.loads(data, yson_type="list_fragment", always_create_attributes=False))
    except MemoryError:
        raise
    except Exception as error:
        raise _translate(error) from None


def whole_rows(data: bytes) -> bytes:
    """The leading complete rows of a YSON list fragment that was cut at an arbitrary byte.

    The last row that parses is left out too, since it may be cut short.
    """
    pieces: list[bytes] = []
    with contextlib.suppress(yson.YsonError):
        pieces.extend(yson.loads(data, yson_type="list_fragment", raw=True))
    return b"".join(pieces[:-1])


def dumps(value: Value, binary: bool = False) -> bytes:
    """Encode a value as YSON, text or binary. It must have come from the parser, or have passed `check_depth`."""
    try:
        data: bytes = yson.dumps(value, yson_format="binary") if binary else yson.dumps(value)
    except (yson.YsonError, TypeError, ValueError, RuntimeError) as error:
        raise _translate(error) from None
    return data


def dumps_each(values: Sequence[Value], are_keys: bool = False) -> list[bytes]:
    """Encode many values as binary YSON at once, giving the bytes of each.

    `are_keys` promises that they have no attributes, and not looking for any halves the cost.
    """
    if len(values) < 2:
        return [dumps(value, binary=True) for value in values]
    items = [SENTINEL] * (2 * len(values))
    items[::2] = values
    data = (
        yson.dumps(items, yson_format="binary", ignore_inner_attributes=True)
        if are_keys
        else dumps(items, binary=True)
    )
    return bytes(data)[1:].split(_BINARY_SEPARATOR)[:-1]


def dumps_rows(
    names: Sequence[str], columns: Sequence[Sequence[Value]], key_names: Sequence[str] = ()
) -> bytes:
    """Encode table rows, given as named columns, as a binary YSON list fragment of maps.

    A column at a time takes half as long as a row at a time.
    """
    holes: list[list[bytes]] = []
    fields = [
        _literal(name) + b"=" + _template(column, name in key_names, holes)
        for name, column in zip(names, columns, strict=True)
    ]
    template = b"{%b};" % b";".join(fields)
    cells = zip(*holes, strict=True) if holes else [()] * len(columns[0])
    return b"".join(map(template.__mod__, cells))


def _template(column: Sequence[Value], are_keys: bool, holes: list[list[bytes]]) -> bytes:
    """Build a `%` template for the YSON of a column's cells: what they share, with a `%b` for each piece that varies.

    The encoded pieces are appended to `holes`. The writer takes longer over a list or a map than over its items, so
    keys and maps of one item are taken apart.
    """
    if len(column) > 1 and all(map(is_, column, repeat(column[0]))):
        return _literal(column[0])
    if are_keys and _are_alike(column, list):
        return b"[%b]" % b";".join(_template(items, are_keys, holes) for items in zip(*column, strict=True))
    if _are_alike(column, dict) and len(column[0]) == 1 and len(set().union(*column)) == 1:
        (name,) = column[0]
        return b"{%b=%b}" % (_literal(name), _template([cell[name] for cell in column], are_keys, holes))
    holes.append(dumps_each(column, are_keys))
    return b"%b"


def _are_alike(cells: Sequence[Value], container: type) -> bool:
    return set(map(type, cells)) == {container} and len(set(map(len, cells))) == 1


def _literal(value: Value) -> bytes:
    return dumps(value, binary=True).replace(b"%", b"%%")


def check_depth(value: Value, limit: int = limits.DEPTH) -> None:
    """Refuse a value that the YSON writer mishandles: it nests too deeply, holds itself, or has a map key twice."""
    if type(value) not in _LEAVES and not _is_within(value, limit):
        raise YsonError(f"it nests deeper than {limit} levels")


def _is_within(node: Value, levels: int) -> bool:
    children: Iterable[Value]
    if type(node) is dict:
        children = node.values()
        for name in node:
            if type(name) is not str:
                _check_names(node)
                break
    elif type(node) is list:
        children = node
    else:
        children = list(attributes(node).values())
        if children:
            _check_names(attributes(node))
        if isinstance(node, Mapping):
            _check_names(node)
            children.extend(node.values())
        elif isinstance(node, Sequence) and not isinstance(node, (str, bytes)):
            children.extend(node)
        elif not children:
            return True
    if not levels:
        return False
    for child in children:  # noqa: SIM110 - `all` over a generator takes twice as long, on every write.
        if type(child) not in _LEAVES and not _is_within(child, levels - 1):
            return False
    return True


def _check_names(names: Iterable[Value]) -> None:
    """Refuse a map that has one key both as str and as bytes: Python holds "a" and b"a" apart, and YSON does not."""
    seen = set()
    for name in names:
        if kind(name) == "string":
            data = name.encode(errors="surrogatepass") if isinstance(name, str) else to_bytes(name)
            if data in seen:
                raise YsonError(f"a map has the key {data[:80]!r} twice, as bytes and as str")
            seen.add(data)


def is_binary(payload: bytes) -> bool:
    return payload.translate(None, _BINARY_MARKERS) != payload


def kind(value: Value) -> str:
    """The name of a value's YSON type: null, boolean, int64, uint64, double, string, list or map; else of its class."""
    found = _KINDS.get(type(value)) or next(
        (name for base, name in _KINDS.items() if isinstance(value, base)), type(value).__name__
    )
    return "uint64" if found == "int64" and value >= 2**63 else found


def attributes(value: Value) -> dict[Value, Value]:
    found: dict[Value, Value] = isinstance(value, yson.YsonType) and value.__dict__.get("attributes") or {}  # noqa: RUF021
    return found


def with_attributes(value: Value, attached: Mapping[Value, Value]) -> Value:
    if not attached:
        return value
    if isinstance(value, ByteString):
        value = yson.make_byte_key(to_bytes(value))
    elif kind(value) == "uint64":
        value = Uint64(value)
    elif not isinstance(value, yson.YsonType):
        value = yson.to_yson_type(value)
    value.attributes = dict(attached)
    return value


def to_bytes(string: Value) -> bytes:
    data: bytes = string.encode() if isinstance(string, str) else yson.get_bytes(string)
    return data


def from_bytes(data: bytes) -> Value:
    """Turn bytes into a string as the YSON parser would: a str if they are UTF-8, and otherwise a YsonStringProxy."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return yson.make_byte_key(data)


def same(first: Value, second: Value) -> bool:
    """Whether two parsed YSON values are equal, types included: 1, 1u, 1.0 and %true all differ."""
    plain = type(first)
    if plain is type(second) and (plain is str or plain is int):
        return bool(first == second)
    if plain is dict and type(second) is dict:
        return _same_items(first, second)
    shared = kind(first)
    if shared != kind(second) or not _same_items(attributes(first), attributes(second)):
        return False
    if shared == "map":
        return _same_items(first, second)
    if shared == "list":
        return len(first) == len(second) and all(map(same, first, second))
    if shared == "string":
        return to_bytes(first) == to_bytes(second)
    if shared == "double":
        return float.hex(first) == float.hex(second)
    return shared == "null" or int(first) == int(second)


def _same_items(first: dict[Value, Value], second: dict[Value, Value]) -> bool:
    if len(first) != len(second):
        return False
    for name, value in first.items():  # noqa: SIM110 - one frame a level, for deep values.
        if name not in second or not same(value, second[name]):
            return False
    return True


def _translate(error: Exception) -> YsonError:
    if isinstance(error, RecursionError):
        return YsonError("it nests too deeply")
    node: Any = error.simplify() if isinstance(error, yson.YsonError) else {"message": str(error)}
    offset = None
    while True:
        offset = node.get("attributes", {}).get("offset", offset)
        message = node["message"]
        message = message.decode(errors="replace") if isinstance(message, bytes) else message
        if not node.get("inner_errors") or message.startswith("Failed to parse"):
            break
        node = node["inner_errors"][0]
    message = message.partition("; maybe you should")[0]
    message = message.replace('"finish"', "end of input").replace('"value"', "value")
    return YsonError(message[:1].lower() + message[1:200], offset)
