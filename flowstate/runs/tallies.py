"""One state's changes, counted by field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.flow.yson import Value
from flowstate.runs.change import Change
from flowstate.values.field_changes import ADDED, CHANGED, REMOVED, FieldChange

_MOST_FIELDS = 100


@dataclass(slots=True)
class Tally:
    """The keys with one kind of change to one field: how many, the first, and its types if they change."""

    path: tuple[Value, ...]
    change: str
    types: tuple[str, str] | None
    first: Change
    keys: int = 0
    last: Change | None = None  # Several fields of one change may have the same tally.


class Tallies:
    """A Tally for each kind of change to each field. Iterating gives the commonest first."""

    def __init__(self) -> None:
        self._tallies: dict[tuple[tuple[Value, ...], str], Tally] = {}
        self._paths: set[tuple[Value, ...]] = {()}

    def __iter__(self) -> Iterator[Tally]:
        return iter(sorted(self._tallies.values(), key=lambda tally: -tally.keys))

    def add(self, change: Change, fields: Sequence[FieldChange]) -> None:
        """Count a change by the `fields` that differ. With none, it is one of the whole value."""
        if change.before is None or change.after is None:
            fields = [((), ADDED if change.before is None else REMOVED, None)]
        for path, kind, types in fields or [((), CHANGED, None)]:
            tally = self._tallies.get((path, kind)) or self._new(path, kind, types, change)
            if tally.last is not change:
                tally.keys += 1
                tally.last = change

    def merge(self, other: Tally) -> None:
        """Count another part's keys too. One whose fields now count as their parent may be counted twice."""
        path, kind = other.path, other.change
        (
            self._tallies.get((path, kind)) or self._new(path, kind, other.types, other.first)
        ).keys += other.keys

    def _new(
        self, path: tuple[Value, ...], kind: str, types: tuple[str, str] | None, change: Change
    ) -> Tally:
        """Past the first hundred, a field counts as a change of its parent; and so on up, if those are as many."""
        if path not in self._paths and len(self._paths) > _MOST_FIELDS:
            path, kind, types = path[:-1], CHANGED, None
            while path not in self._paths and len(self._paths) > 2 * _MOST_FIELDS:
                path = path[:-1]
        self._paths.add(path)
        return self._tallies.setdefault((path, kind), Tally(path, kind, types, change))
