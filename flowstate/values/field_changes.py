"""Which fields differ between two values, and how."""

from __future__ import annotations

from typing import Any

from flowstate.flow import text, yson
from flowstate.flow.yson import Value

ADDED, REMOVED, CHANGED, RETYPED = "added", "removed", "changed", "retyped"

# A field's path, how it changed, and for a change of type the old and the new one.
FieldChange = tuple[tuple[Value, ...], str, tuple[str, str] | None]

_ABSENT = object()
_PLAIN = (str, int)
_ONLY_STRINGS = frozenset({str})


def find(old: Value, new: Value, path: tuple[Value, ...], found: list[FieldChange]) -> None:
    """Add what differs between two YSON values to `found`. The items of a list count as their list."""
    if type(old) is not dict or type(new) is not dict:
        if yson.same(old, new):
            return
        is_map = yson.kind(old) == yson.kind(new) == "map" and yson.same(
            yson.attributes(old), yson.attributes(new)
        )
        if not is_map:
            types = _changed_types(old, new)
            found.append((path, RETYPED if types else CHANGED, types))
            return
    removed = 0
    for name, before in old.items():
        after, kind = new.get(name, _ABSENT), type(before)
        if after is _ABSENT:
            found.append(((*path, name), REMOVED, None))
            removed += 1
        elif kind is not type(after) or kind not in _PLAIN:
            if not (kind is list and _are_the_same_strings(before, after)):
                find(before, after, (*path, name), found)
        elif before != after:
            found.append(((*path, name), CHANGED, None))
    if len(new) > len(old) - removed:
        found += (((*path, name), ADDED, None) for name in new if name not in old)


def _are_the_same_strings(old: list[Value], new: Value) -> bool:
    """A quick answer for the commonest kind of list."""
    return type(new) is list and old == new and _ONLY_STRINGS.issuperset(map(type, old + new))


def _changed_types(old: Value, new: Value) -> tuple[str, str] | None:
    """The first pair of types that differ, at any depth. A null has any type."""
    kinds = yson.kind(old), yson.kind(new)
    if kinds[0] != kinds[1]:
        return None if "null" in kinds else kinds
    pairs: Any = ()
    if kinds[0] == "list":
        pairs = zip(old, new, strict=False)
    elif kinds[0] == "map":
        pairs = ((item, new[name]) for name, item in old.items() if name in new)
    return next(filter(None, (_changed_types(*pair) for pair in pairs)), None)


def as_path(steps: tuple[Value, ...]) -> str:
    """A path as `--field` takes it."""
    escapes = {ord(special): f"\\{special}" for special in "\\/=@"}
    return "/".join(
        step.translate(escapes) if isinstance(step, str) else text.one_line(step) for step in steps
    )
