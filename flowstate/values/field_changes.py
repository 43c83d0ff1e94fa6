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
    for name, before in old.items():
        after = new.get(name, _ABSENT)
        if after is _ABSENT:
            found.append(((*path, name), REMOVED, None))
        elif type(before) not in _PLAIN or type(before) is not type(after):
            find(before, after, (*path, name), found)
        elif before != after:
            found.append(((*path, name), CHANGED, None))
    if old.keys() != new.keys():
        found += (((*path, name), ADDED, None) for name in new if name not in old)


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
