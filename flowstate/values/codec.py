"""The Codec interface, which converts between a state's stored bytes, its value, and the forms that users see."""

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
    """A format of state values, such as YSON or protobuf: it decodes, encodes, compares, prints, parses and edits them.

    `like` is the value being replaced, or None. Bad stored bytes raise DecodeError, and bad input UsageError.
    """

    name: str
    # Whether values are protobuf messages.
    has_schema: bool = False

    def decode(self, payload: bytes) -> Value: ...

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        """Decode many stored values at once. One that does not decode gives a DecodeError in its place, unraised."""
        values = []
        for payload in payloads:
            try:
                values.append(self.decode(payload))
            except DecodeError as error:
                # A copy: the raised error's traceback would keep this whole page in a reference cycle.
                values.append(error.reworded(str(error)))
        return values

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes: ...

    def admit(self, payload: bytes) -> bytes:
        """Check a value that the user gave already encoded, and return the bytes to store for it."""
        self.decode(payload)
        return payload

    def same(self, first: Value, second: Value) -> bool: ...

    def empty_payload(self) -> bytes | None:
        """The encoded empty value that an edit starts from when a key has none.

        None if the format has no such value.
        """
        return None

    def text(self, value: Value, expand: bool = False) -> str:
        """Format a value as text for people. With `expand`, each field gets a line, however short the value is."""

    def dated_text(self, value: Value) -> str:
        """Format a value as text with its times shown as dates. It is for reading only, and not to be edited."""
        return self.text(value)

    def line(self, value: Value) -> str:
        """Format a value as one line of text for people."""

    def view(self, value: Value) -> Value:
        """Convert a value to the plain data that JSON and YSON output show."""
        return value

    def by_field(self, value: Value) -> Value:
        """Convert a value to nested maps and lists, so that a difference can be named by its field's path."""
        return value

    def for_expression(self, value: Value) -> Value:
        """Convert a value to the object that a user's expression, such as `--where`, sees.

        A comparison with it that cannot be meant raises UsageError.
        """
        return value

    def compile_expression(self, tree: ast.Expression) -> Callable[[dict[str, Any]], Any]:
        """Compile a user's expression to a function of its variables, whose values come from `for_expression`."""
        return comparisons.compiled(tree)

    def unknown_fields(self, value: Value) -> list[str]:
        """List the fields in a stored value that its schema does not know, which JSON and YSON output leave out."""
        return []

    def from_text(self, data: bytes, like: Value) -> Value: ...

    def from_json(self, node: Any, like: Value) -> Value: ...

    def from_yson(self, node: Value, like: Value) -> Value: ...

    def cell_names(self) -> list[str]:
        """The names of the CSV columns that hold a value in this format."""
        return ["value"]

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        """Build a value from a CSV row's non-empty cells, by column. `like` is the value that it replaces, or None."""

    def edit(self, value: Value, edit: FieldEdit) -> None:
        """Apply one edit of a field to `value`, in place."""

    def edit_each(self, value: Value, edits: Sequence[FieldEdit]) -> None:
        """Apply one command's edits of fields to `value`, in place and in order."""
        for edit in edits:
            self.edit(value, edit)

    def describe(self) -> Value:
        """Describe this codec as plain data to store or send, from which `codecs.from_description` makes it again."""
        return {"name": self.name}


def blank_cell() -> UsageError:
    return UsageError(
        f"The value is blank. To remove values, use {spelled('plan_clear()', 'flowstate clear')}."
    )


def same_payload(codec: Codec, first: object, second: object) -> bool:
    """Whether two stored values decode to the same value, types included.

    Anything that is not bytes, or does not decode, must simply be equal.
    """
    if first == second or type(first) is not bytes or type(second) is not bytes:
        return first == second
    try:
        return codec.same(codec.decode(first), codec.decode(second))
    except DecodeError:
        return False
