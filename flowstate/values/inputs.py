"""A whole value as a user gave it, and the payload that it stands for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.reporting import first_few, spelled
from flowstate.values import codecs, json_view, syntax
from flowstate.values.codec import Codec
from flowstate.values.files import encoding


@dataclass(frozen=True)
class Input:
    """A whole value as a user wrote it. `form` is yson, json, raw or hex; None is the codec's text or JSON."""

    data: bytes
    form: str | None = None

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
            raise error.reworded(f"{error} If it is in another format, name that with {option}.") from None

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
    """A payload's value, or None if it has none: a whole value can replace a corrupt one."""
    try:
        return None if payload is None else codec.decode(payload)
    except DecodeError:
        return None


def render(codec: Codec, payload: bytes, form: str | None, expand: bool = False) -> bytes:
    """A payload as text, which `Input(…, form)` reads back as the same value."""
    if form == "raw" or (form is None and codec is codecs.RAW):
        return payload
    if form == "hex":
        return payload.hex().encode() + b"\n"
    value = codec.decode(payload)
    if form == "json":
        return json_view.dumps_lines([codec.view(value)])
    return (yson.dumps(codec.view(value)) if form == "yson" else codec.text(value, expand).encode()) + b"\n"


def unknown_fields_warning(subject: str, fields: list[str]) -> str:
    return (
        f"{subject} has unknown fields, which this format leaves out ({first_few(fields, 3)}). "
        f"To copy values exactly, use {spelled('state(name, raw=True)', '--as raw')}."
    )
