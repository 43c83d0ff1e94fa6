"""How far a run, or a part of one, has come: its status, and how many of its changes have each mark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from flowstate.flow.yson import Value
from flowstate.runs.change import DONE, SENT, Change
from flowstate.summary import Status

PLANNED: Final = "planned"
UNFINISHED: Final = "unfinished"
APPLIED: Final = "applied"
# Only a history can say this of a run, since it depends on the run's undos.
UNDONE: Final = "undone"

# A change creates, updates or deletes its row. These tell which, in SQL.
EFFECTS = ("before is null", "before is not null and after is not null", "after is null")

# New marks, each with the changes that get it.
Marking = Sequence[tuple[str, Sequence[Change]]]


@dataclass(frozen=True)
class Standing:
    """A `status`, and the number of changes for each mark and index in EFFECTS."""

    status: Status
    numbers: Mapping[tuple[str, int], int]

    @classmethod
    def of(cls, status: Status, rows: Iterable[Sequence[Value]]) -> Standing:
        """From rows of a mark and its created, updated and deleted rows. Rows with one mark add up."""
        numbers: Counter[tuple[str, int]] = Counter()
        for mark, *counts in rows:
            numbers.update({(mark, effect): int(count) for effect, count in enumerate(counts)})
        return cls(status, +numbers)

    @classmethod
    def overall(cls, parts: Sequence[Standing]) -> Standing:
        return cls.of(
            overall_status(part.status for part in parts), (row for part in parts for row in part.rows())
        )

    def rows(self) -> list[list[Value]]:
        """What `of` reads back."""
        return [[mark, *self.by_effect(mark)] for mark in sorted({mark for mark, _ in self.numbers})]

    def by_effect(self, *marks: str) -> list[int]:
        return [sum(self.numbers.get((mark, effect), 0) for mark in marks) for effect in range(len(EFFECTS))]

    def total(self, *marks: str) -> int:
        return sum(self.by_effect(*marks))

    @property
    def sent(self) -> int:
        """How many changes may have been written."""
        return self.total(SENT, DONE)

    def after(self, marking: Marking) -> Standing:
        """The same, once these changes have their new marks."""
        numbers = Counter(self.numbers)
        for mark, changes in marking:
            moving = Counter(
                (change.status, 0 if change.before is None else 2 if change.after is None else 1)
                for change in changes
            )
            for (old, effect), count in moving.items():
                numbers[old, effect] -= count
                numbers[mark, effect] += count
        return Standing(self.status, +numbers)


def overall_status(statuses: Iterable[Status]) -> Status:
    """A run is planned or applied only if all its parts are."""
    first, *others = set(statuses)
    return UNFINISHED if others else first
