"""Setting and clearing the fields of a protobuf message by their paths, which may use dots or slashes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import EncodeError

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.reporting import spelled
from flowstate.values import fields, scalars
from flowstate.values.proto import closed_enums, givens, reflection, unknown

# A path's first name, and the rest after a dot. An extension's name, in brackets, holds dots of its own.
_DOTTED = re.compile(r"(\[[^\]]*\]|(?!\[)[^.]*(?<!\\))\.(.*)", re.DOTALL)


# Where a field is, however its path was spelled: field numbers, map keys and list indexes.
_Place = tuple[Any, ...]


def edit_message(message: Any, edits: Sequence[fields.FieldEdit], are_cells: bool = False) -> None:
    """Set or clear fields of a protobuf message in place, by applying `edits` in order.

    No edit may displace another from a oneof. If the edits `are_cells` of a CSV row, none may replace another.
    """
    earlier: dict[_Place, str] = {}
    for edit in edits:
        given: givens.Given | None = None
        if edit.text is not None:
            given = givens.GivenText(edit.text, are_cells)
        elif edit.has_value:
            given = givens.GivenValue(edit.value)
        editor, unknown_before = _Editor(given, are_cells, earlier), len(unknown.find(message))
        try:
            editor.in_message(message, list(edit.steps))
        except (ValueError, TypeError, OverflowError, RecursionError, EncodeError) as error:
            raise edit.error(error) from None
        if unknown_before and len(unknown.find(message)) < unknown_before - editor.dropped:
            raise unknown.would_lose(edit.path)
        if given is not None:
            earlier[editor.place] = edit.path


class _Editor:
    """Applies one edit to a protobuf message: follows a field's path, and sets what it ends at to `given`.

    If `given` is None, it clears the field. `earlier` has the path of each edit that has set something in this
    message, by the field numbers, map keys and list indexes that lead there.
    """

    def __init__(self, given: givens.Given | None, is_cell: bool, earlier: dict[_Place, str]) -> None:
        self._given = given
        self._is_cell = is_cell
        self._earlier = earlier
        self.place: _Place = ()  # The part of the path that has been followed so far.
        self.dropped = 0  # How many unknown fields were removed as the edited field's own old value.

    def in_message(self, message: Any, steps: list[str]) -> None:
        """Set or clear the field that the path `steps` leads to, starting from this protobuf message."""
        name, rest = _first_step(steps)
        descriptor, inner = message.DESCRIPTOR, reflection.unpacked(message)
        is_own = name in reflection.fields_by_name(descriptor)
        if inner is not None and (not is_own or name in reflection.fields_by_name(inner.DESCRIPTOR)):
            self._in_any(message, inner, steps)
            return
        if not is_own and descriptor.full_name in (reflection.ANY, reflection.STRUCT):
            whole = spelled("as a dict", "as JSON, as get --format json prints it")
            raise UsageError(f"give the whole {descriptor.name} {whole}.")
        field = givens.field_named(descriptor, name)
        if self._given is not None and field.containing_oneof is not None:
            self._check_has_no_rival(message, field)
        if self._is_cell and not rest and reflection.is_set(message, field):
            raise UsageError("another cell of the row gives it too. Keep one.")
        self.place += (field.number,)
        if not rest:
            self._drop_old_number(message, field)
        if not rest and self._given is None:
            reflection.clear(message, field)
        elif not rest and reflection.is_repeated(field):
            self._replace_all(message, field)
        elif reflection.is_map(field):
            self._in_map(message, field, rest)
        elif reflection.is_repeated(field):
            self._in_list(reflection.get(message, field), field, rest)
        elif field.message_type is None:
            reflection.put(message, field, self._scalar(field, rest))
        elif self._given is not None or reflection.is_set(message, field):
            self._in_child(reflection.get(message, field), rest)

    def _check_has_no_rival(self, message: Any, field: Any) -> None:
        """Refuse to set a protobuf field if that would clear another member of its oneof, which an earlier edit set.

        The earlier edit may have set that member alone, or a message that holds it.
        """
        oneof = field.containing_oneof
        if (other := message.WhichOneof(oneof.name)) in (None, field.name):
            return
        rival = (*self.place, message.DESCRIPTOR.fields_by_name[other].number)
        for place, path in self._earlier.items():
            if place[: len(rival)] == rival[: len(place)]:
                raise UsageError(
                    f"the {'row' if self._is_cell else 'edit'} also gives {path}, and the oneof "
                    f'"{oneof.name}" holds only one of "{other}" and "{field.name}". Keep one.'
                )

    def _in_any(self, packed: Any, inner: Any, steps: list[str]) -> None:
        before = reflection.serialize(inner)
        self.in_message(inner, steps)
        if (after := reflection.serialize(inner)) != before:
            packed.value = after

    def _in_map(self, message: Any, field: Any, steps: list[str]) -> None:
        key_field, value_field = reflection.entry_fields(field)
        holds_messages, kind = value_field.message_type is not None, reflection.kind(key_field)
        is_whole = not holds_messages or (
            kind == "string" and fields.step_name(steps[0]) in reflection.get(message, field)
        )
        step, rest = (steps[0], steps[1:]) if is_whole else _first_step(steps)
        key = fields.step_name(step) if kind == "string" else scalars.parse_as(kind, step)
        if isinstance(key, yson.ByteString):
            raise UsageError("a map key must be UTF-8.")
        key = givens.GivenValue(key).scalar(key_field)
        self.place += (key,)
        self._drop_old_number(message, field, key)
        items = reflection.get(message, field)
        if self._given is None and (not rest or key not in items):
            if key in items:
                del items[key]
        elif holds_messages:
            self._in_child(items[key], rest)
        else:
            items[key] = self._scalar(value_field, rest)

    def _in_list(self, items: Any, field: Any, steps: list[str]) -> None:
        step, rest = _first_step(steps)
        index = fields.step_index(step, len(items))
        self.place += (len(items) if index is None else index,)
        if self._given is None and (not rest or index is None):
            if index is not None:
                del items[index]
        elif index is None and step != "end":
            raise fields.past_the_end(step, len(items))
        elif field.message_type is not None:
            self._in_child(items.add() if index is None else items[index], rest)
        elif index is None:
            items.append(self._scalar(field, rest))
        else:
            items[index] = self._scalar(field, rest)

    def _in_child(self, child: Any, steps: list[str]) -> None:
        """Set or clear the field at the path `steps` in a nested protobuf message. With no steps, replace it whole."""
        if steps:
            self.in_message(child, steps)
            return
        assert self._given is not None
        new = type(child)()
        self._given.fill(new)
        if not unknown.find(new):  # A message that was read from a payload brings its own unknown fields.
            unknown.carry(child, new)
        child.CopyFrom(new)
        child.SetInParent()

    def _replace_all(self, message: Any, field: Any) -> None:
        """Replace a whole protobuf list or map with the user's value, keeping the unknown fields in its messages."""
        assert self._given is not None
        new = type(message)()
        self._given.fill_repeated(new, field)
        if not unknown.find(new):
            unknown.carry_field(message, new, field)
        reflection.clear(message, field)
        message.MergeFromString(reflection.serialize(new))

    def _scalar(self, field: Any, rest: list[str]) -> Any:
        if rest:
            raise UsageError(f'"{field.name}" is not a message, so it has no field "{rest[0]}".')
        assert self._given is not None
        return self._given.scalar(field)

    def _drop_old_number(self, message: Any, field: Any, key: Any = None) -> None:
        """Before a proto2 enum field is edited, remove any stored number of it that the enum does not list.

        Such a number is kept among the unknown fields, and would outlive the edit.
        """
        if closed_enums.may_occur_in(message.DESCRIPTOR) and (before := len(unknown.find(message))):
            closed_enums.drop(message, field, key)
            self.dropped += before - len(unknown.find(message))


def _first_step(steps: list[str]) -> tuple[str, list[str]]:
    """Split a field's path into its first name and the remaining steps. A dot ends a name, as a slash does."""
    dotted = _DOTTED.fullmatch(steps[0])
    return (dotted[1], [dotted[2], *steps[1:]]) if dotted else (steps[0], steps[1:])
