"""The paths of fields, as they are parsed and printed, and edits to the field at a path."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.column_types import ANY, ColumnType
from flowstate.flow.yson import Value
from flowstate.reporting import shortened, spelled
from flowstate.values import json_view, scalars

_ASSIGNMENT = re.compile(r"((?:[^=\\]|\\.)*)=(.*)", re.DOTALL)
_STEP = re.compile(r"((?:[^/\\]|\\.)+)(?:/(?!\Z)|\Z)", re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|(.))", re.DOTALL)
_SLIP = re.compile(r"(?<!\\)[\s+*-]\Z")  # As in `count = 4` and `count+=4`.
_INDEX = re.compile(r"-?[0-9]{1,18}")
_SPECIAL = re.compile(r"[\\/=@]")
_UNPRINTABLE = re.compile(f"\n|{text.UNSAFE_CHARACTER.pattern}")
_EMPTY_NAME = '\\""'  # A step of no characters is refused, since it is more likely an unset variable.


class MessageKey(str):
    """A step in a field's path that is a key in a protobuf map of messages.

    It is marked because a bare dot in it would end the key and start a field's name.
    """


@dataclass(frozen=True)
class FieldEdit:
    """An edit to the field at a path: set it from `text` or from a Python `value`, or else unset it.

    The steps keep their escapes. `has_value` is there because None is a value.
    """

    steps: tuple[str, ...]
    text: str | None = None
    value: Value = None
    has_value: bool = False

    @classmethod
    def of(cls, path: str, value: Value) -> FieldEdit:
        """An edit that sets a Python value, in the field's own type. A str is never parsed."""
        if isinstance(value, Mapping) and not isinstance(value, dict):
            value = dict(value)  # A protobuf map, for one, cannot be copied.
        try:
            return cls(split_path(path), value=copy.deepcopy(value), has_value=True)
        except (TypeError, RecursionError) as error:
            raise UsageError(f"Cannot set {path}: this value cannot be stored ({error}).") from None

    @classmethod
    def from_text(cls, path: str, text: str) -> FieldEdit:
        """An edit that sets a field from typed text, which is parsed as the field's own type."""
        _check_not_blank(path, text)
        return cls(split_path(path), text)

    @classmethod
    def assign(cls, argument: str) -> FieldEdit:
        """Parse the argument of `--field PATH=V` into an edit."""
        return cls.from_text(*split_assignment(argument))

    @classmethod
    def unset(cls, path: str) -> FieldEdit:
        """An edit that removes the field at a path."""
        return cls(split_path(path))

    @property
    def is_unset(self) -> bool:
        return self.text is None and not self.has_value

    @property
    def path(self) -> str:
        return "/".join(self.steps)

    def error(self, reason: object) -> UsageError:
        return UsageError(f"Cannot {'unset' if self.is_unset else 'set'} {self.path}: {reason}")


def split_assignment(argument: str) -> tuple[str, str]:
    """Split the argument of `--field PATH=V` into its path and its text, and check both."""
    match = _ASSIGNMENT.fullmatch(argument)
    if match is None:
        raise UsageError(f'--field takes PATH=VALUE, such as count=4, and got "{argument}".')
    path, given = match.groups()
    if _SLIP.search(path):
        raise UsageError(
            f'--field "{argument}" would set a field called "{path}". Write PATH=VALUE with no spaces; '
            "arithmetic needs migrate. If that is its name, put a backslash before its last character."
        )
    _check_not_blank(path, given)
    split_path(path)
    return path, given


def _check_not_blank(path: str, given: str) -> None:
    if not given.strip():
        subject = spelled(f"The Text for {path}", f"--field {path}={given}")
        empty = spelled(f'fields={{{path!r}: ""}}', f"{path}='\"\"'")
        unset = spelled(f"unset=[{path!r}]", f"--unset {path}")
        raise UsageError(
            f"{subject} has no value. For an empty string write {empty}; to remove the field use {unset}."
        )


def split_path(path: str) -> tuple[str, ...]:
    """Split a field's path into steps, which keep their escapes until `step_name` reads them. It reverses `as_path`."""
    if not isinstance(path, str):
        raise UsageError(f'A field path is a str, such as "last/at", and not {type(path).__name__}.')
    steps: list[str] = []
    at = int(path.startswith("/"))
    while match := _STEP.match(path, at):
        steps.append(match[1])
        at = match.end()
    if not steps or at < len(path) or len(steps) > limits.DEPTH:
        raise UsageError(f'"{path[:80]}" is not a field path. Paths look like count, last/at or tags/0.')
    return tuple(steps)


def as_path(steps: tuple[Value, ...]) -> str:
    """Join field names and list indexes into the path that `--field` takes. With no steps, the path is empty."""
    path = "/".join(map(_as_step, steps))
    if not path or not _SLIP.match(last := path[-1]):
        return path
    return path[:-1] + (f"\\{last}" if last.isprintable() else _in_hex(last))


def printable(path: str) -> str:
    """A field's path with its control characters as `\\xNN` escapes, which `--field` reads back."""
    return _UNPRINTABLE.sub(lambda found: _in_hex(found[0]), path)


def field_label(path: str) -> str:
    """A field's path as a table shows it. The empty path is "(the value)"."""
    return printable(path) or "(the value)"


def _as_step(name: Value) -> str:
    if isinstance(name, int):
        return str(name)
    if not isinstance(name, str):
        return printable(_as_step(yson.to_bytes(name).decode(errors="surrogateescape")))
    step = _SPECIAL.sub(r"\\\g<0>", name) or _EMPTY_NAME
    return step.replace(".", "\\.") if isinstance(name, MessageKey) else step


