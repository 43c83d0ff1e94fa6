"""Encoding table keys as bytes that sort as YTsaurus sorts the keys. Two keys are the same if their bytes are.

Values order by type first: end of list < null < int64 < uint64 < double < boolean < string < list.
"""

from __future__ import annotations

import math
import struct

from flowstate.flow import yson
from flowstate.flow.yson import Value

_END, _NULL, _INT64, _UINT64, _DOUBLE, _BOOLEAN, _STRING, _LIST = range(8)
_SIGN = 1 << 63
_ALL_BITS = 2**64 - 1
_WORD = struct.Struct(">BQ")
# Most keys are [hash, string], so `encode` and `decode` have a fast path for them. This is all before the string.
_HASHED_STRING = struct.Struct(">BBQB")
_Uint64 = yson.Uint64


def encode(value: Value) -> bytes:
    """Encode a key, or one value of a key, as bytes that sort as YTsaurus sorts the keys themselves."""
    plain = type(value)
    if plain is list:
        if len(value) == 2 and type(value[0]) is _Uint64 and type(value[1]) is str:
            return _HASHED_STRING.pack(_LIST, _UINT64, value[0], _STRING) + (
                value[1].encode().replace(b"\0", b"\0\xff") + b"\0\0"
            )
        return b"\x07%b\0" % b"".join(map(encode, value))
    if plain is str:
        return b"\x06%b\0" % value.encode().replace(b"\0", b"\0\xff")
    if plain is _Uint64:
        return _WORD.pack(_UINT64, value)
    match yson.kind(value):
        case "null":
            return bytes([_NULL])
        case "int64":
            return _WORD.pack(_INT64, value + _SIGN)
        case "uint64":
            return _WORD.pack(_UINT64, value)
        case "double":
            (bits,) = struct.unpack(">Q", struct.pack(">d", value))
            return _WORD.pack(_DOUBLE, bits ^ (_ALL_BITS if bits & _SIGN else _SIGN))
        case "boolean":
            return bytes([_BOOLEAN, bool(value)])
        case "string":
            return b"\x06%b\0" % yson.to_bytes(value).replace(b"\0", b"\0\xff")
        case "list":
            return encode(list(value))
        case other:
            raise yson.YsonError(f"a key cannot hold a {other}")


def decode(data: bytes) -> Value:
    """Turn the sortable bytes that `encode` made back into the key or the value."""
    if data.find(0, _HASHED_STRING.size) == len(data) - 2 >= _HASHED_STRING.size:
        first, second, number, third = _HASHED_STRING.unpack_from(data)
        if first == _LIST and second == _UINT64 and third == _STRING:
            return [_Uint64(number), yson.from_bytes(data[_HASHED_STRING.size : -2])]
    items: list[Value] = []
    outer: list[list[Value]] = []
    at, size = 0, len(data)
    while at < size:
        tag = data[at]
        at += 1
        if tag == _STRING:
            end = data.index(0, at)
            while end + 1 < size and data[end + 1] == 0xFF:
                end = data.index(0, end + 2)
            items.append(yson.from_bytes(data[at:end].replace(b"\0\xff", b"\0")))
            at = end + 1
        elif tag == _LIST:
            outer.append(items)
            items = []
        elif tag == _END:
            outer[-1].append(items)
            items = outer.pop()
        elif tag == _NULL:
            items.append(None)
        elif tag == _BOOLEAN:
            items.append(bool(data[at]))
            at += 1
        else:
            bits = int.from_bytes(data[at : at + 8], "big")
            items.append(_Uint64(bits) if tag == _UINT64 else _signed_number(tag, bits))
            at += 8
    return items[0]


def _signed_number(tag: int, bits: int) -> Value:
    if tag == _INT64:
        return bits - _SIGN
    return struct.unpack(">d", struct.pack(">Q", bits ^ (_SIGN if bits & _SIGN else _ALL_BITS)))[0]


def encode_prefix(values: list[Value]) -> bytes:
    """Bytes that sort at or below the encoding of every key that starts with `values`: the start of a range scan."""
    return encode(values)[:-1]


def encode_prefix_end(values: list[Value]) -> bytes:
    """Bytes that sort above the encoding of every key that starts with `values`: the end of a range scan.

    The last byte is above every type's tag, and below the escape of a NUL in a longer string.
    """
    return encode_prefix(values) + b"\xfe"


def after_prefix(prefix: list[Value]) -> list[Value] | None:
    """An upper bound for the keys that start with `prefix`: the prefix, with its last value raised by the least step.

    Next to no other key lies between. None if no such step is known for that value's type.
    """
    *head, last = prefix
    match yson.kind(last):
        case "string":
            return [*head, yson.from_bytes(yson.to_bytes(last) + b"\0")]
        case "int64":
            return [*head, last + 1 if last + 1 < _SIGN else _Uint64(0)]
        case "uint64":
            return [*head, _Uint64(last + 1) if last < _ALL_BITS else False]
        case "double":
            return [*head, math.nextafter(last, math.inf) if last < math.inf else False]
        case "boolean":
            return [*head, "" if last else True]
        case "null":
            return [*head, -_SIGN]
    return None
