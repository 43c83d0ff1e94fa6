"""Counting how many keys of a state have each field added, changed or removed, to summarize a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.flow.yson import Value
from flowstate.runs.change import Change
from flowstate.values.field_changes import ADDED, CHANGED, REMOVED, FieldChange

_MOST_FIELDS = 100


@dataclass(slots=True)
class Tally:
    """A count of the `keys` whose field at `path` has one kind of `change`: added, changed or removed.

    `first` is an example, and `types` are the field's old and new types, if they differ.
    """

    path: tuple[Value, ...]
    change: str
    types: tuple[str, str] | None
    first: Change
    keys: int = 0
    last: Change | None = None  # Several fields of one change may have the same tally.


class Tallies:
    """A counter of how many keys have each field added, changed or removed. Iterating gives the commonest first."""

    def __init__(self) -> None:
        self._tallies: dict[tuple[tuple[Value, ...], str], Tally] = {}
        self._paths: set[tuple[Value, ...]] = {()}

    def __iter__(self) -> Iterator[Tally]:
        return iter(sorted(self._tallies.values(), key=lambda tally: -tally.keys))

    def add(self, change: Change, fields: Sequence[FieldChange]) -> None:
        """Count one row's change under each of the `fields` that differ, or under the whole value if there are none."""
        if change.before is None or change.after is None:
            fields = [((), ADDED if change.before is None else REMOVED, None)]
        for path, kind, types in fields or [((), CHANGED, None)]:
            tally = self._tallies.get((path, kind)) or self._new(path, kind, types, change)
            if tally.last is not change:
                tally.keys += 1
                tally.last = change

    def merge(self, other: Tally) -> None:
        """Add another worker's count of the keys that change one field to these totals for the whole plan.

        A key whose fields now count as their parent may be counted twice.
        """
        path, kind = other.path, other.change
        (
            self._tallies.get((path, kind)) or self._new(path, kind, other.types, other.first)
        ).keys += other.keys

    def _new(
        self, path: tuple[Value, ...], kind: str, types: tuple[str, str] | None, change: Change
    ) -> Tally:
        """Start the count of one kind of change to a field, or return its parent's if too many fields are counted.

        Past the first hundred, a field counts as a change of its parent; and so on up, if those are as many.
        """
        if path not in self._paths and len(self._paths) > _MOST_FIELDS:
            path, kind, types = path[:-1], CHANGED, None
            while path not in self._paths and len(self._paths) > 2 * _MOST_FIELDS:
                path = path[:-1]
        self._paths.add(path)
        return self._tallies.setdefault((path, kind), Tally(path, kind, types, change))
