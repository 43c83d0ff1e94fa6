"""The codecs that treat a payload as plain bytes, and the hex dump that shows them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.values import json_view, scalars
from flowstate.values.codec import Codec, blank_cell
from flowstate.values.fields import FieldEdit

_PRINTABLE = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


def hex_lines(data: bytes) -> Iterator[str]:
    rows = ((at, data[at : at + 16]) for at in range(0, len(data), 16))
    return (f"{at:08x}  {row.hex(' '):47}  {row.translate(_PRINTABLE).decode()}" for at, row in rows)


class RawCodec(Codec):
    """The codec for `--as raw`, which does no decoding: a state's value is its stored bytes, shown as a hex dump."""

    name = "raw"

    def decode(self, payload: bytes) -> Value:
        return payload

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes:
        if not isinstance(value, (bytes, bytearray, memoryview)):
            raise UsageError(f"A raw value is bytes, not {type(value).__name__}.")
        return bytes(value)

    def same(self, first: Value, second: Value) -> bool:
        return bool(first == second)

    def text(self, value: Value, expand: bool = False) -> str:
        return "\n".join(hex_lines(value))

    def line(self, value: Value) -> str:
        return text.one_line(value)

    def view(self, value: Value) -> Value:
        return yson.from_bytes(value)

    def from_text(self, data: bytes, like: Value) -> Value:
        return data

    def from_json(self, node: Any, like: Value) -> Value:
        return self.from_yson(json_view.from_json(node), like)

    def from_yson(self, node: Value, like: Value) -> Value:
        if yson.kind(node) != "string":
            raise UsageError(f"A raw value is a string, and this is of type {yson.kind(node)}.")
        return yson.to_bytes(node)

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        if "value" not in cells:
            raise blank_cell()
        return scalars.text_bytes(cells["value"])

    def edit(self, value: Value, edit: FieldEdit) -> None:
        proto, whole = spelled("proto=", "--proto"), spelled("plan_set(value)", "--value")
        raise edit.error(
            f"raw bytes have no fields. Name a codec with {proto}, or give a whole value with {whole}."
        )


class OpaqueCodec(RawCodec):
    """The codec for payloads that are copied without being read.

    A run does not record it, so a reader names its own.
    """

    def describe(self) -> Value:
        return None
