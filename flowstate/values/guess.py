"""Guessing how to decode a stored value, for display, when the user has named no codec.

Only `inspect` and the views of changes do this.
"""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.errors import DecodeError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.values import codecs
from flowstate.values.codec import Codec


@dataclass(frozen=True)
class Reading:
    """A payload decoded for display: its `value`, the codec that prints it, and the `name` of its encoding."""

    payload: bytes
    value: Value
    codec: Codec
    name: str
    is_guess: bool

    def lossless_value(self) -> Value:
        """The decoded value in a form that a program can write back: the raw bytes if the encoding was only guessed.

        A value that was guessed to be YSON stays decoded. A stored `#` is a YsonEntity, since None means no value.
        """
        if self.is_guess and self.name != "yson":
            return self.payload
        return yson.Entity() if self.value is None else self.value


def read(payload: bytes, named: Codec | None) -> Reading:
    """Read a payload with the named codec; failing that as YSON, as protobuf fields by number, or as bytes."""
    for codec in filter(None, (named, codecs.YSON)):
        try:
            return Reading(payload, codec.decode(payload), codec, codec.name, is_guess=codec is not named)
        except DecodeError:
            continue
    from flowstate.values.proto.schemaless import fields_by_number

    if fields := fields_by_number(payload):
        return Reading(payload, fields, codecs.YSON, "protobuf", is_guess=True)
    return Reading(payload, payload, codecs.RAW, "raw", is_guess=True)