def _in_hex(character: str) -> str:
    return "".join(f"\\x{byte:02X}" for byte in scalars.text_bytes(character))


def step_name(step: str) -> Value:
    if step == _EMPTY_NAME:
        return ""
    unescaped = _ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 16)]), scalars.text_bytes(step))
    return yson.from_bytes(unescaped)


def step_index(step: str, length: int) -> int | None:
    """The index that a path's step names in a list of this length. None for "end", and for one out of range."""
    if step != "end" and not _INDEX.fullmatch(step):
        raise UsageError(f'it is a list, so "{step}" must be an index, or "end" to append.')
    return int(step) % length if step != "end" and -length <= int(step) < length else None


def past_the_end(step: str, length: int) -> UsageError:
    return UsageError(f'the list has {length} items, so there is no item {step}. Use "end" to append.')


def edit_yson(root: Value, edit: FieldEdit, declared: ColumnType = ANY) -> None:
    """Apply a field edit to a YSON value, in place. `declared` is the field's type, where a schema gives one."""
    try:
        node = root
        for depth, step in enumerate(edit.steps):
            container, slot = _place(node, step, edit)
            if slot is None or (edit.is_unset and isinstance(container, dict) and slot not in container):
                return
            old = container.get(slot) if isinstance(container, dict) else container[slot]
            if depth < len(edit.steps) - 1:
                if old is None:
                    if edit.is_unset:
                        return
                    container[slot] = {}
                node = container[slot]
            elif edit.is_unset:
                del container[slot]
            elif edit.text is None:
                container[slot] = _from_value(edit.value, old, declared)
            else:
                container[slot] = _from_text(edit.text, old, declared)
    except UsageError as error:
        raise edit.error(error) from None


def _place(node: Value, step: str, edit: FieldEdit) -> tuple[Value, Value]:
    """The map or list that a path's step looks into, and the name or index there: None if a list has no such item."""
    if step.startswith("@") and not (isinstance(node, dict) and step in node):
        if not yson.attributes(node):
            raise UsageError(f"there are no attributes here. For a name that starts with @, write \\{step}.")
        return yson.attributes(node), step_name(step[1:])
    if isinstance(node, dict):
        head, dot, _ = step.partition(".")
        if dot and step_name(step) not in node and isinstance(node.get(head), (dict, list)):
            slashed, escaped = edit.path.replace(".", "/"), step.replace(".", "\\.")
            raise UsageError(
                f"YSON paths use slashes: write {slashed}. For a name with a dot, write {escaped}."
            )
        return node, step_name(step)
    if not isinstance(node, list):
        raise UsageError(
            f'the value that would hold "{step}" is of type {yson.kind(node)}, not a map or a list.'
        )
    index = step_index(step, len(node))
    if index is None and not edit.is_unset:
        if step != "end":
            raise past_the_end(step, len(node))
        node.append(None)
        index = len(node) - 1
    return node, index


def _from_text(given: str, old: Value, declared: ColumnType) -> Value:
    wanted = yson.kind(old) if declared.kind == "any" else declared.kind
    if declared.kind in ("list", "map"):
        wanted = "any"  # The column checks the value, and takes # where it may be null.
    like = None if declared.has_variant else old
    try:
        value = scalars.parse_as(wanted, scalars.unquoted(given) if wanted == "string" else given, like)
    except UsageError as error:
        if declared.kind != "any" or old is None:
            raise
        raise UsageError(f"{error} {_how_to_retype(wanted)}") from None
    return _with_attributes_of(old, value)


def _from_value(value: Value, old: Value, declared: ColumnType) -> Value:
    """The value to store when a field is set from Python: a copy, in the type of the column or of the old value."""
    if declared.kind in ("int64", "uint64") and yson.kind(value) == "double":
        integer = json_view.as_integer(value, declared.kind)
        return value if integer is None else integer
    if declared.kind != "any":
        return copy.deepcopy(value)  # The column gives it its type.
    try:
        yson.check_depth(value)
        fresh = yson.loads(yson.dumps(value, binary=True))
    except yson.YsonError as error:
        raise UsageError(f"the value cannot be stored as YSON: {error}.") from None
    return _with_attributes_of(old, _typed_like(fresh, old))


def _typed_like(value: Value, old: Value) -> Value:
    """Give a new value's numbers the types that the old value has at the same places. Other changes of type raise."""
    given, wanted = yson.kind(value), yson.kind(old)
    if given == wanted == "map":
        value.update({name: _typed_like(item, old.get(name)) for name, item in value.items()})
    elif given == wanted == "list":
        value[: len(old)] = list(map(_typed_like, value, old))
    if given == wanted or "null" in (given, wanted):
        return value
    if {given, wanted} <= {"int64", "uint64", "double"}:
        number = float(value) if wanted == "double" else json_view.as_integer(value, wanted)
        if number is not None:
            return yson.with_attributes(number, yson.attributes(value))
    raise UsageError(f"{shortened(text.one_line(value))} does not fit. {_how_to_retype(wanted)}")


def _with_attributes_of(old: Value, value: Value) -> Value:
    return yson.with_attributes(value, yson.attributes(value) or yson.attributes(old))


def _how_to_retype(kind: str) -> str:
    return f"The field is of type {kind}; to change that, {spelled('name it in unset=', '--unset it')} too."
