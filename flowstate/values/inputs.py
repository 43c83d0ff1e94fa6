"""Turning a value that a user gives, as text or as a Python object, into the bytes to store, and back into text."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.reporting import first_few, spelled
from flowstate.values import codecs, json_view, scalars, syntax
from flowstate.values.codec import Codec
from flowstate.values.files import encoding


class _Missing(enum.Enum):
    MISSING = enum.auto()


# Stands for an argument that was not given, since None is YSON's `#`.
MISSING: Any = _Missing.MISSING

_FORMATS = ("text", "yson", "json", "raw", "hex")


@dataclass(frozen=True, init=False)
class Text:
    """A value or a key as text, which is read as the command line reads it, and typed by what it replaces.

    `format` is `yson`, `json`, or `raw` or `hex` for the payload itself. With none, text that is valid JSON
    is JSON, and any other is the codec's own text.
    """

    data: bytes
    format: str | None

    def __init__(self, data: str | bytes, format: str | None = None) -> None:
        if not isinstance(data, (str, bytes)):
            raise UsageError(f"Text takes a str or bytes, not {type(data).__name__}.")
        object.__setattr__(self, "data", scalars.text_bytes(data) if isinstance(data, str) else data)
        object.__setattr__(self, "format", _checked_format(format))

    def __str__(self) -> str:
        return self.data.decode(errors="surrogateescape")

    @cached_property
    def _reader(self) -> _Reader:
        return _Reader(self.data, self.format)


def _checked_format(form: str | None) -> str | None:
    if form is not None and form not in _FORMATS:
        raise UsageError(f"The format is one of {', '.join(_FORMATS)}, not {form!r}.")
    return None if form == "text" else form


def payload_of(value: Value, codec: Codec, replacing: bytes | None = None) -> bytes:
    """Encode a user's value, given as Text or as a Python value, into the bytes to store.

    As in Flow's accessor, bytes that are given for a YSON state are taken as already encoded.
    """
    if isinstance(value, Text):
        return value._reader.payload(codec, replacing)
    if isinstance(value, bytes) and codec.name == "yson":
        try:
            return codec.admit(bytes(value)) if value else b""
        except DecodeError as error:
            raise UsageError(f"A YSON state takes bytes as already encoded, and {error}.") from None
    return codec.encode(value, replacing)


def is_blank(value: Value, codec: Codec) -> bool:
    return (
        value._reader.is_blank(codec) if isinstance(value, Text) else isinstance(value, bytes) and not value
    )


@dataclass(frozen=True)
class _Reader:
    """Turns the data of one Text into a payload for any number of keys, and parses it only once."""

    data: bytes
    form: str | None

    def is_blank(self, codec: Codec) -> bool:
        return not (self.data if self._is_exact(codec) else self._text.strip())

    def payload(self, codec: Codec, replacing: bytes | None = None) -> bytes:
        if self.is_blank(codec) and codec is not codecs.RAW:
            blank = spelled("The value is blank.", "The value is blank: is a shell variable unset?")
            raise UsageError(f"{blank} To remove a value, use {spelled('plan_clear()', 'clear')}.")
        if self._is_exact(codec) or self.form == "hex":
            try:
                return codec.admit(self.data if self._is_exact(codec) else self._hex)
            except DecodeError as error:
                raise UsageError(f"The given payload does not decode: {error}.") from None
        like = decode_or_none(codec, replacing)
        if self._document is not None:
            return codec.encode(from_document(codec, self._document, like), replacing)
        try:
            return codec.encode(codec.from_text(self._text, like), replacing)
        except syntax.BadSyntaxError as error:
            if syntax.looks_like_json(self._text):
                syntax.parse_json(self._text)  # It was meant as JSON, so JSON's error is the one to show.
            option = spelled("Text(data, format=…)", "--input-format")
            raise error.wrapped(after=f" If it is in another format, name that with {option}.") from None

    def _is_exact(self, codec: Codec) -> bool:
        return self.form == "raw" or (self.form is None and codec is codecs.RAW)

    @cached_property
    def _text(self) -> bytes:
        return encoding.to_utf8(self.data)

    @cached_property
    def _document(self) -> syntax.Document | None:
        if self.form == "yson":
            return syntax.Document(syntax.parse_yson(self._text), is_json=False)
        try:
            return syntax.Document(syntax.parse_json(self._text), is_json=True)
        except syntax.BadSyntaxError:
            if self.form == "json":
                raise
            return None

    @cached_property
    def _hex(self) -> bytes:
        try:
            return bytes.fromhex(self._text.decode())
        except ValueError as error:
            raise UsageError(f"The value is not hex: {error}.") from None


def from_document(codec: Codec, document: syntax.Document, like: Value) -> Value:
    return (codec.from_json if document.is_json else codec.from_yson)(document.node, like)


def decode_or_none(codec: Codec, payload: bytes | None) -> Value:
    """A payload's decoded value. None if it is absent or corrupt, since a whole new value can replace either."""
    try:
        return None if payload is None else codec.decode(payload)
    except DecodeError:
        return None


def render(codec: Codec, payload: bytes, form: str | None, expand: bool = False) -> Text:
    """Print a payload in an output format, as Text that reads back as the same value."""
    form = _checked_format(form)
    if form == "raw" or (form is None and codec is codecs.RAW):
        return Text(payload, "raw")
    if form == "hex":
        return Text(payload.hex() + "\n", form)
    value = codec.decode(payload)
    if form == "json":
        return Text(json_view.dumps_lines([codec.view(value)]), form)
    shown = yson.dumps(codec.view(value)) if form == "yson" else codec.text(value, expand).encode()
    return Text(shown + b"\n", form)


def unknown_fields_warning(subject: str, fields: list[str]) -> str:
    return (
        f"{subject} has unknown fields, which this format leaves out ({first_few(fields, 3)}). "
        f"To copy values exactly, use {spelled('state(name, raw=True)', '--as raw')}."
    )
