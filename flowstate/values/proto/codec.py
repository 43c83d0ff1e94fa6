"""The codec that decodes, prints, parses and edits a state's stored bytes as messages of one protobuf class."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf import message as protobuf

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import text, yson
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.values import json_view
from flowstate.values.codec import Codec
from flowstate.values.fields import FieldEdit
from flowstate.values.proto import (
    bad_strings,
    closed_enums,
    equality,
    expression,
    fields,
    operands,
    parsing,
    reflection,
    source,
    tree,
    unknown,
)

_CELL_DEPTH = 3
_TIME_IN_BRACES = re.compile(r" \{\n +(-?[0-9][0-9T:.-]*[Zs])\n *\}")
_SAFE_DEPTH_BYTES = 200  # A shorter payload cannot reach the 100 levels at which parsers give up.


class ProtoCodec(Codec):
    """Converts between a state's stored bytes, messages of one protobuf class, and their text and JSON forms."""

    name = "protobuf"
    has_schema = True

    def __init__(self, message_class: Any) -> None:
        if not (isinstance(message_class, type) and issubclass(message_class, protobuf.Message)):
            raise UsageError("Give a protobuf message class, such as Profile: not a message, nor a name.")
        self._class: Any = message_class
        self._full_name = self._class.DESCRIPTOR.full_name
        self._pool: Any = self._class.DESCRIPTOR.file.pool

    def decode(self, payload: bytes) -> Value:
        try:
            return self._class.FromString(payload)
        except (protobuf.DecodeError, UnicodeDecodeError):
            raise DecodeError(f"it is not a valid {self._full_name}") from None

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes:
        if not isinstance(value, protobuf.Message) or value.DESCRIPTOR.full_name != self._full_name:
            raise UsageError(f"The value must be a {self._full_name}, not {type(value).__name__}.")
        try:
            payload = self._without_overridden_numbers(value, replacing).SerializeToString(deterministic=True)
            return payload if len(payload) < _SAFE_DEPTH_BYTES else self.admit(payload)
        except (protobuf.EncodeError, DecodeError, ValueError) as error:
            raise UsageError(f"The message cannot be encoded: {error}") from None

    def _without_overridden_numbers(self, message: Any, replacing: bytes | None) -> Any:
        """The message to store, without stale unlisted numbers of proto2 enums that would override newly set values.

        A message that equals the payload that it is `replacing` is left alone.
        """
        if not closed_enums.may_occur_in(message.DESCRIPTOR) or not unknown.find(message):
            return message
        cleaned = reflection.rewrite(reflection.copied(message), closed_enums.drop_overridden)
        if len(reflection.serialize(cleaned)) == len(reflection.serialize(message)):
            return message
        with contextlib.suppress(DecodeError):
            if replacing is not None and self.same(self.decode(replacing), message):
                return message
        return cleaned

    def same(self, first: Value, second: Value) -> bool:
        return equality.same(first, second)

    def empty_payload(self) -> bytes | None:
        return b""

    def text(self, value: Value, expand: bool = False) -> str:
        return _with_comments(self._format(value, one_line=False), value)

    def dated_text(self, value: Value) -> str:
        shown = self._format(value, one_line=False, formatter=lambda inner, *_: tree.time_text(inner))
        return _with_comments(_TIME_IN_BRACES.sub(r": \1", shown), value)

    def line(self, value: Value) -> str:
        comment = f"  # unknown: {', '.join(found)}" if (found := unknown.find(value)) else ""
        return (self._format(value, one_line=True) or "{}") + comment

    def _format(self, value: Value, one_line: bool, formatter: Any = None) -> str:
        """A message in protobuf's text format, with the characters that are unsafe for a terminal escaped."""
        try:
            try:
                shown = _to_text(value, one_line, formatter)
            except (UnicodeDecodeError, TypeError):  # A proto2 map holds a string that is not UTF-8.
                tolerant = bad_strings.tolerant_class(value.DESCRIPTOR)
                shown = _to_text(tolerant.FromString(reflection.serialize(value)), one_line, formatter)
        except (protobuf.DecodeError, RecursionError) as error:
            raise DecodeError(f"an Any in it does not decode ({error})") from None
        return text.UNSAFE_CHARACTER.sub(text.escape, shown.rstrip())

    def view(self, value: Value) -> Value:
        try:
            node = json_format.MessageToDict(
                value, preserving_proto_field_name=True, descriptor_pool=self._pool
            )
        except (json_format.Error, protobuf.DecodeError, TypeError, ValueError, RecursionError) as error:
            raise DecodeError(f"it has no JSON form ({error})") from None
        # The printer gives a string that is not UTF-8 as Python's b'\xe9'.
        if "\\x" in repr(node) and (path := bad_strings.find(value)):
            raise DecodeError(f'it has no JSON form (the string "{path}" is not UTF-8)')
        return json_view.Plain(node) if isinstance(node, dict) else node

    def by_field(self, value: Value) -> Value:
        return tree.of(value)

    def for_expression(self, value: Value) -> Value:
        return None if value is None else operands.Message(value)

    def compile_expression(self, tree: ast.Expression) -> Callable[[dict[str, Any]], Any]:
        return expression.compiled(tree, self._class.DESCRIPTOR)

    def unknown_fields(self, value: Value) -> list[str]:
        return unknown.find(value)

    def from_text(self, data: bytes, like: Value) -> Value:
        message = self._class()
        content = [line for line in map(bytes.strip, data.splitlines()) if line[:1] not in (b"", b"#")]
        has_unknown = like is not None and bool(unknown.find(like))
        if not content and (not has_unknown or like.ListFields()):
            raise UsageError("The value holds only comments. An empty message is {}.")
        if content != [b"{}"]:
            parsing.merge_text(message, data.decode(errors="surrogateescape"))
        elif b"# unknown field" in data and like is not None and not has_unknown:
            exact = spelled("state(name, raw=True)", "--as raw")
            raise UsageError(
                f"The value holds only unknown fields, which text cannot set. Copy it with {exact}."
            )
        return self._replacing(like, message)

    def from_json(self, node: Any, like: Value) -> Value:
        message = self._class()
        parsing.merge_json(message, node)
        return self._replacing(like, message)

    def from_yson(self, node: Value, like: Value) -> Value:
        try:
            return self.from_json(json.loads(json.dumps(node)), like)
        except TypeError:
            raise UsageError(
                "A message in YSON has the shape of its JSON: UTF-8 strings, bytes in base64."
            ) from None

    def cell_names(self) -> list[str]:
        return list(_field_paths(self._class.DESCRIPTOR, _CELL_DEPTH))

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        message = self._class()
        edits = [FieldEdit((path,), cell) for path, cell in sorted(cells.items())]
        fields.edit_message(message, edits, are_cells=True)
        return self._replacing(like, message)

    def edit(self, value: Value, edit: FieldEdit) -> None:
        self.edit_each(value, [edit])

    def edit_each(self, value: Value, edits: Sequence[FieldEdit]) -> None:
        fields.edit_message(value, edits)

    def describe(self) -> yson.Value:
        return self._description

    @cached_property
    def _description(self) -> yson.Value:
        return source.describe_class(self._class)

    @staticmethod
    def _replacing(old: Value, new: Value) -> Value:
        """Copy the unknown protobuf fields of the `old` message into its replacement, `new`, and return that."""
        if old is not None:
            unknown.carry(old, new)
        return new


def _with_comments(shown: str, message: Any) -> str:
    """A protobuf message's text, followed by a comment line for each field that its schema does not know."""
    return "\n".join([shown or "{}", *(f"# unknown field {field}" for field in unknown.find(message))])


def _to_text(message: Any, one_line: bool, formatter: Any) -> str:
    pool = message.DESCRIPTOR.file.pool
    return text_format.MessageToString(
        message, as_utf8=True, as_one_line=one_line, descriptor_pool=pool, message_formatter=formatter
    )


def _field_paths(descriptor: Any, depth: int) -> Iterator[str]:
    """The dotted paths of a protobuf message type's fields, down to `depth` levels. Lists and maps are not entered."""
    for field in reflection.all_fields(descriptor):
        yield (name := reflection.name_of(field))
        if depth > 1 and field.message_type is not None and not reflection.is_repeated(field):
            yield from (f"{name}.{path}" for path in _field_paths(field.message_type, depth - 1))
