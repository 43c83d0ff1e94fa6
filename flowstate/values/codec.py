"""What a codec does: it stands between a payload's bytes and every form of its value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from flowstate.errors import DecodeError, UsageError
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.values import comparisons
from flowstate.values.fields import FieldEdit


class Codec(Protocol):
    """A way to read and write payloads.

    `like` is the value being replaced, or None. Bad payloads raise DecodeError, bad input UsageError.
    """

    name: str
    # Whether values are protobuf messages.
    has_schema: bool = False

    def decode(self, payload: bytes) -> Value: ...

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        """A value, or a DecodeError, for each payload."""
        values = []
        for payload in payloads:
            try:
                values.append(self.decode(payload))
            except DecodeError as error:
                # The one that was raised has a traceback, which would keep this whole page in a cycle.
                values.append(error.reworded(str(error)))
        return values

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes: ...

    def admit(self, payload: bytes) -> bytes:
        """Bytes that a user encoded, as they will be stored."""
        self.decode(payload)
        return payload

    def same(self, first: Value, second: Value) -> bool: ...

    def empty_payload(self) -> bytes | None:
        """What an edit starts from when a key has no value, if the codec has such a thing."""
        return None

    def text(self, value: Value, expand: bool = False) -> str:
        """The value for people. With `expand`, a field a line however short the value is."""

    def dated_text(self, value: Value) -> str:
        """The value for people to read, and not to edit: a time in it is a date."""
        return self.text(value)

    def line(self, value: Value) -> str:
        """The value for people, on one line."""

    def view(self, value: Value) -> Value:
        """The value as JSON and YSON output show it."""
        return value

    def by_field(self, value: Value) -> Value:
        """The value as maps and lists, in which a difference can be named by its path."""
        return value

    def for_expression(self, value: Value) -> Value:
        """The value as a user's expression sees it. A comparison that cannot be meant raises UsageError."""
        return value

    def compile_expression(self, tree: ast.Expression) -> Callable[[dict[str, Any]], Any]:
        """A function that evaluates a user's expression in a scope that holds `for_expression` values."""
        return comparisons.compiled(tree)

    def unknown_fields(self, value: Value) -> list[str]:
        """The stored fields that `view` leaves out."""
        return []

    def from_text(self, data: bytes, like: Value) -> Value: ...

    def from_json(self, node: Any, like: Value) -> Value: ...

    def from_yson(self, node: Value, like: Value) -> Value: ...

    def cell_names(self) -> list[str]:
        """The CSV columns that a value is made of."""
        return ["value"]

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        """A value from the cells of a CSV row that are not empty."""

    def edit(self, value: Value, edit: FieldEdit) -> None:
        """Change `value` in place."""

    def edit_each(self, value: Value, edits: Sequence[FieldEdit]) -> None:
        """Change `value` in place by the edits of one command, in order."""
        for edit in edits:
            self.edit(value, edit)

    def describe(self) -> Value:
        """A description from which `codecs.from_description` makes this codec again."""
        return {"name": self.name}


def blank_cell() -> UsageError:
    return UsageError(
        f"The value is blank. To remove values, use {spelled('plan_clear()', 'flowstate clear')}."
    )


def same_payload(codec: Codec, first: object, second: object) -> bool:
    """Whether two payloads decode to the same value, types included. What is not a payload must be equal."""
    if first == second or type(first) is not bytes or type(second) is not bytes:
        return first == second
    try:
        return codec.same(codec.decode(first), codec.decode(second))
    except DecodeError:
        return False
