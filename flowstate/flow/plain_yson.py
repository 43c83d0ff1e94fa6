"""A fast writer of text YSON for plain values, with no attributes or escapes, which is what most states hold.

The library's writer asks every node for attributes, and the value must be walked beforehand to see that it is safe to
write. For a value of 80 bytes those two take 7 µs, and this one walk takes 3: a twelfth of a migration.
"""

from __future__ import annotations

from flowstate.flow.yson import Uint64, Value, attributes

# Printable ASCII, but for the backslash.
_UNESCAPED = bytes(range(32, 127)).replace(b"\\", b"")


class _NotPlainError(Exception):
    """Raised for a value that the fast YSON writer cannot handle, so that the library's writer is used instead."""


def is_plain(payload: bytes) -> bool:
    """Whether some YSON is text with no escapes and no line breaks."""
    return not payload.translate(None, _UNESCAPED)


def dumps(value: Value, depth: int) -> bytes | None:
    """Quickly encode a plain value as text YSON, to the very bytes of `yson.dumps(value)`. None if it is not plain.

    A plain value has only the types that `yson.loads` gives, and at most `depth` levels. It has no attributes, no
    string that needs an escape, and no double that needs an exponent.
    """
    try:
        data = _text(value, depth).encode()
    except (_NotPlainError, UnicodeEncodeError):
        return None
    return data if is_plain(data) else None


def _text(node: Value, levels: int) -> str:
    kind = type(node)
    if kind is str and '"' not in node:
        return f'"{node}"'
    if kind is int and -(2**63) <= node < 2**63:
        return f"{node}"
    if kind is dict and levels:
        pieces = ["{"]
        for name, item in node.items():
            if type(name) is not str or '"' in name:
                raise _NotPlainError
            pieces.append(f'"{name}"={_text(item, levels - 1)};')
        return "".join(pieces) + "}"
    if kind is list and levels:
        pieces = ["["]
        for item in node:
            pieces.append(f"{_text(item, levels - 1)};")
        return "".join(pieces) + "]"
    if kind is float and (1e-4 <= abs(node) < 1e16 or node == 0):
        return repr(node).removesuffix("0")
    if kind is bool:
        return "%true" if node else "%false"
    if node is None:
        return "#"
    if kind is Uint64 and 0 <= node < 2**64 and not attributes(node):
        return f"{int(node)}u"
    raise _NotPlainError
