"""A compact record of which changes are sent or done: ranges of the changes' numbers, each with a one-letter mark."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

from flowstate.flow.yson import Value
from flowstate.runs.change import FENCING, SENT
from flowstate.runs.standing import Marking

# A range of consecutive changes that have one mark: the mark, and the numbers of the first and the last.
Stretch = tuple[str, int, int]

_UNMARKED = ""
_FEW_RANGES = 32


class Marks:
    """A compact in-memory record of which changes are sent or done, as the fewest ranges of the changes' numbers."""

    def __init__(self, marked: Sequence[Stretch] = ()) -> None:
        # `_marks[i]` is the mark of the changes from number `_starts[i]` to just before the next start.
        self._starts, self._marks = [0], [_UNMARKED]
        for stretch in marked:
            self.add(stretch)

    def add(self, stretch: Stretch) -> None:
        mark, first, last = stretch
        start, end = bisect.bisect_left(self._starts, first), bisect.bisect_right(self._starts, last + 1)
        before, after = self._marks[start - 1], self._marks[end - 1]
        edges = [(first, mark)] if before != mark else []
        edges += [(last + 1, after)] if after != mark else []
        self._starts[start:end] = [number for number, _ in edges]
        self._marks[start:end] = [edge for _, edge in edges]

    @property
    def are_few(self) -> bool:
        return len(self._starts) <= 2 * _FEW_RANGES

    def stretches(self) -> list[Stretch]:
        ranges = zip(self._marks, self._starts, self._starts[1:], strict=False)
        return [(mark, first, following - 1) for mark, first, following in ranges if mark != _UNMARKED]


def stretches(marking: Marking) -> list[Stretch]:
    """Compress an update of which changes are sent or done into ranges of the changes' numbers, for the journal.

    A change that has its new mark already is left out. But a mark that comes before a commit is recorded even then,
    since that is how each attempt proves that it still has the lease.
    """
    found: list[Stretch] = []
    for mark, changes in marking:
        numbers = sorted(change.seq for change in changes if change.status != mark or mark in (SENT, FENCING))
        held = set(numbers)
        firsts = (number for number in numbers if number - 1 not in held)
        lasts = (number for number in numbers if number + 1 not in held)
        found += ((mark, first, last) for first, last in zip(firsts, lasts, strict=True))
    return found


def packed(marked: Sequence[Stretch]) -> dict[str, list[int]]:
    """Encode which changes are sent or done, compactly, to store in Cypress.

    For each mark, such as DONE, it gives the ends of its ranges of changes, each as its distance from the one before.
    """
    ends: dict[str, list[int]] = {}
    for mark, first, last in sorted(marked):
        ends.setdefault(mark, [0]).extend((first, last))
    return {mark: [b - a for a, b in itertools.pairwise(own)] for mark, own in ends.items()}


def unpacked(node: Value) -> Iterator[Stretch]:
    """Decode the compact record, stored in Cypress, of which changes are sent or done.

    Each range that it yields is a mark, such as DONE, and the numbers of the first and last change that have it.
    """
    for mark, distances in node.items():
        ends = list(itertools.accumulate(distances))
        yield from ((mark, first, last) for first, last in zip(ends[::2], ends[1::2], strict=True))
