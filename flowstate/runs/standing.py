"""How far writing a run has come: its status, and how many of its changes are waiting, sent or done."""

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

# A change creates, updates or deletes its row. These SQL conditions tell which, in that order.
EFFECTS = ("before is null", "before is not null and after is not null", "after is null")

# New marks, each with the changes that get it.
Marking = Sequence[tuple[str, Sequence[Change]]]


@dataclass(frozen=True)
class Standing:
    """How far writing a run, or one key range of it, has come: its `status`, and counts of its changes.

    `numbers` is keyed by a change's mark, such as WAITING or DONE, and by its index in EFFECTS: create, update or
    delete.
    """

    status: Status
    numbers: Mapping[tuple[str, int], int]

    @classmethod
    def of(cls, status: Status, rows: Iterable[Sequence[Value]]) -> Standing:
        """Build the counts of how many changes are waiting, sent or done, from stored or queried `rows`.

        A row is a mark, such as DONE, and its numbers of creates, updates and deletes. Rows with the same mark add up.
        """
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
        """The counts of how many changes are waiting, sent or done, as lists to store, which `of` reads back."""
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
        """The counts of waiting, sent and done changes, as they will be once the update in `marking` is recorded."""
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
    """Combine the statuses of a run's key ranges into the run's: the one that they all have, or else "unfinished"."""
    first, *others = set(statuses)
    return UNFINISHED if others else first
