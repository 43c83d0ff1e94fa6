"""How many of a run's changes have each status, and what they do to their rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flowstate.flow.yson import Value
from flowstate.writing.change import DONE, FENCING, SENT, WAITING, Change

# A change creates, updates or deletes its row. These tell which, in SQL.
EFFECTS = ("before is null", "before is not null and after is not null", "after is null")
PENDING = (WAITING, SENT, FENCING)


@dataclass(frozen=True)
class Counts:
    """The number of changes for each status and index in EFFECTS."""

    numbers: Counter[tuple[str, int]]

    @classmethod
    def of(cls, rows: Iterable[Sequence[Value]]) -> Counts:
        """From rows of a status and its created, updated and deleted rows. Rows with one status add up."""
        numbers: Counter[tuple[str, int]] = Counter()
        for status, *counts in rows:
            numbers.update({(status, effect): int(count) for effect, count in enumerate(counts)})
        return cls(+numbers)

    def describe(self) -> list[list[Value]]:
        """What `of` reads back."""
        return [
            [status, *self.by_effect(status)] for status in sorted({status for status, _ in self.numbers})
        ]

    def by_effect(self, *statuses: str) -> list[int]:
        return [sum(self.numbers[status, effect] for status in statuses) for effect in range(len(EFFECTS))]

    def total(self, *statuses: str) -> int:
        return sum(self.by_effect(*statuses))

    @property
    def sent(self) -> int:
        """How many changes may have been written."""
        return self.total(SENT, DONE)

    def after(self, marks: Sequence[tuple[str, Sequence[Change]]]) -> Counts:
        """The counts once these changes have their new statuses."""
        numbers = self.numbers.copy()
        for status, changes in marks:
            moving = Counter(
                (change.status, 0 if change.before is None else 2 if change.after is None else 1)
                for change in changes
            )
            for (old, effect), count in moving.items():
                numbers[old, effect] -= count
                numbers[status, effect] += count
        return Counts(+numbers)
