"""Choosing the codec that reads a state: the one that options name, or the config file, or the state's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.values.codec import Codec
from flowstate.values.raw_codec import OpaqueCodec, RawCodec
from flowstate.values.readable_columns import ReadableColumnsCodec, TypedRow
from flowstate.values.yson_codec import BareCodec, ColumnsCodec, UnnamedCodec, YsonCodec

YSON = YsonCodec()
RAW = RawCodec()
BARE = BareCodec()
UNNAMED = UnnamedCodec()
OPAQUE = OpaqueCodec()
_BY_CLASS: dict[type, Codec] = {}


@dataclass(frozen=True)
class CodecChoice:
    """A codec as a user names it: yson, raw, or proto with a class, or a source whose path starts at `base`."""

    name: str
    source: str | type = ""
    include: tuple[Path, ...] = ()
    base: Path = Path()

    def including(self, folders: tuple[Path, ...]) -> CodecChoice:
        return replace(self, include=folders + self.include)

    @cached_property
    def codec(self) -> Codec:
        if self.name != "proto":
            return RAW if self.name == "raw" else YSON
        if not isinstance(self.source, str):
            return for_class(self.source)
        from flowstate.values.proto.source import load_class

        return for_class(load_class(self.source, self.include, self.base))


@dataclass(frozen=True)
class Codecs:
    """The codecs that a user has named: `option` for every state, and those of flowstate.toml by state."""

    option: CodecChoice | None = None
    configured: Mapping[str, CodecChoice] = field(default_factory=dict)
    include: tuple[Path, ...] = ()

    def earlier(self, was: str | type) -> CodecChoice:
        """The codec for old values, before a change of schema, from `--was`: "yson", or a protobuf class or source."""
        return CodecChoice("yson") if was == "yson" else CodecChoice("proto", was, self.include, Path.cwd())

    def named(self, *names: str) -> Codec | None:
        """The codec for a state that goes by these names, if the user has named one."""
        choice = self.option or next(
            (self.configured[name] for name in names if name in self.configured), None
        )
        return choice.codec if choice else None


def for_columns(columns: tuple[Column, ...]) -> Codec:
    return _for_columns(columns, tuple(column.type_v3 for column in columns))


@cache
def _for_columns(columns: tuple[Column, ...], types: tuple[bytes, ...]) -> Codec:
    """The shared codec for an external table's columns.

    `types` is in the cache's key: equal columns may differ in it.
    """
    has_binary_form = any(column.value_type.has_binary_form for column in columns)
    return ReadableColumnsCodec(columns) if has_binary_form else ColumnsCodec(columns)


def for_value(value: Value) -> Codec:
    """The codec that can print a decoded value, as told by the value's own type."""
    if type(value) is TypedRow and value.codec:
        return value.codec
    if hasattr(value, "DESCRIPTOR"):
        return for_class(type(value))
    return RAW if type(value) is bytes else YSON


def for_class(message_class: type) -> Codec:
    """The shared codec for a protobuf message class. Accessors share a live value only if they share a codec."""
    if not isinstance(message_class, type) or message_class not in _BY_CLASS:
        from flowstate.values.proto.codec import ProtoCodec

        _BY_CLASS[message_class] = ProtoCodec(message_class)
    return _BY_CLASS[message_class]


def from_description(description: Value) -> Codec | None:
    """Rebuild a codec from what its `describe` returned. None if no codec was recorded."""
    if description and description["name"] == "protobuf":
        from flowstate.values.proto.source import restore_class

        return for_class(restore_class(description))
    return CodecChoice(description["name"]).codec if description else None
