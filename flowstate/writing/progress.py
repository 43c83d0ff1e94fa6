"""How far a part of a shared run has come, and the attribute that records it. docs/formats.md describes that."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.flow.yson import Value
from flowstate.writing.change_rows import Stretch
from flowstate.writing.counts import Counts

_UNMARKED = ""
# Up to this many ranges are sent whole with each mark, in the form that every release reads.
_FEW_RANGES = 32


class Marks:
    """The status of each change that has one, as the fewest ranges of their numbers."""

    def __init__(self, marked: Sequence[Stretch] = ()) -> None:
        # Each status holds from its number until the next.
        self._starts, self._statuses = [0], [_UNMARKED]
        for stretch in marked:
            self.add(stretch)

    def add(self, stretch: Stretch) -> None:
        status, first, last = stretch
        start, end = bisect.bisect_left(self._starts, first), bisect.bisect_right(self._starts, last + 1)
        before, after = self._statuses[start - 1], self._statuses[end - 1]
        edges = [(first, status)] if before != status else []
        edges += [(last + 1, after)] if after != status else []
        self._starts[start:end] = [number for number, _ in edges]
        self._statuses[start:end] = [edge for _, edge in edges]

    @property
    def are_few(self) -> bool:
        return len(self._starts) <= 2 * _FEW_RANGES

    def stretches(self) -> list[Stretch]:
        ranges = zip(self._statuses, self._starts, self._starts[1:], strict=False)
        return [(status, first, following - 1) for status, first, following in ranges if status != _UNMARKED]


@dataclass
class Progress:
    """A part's status, marks and counts. If the marks are scattered, the attribute is a log of so many `entries`."""

    status: str
    marks: Marks
    counts: Counts | None
    entries: int = 0

    @classmethod
    def parse(cls, node: Value) -> Progress:
        if "log" not in node:
            counts = Counts.of(node["counts"]) if "counts" in node else None
            return cls(
                node["status"], Marks([(mark, first, last) for mark, first, last in node["marks"]]), counts
            )
        log = [node["log"][f"{number}"] for number in range(len(node["log"]))]
        marks = Marks([stretch for entry in log for stretch in _unpacked(entry["marks"])])
        return cls(log[-1]["status"], marks, Counts.of(log[-1]["counts"]), len(log))

    def describe(self) -> Value:
        """The whole attribute, in its ordinary form."""
        return self._entry(list(map(list, self.marks.stretches())))

    def advance(self, status: str, marked: Sequence[Stretch], counts: Counts) -> tuple[str, Value]:
        """Take a step. Returns the one write that records it: a path within the attribute, and its value."""
        self.status, self.counts = status, counts
        for stretch in marked:
            self.marks.add(stretch)
        if self.marks.are_few:
            self.entries = 0
            return "", self.describe()
        self.entries += 1
        if self.entries == 1:
            return "", {"log": {"0": self._entry(_packed(self.marks.stretches()))}}
        return f"/log/{self.entries - 1}", self._entry(_packed(marked))

    def _entry(self, marks: Value) -> Value:
        assert self.counts is not None
        return {"status": self.status, "marks": marks, "counts": self.counts.describe()}


def _packed(marked: Sequence[Stretch]) -> dict[str, list[int]]:
    """For each status, the ends of its ranges, each as its distance from the one before."""
    ends: dict[str, list[int]] = {}
    for status, first, last in sorted(marked):
        ends.setdefault(status, [0]).extend((first, last))
    return {status: [b - a for a, b in itertools.pairwise(own)] for status, own in ends.items()}


def _unpacked(packed: Value) -> Iterator[Stretch]:
    for status, distances in packed.items():
        ends = list(itertools.accumulate(distances))
        yield from ((status, first, last) for first, last in zip(ends[::2], ends[1::2], strict=True))
