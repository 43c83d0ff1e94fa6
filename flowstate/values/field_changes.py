"""Which fields differ between two values, and how."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flowstate.flow import yson
from flowstate.flow.yson import Value

ADDED, REMOVED, CHANGED, RETYPED = "added", "removed", "changed", "retyped"

# A field's path, how it changed, and for a change of type the old and the new one.
FieldChange = tuple[tuple[Value, ...], str, tuple[str, str] | None]
# A field's path, its old value and its new one. A side that lacks the field is ABSENT.
FieldValues = tuple[tuple[Value, ...], Value, Value]

ABSENT = object()
_PLAIN = (str, int)
_ONLY_STRINGS = frozenset({str})


def find(old: Value, new: Value, path: tuple[Value, ...], found: list[FieldChange]) -> None:
    """Add each field that differs between two YSON values to `found`. A changed item counts as a change of its list."""
    if type(old) is not dict or type(new) is not dict:
        if yson.same(old, new):
            return
        if not _are_both("map", old, new):
            types = _changed_types(old, new)
            found.append((path, RETYPED if types else CHANGED, types))
            return
    removed = 0
    for name, before in old.items():
        after, kind = new.get(name, ABSENT), type(before)
        if after is ABSENT:
            found.append(((*path, name), REMOVED, None))
            removed += 1
        elif kind is not type(after) or kind not in _PLAIN:
            if not (kind is list and _are_the_same_strings(before, after)):
                find(before, after, (*path, name), found)
        elif before != after:
            found.append(((*path, name), CHANGED, None))
    if len(new) > len(old) - removed:
        found += (((*path, name), ADDED, None) for name in new if name not in old)


def _are_both(kind: str, old: Value, new: Value) -> bool:
    """Whether two YSON values are both maps, or both lists, as `kind` says, and can differ only in their items."""
    return yson.kind(old) == yson.kind(new) == kind and yson.same(yson.attributes(old), yson.attributes(new))


def _are_the_same_strings(old: list[Value], new: Value) -> bool:
    """Whether two values are equal lists of plain strings: a quick check for the commonest kind of list."""
    return type(new) is list and old == new and _ONLY_STRINGS.issuperset(map(type, old + new))


def _changed_types(old: Value, new: Value) -> tuple[str, str] | None:
    """The first pair of YSON types that differ between two values, at any depth, or None. A null has any type."""
    kinds = yson.kind(old), yson.kind(new)
    if kinds[0] != kinds[1]:
        return None if "null" in kinds else kinds
    pairs: Any = ()
    if kinds[0] == "list":
        pairs = zip(old, new, strict=False)
    elif kinds[0] == "map":
        pairs = ((item, new[name]) for name, item in old.items() if name in new)
    return next(filter(None, (_changed_types(*pair) for pair in pairs)), None)


def with_values(old: Value, new: Value, path: tuple[Value, ...] = ()) -> Iterator[FieldValues]:
    """Each field that differs between two YSON values: its path, its old value and its new one.

    Lists are compared item by item.
    """
    found: list[FieldChange] = []
    find(old, new, (), found)
    for steps, _, _ in found:
        before, after = old, new
        for name in steps:
            before, after = before.get(name, ABSENT), after.get(name, ABSENT)
        if _are_both("list", before, after):
            for index, first, second in _items(before, after):
                yield from with_values(first, second, (*path, *steps, index))
        else:
            yield (*path, *steps), before, after


def _items(old: list[Value], new: list[Value]) -> Iterator[tuple[int, Value, Value]]:
    """Each index at which two lists may differ, with its old and new item. Their shared start and end are left out."""
    shorter, start, end = min(len(old), len(new)), 0, 0
    while start < shorter and yson.same(old[start], new[start]):
        start += 1
    while start + end < shorter and yson.same(old[-1 - end], new[-1 - end]):
        end += 1
    for index in range(start, max(len(old), len(new)) - end):
        before, after = (side[index] if index < len(side) - end else ABSENT for side in (old, new))
        yield index, before, after
