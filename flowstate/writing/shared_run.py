"""A run of a shared home: a file on the cluster that never changes, and marks in an attribute beside it."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence

from flowstate.errors import StoreError
from flowstate.flow.yson import Value
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.writing.change import WAITING, Change
from flowstate.writing.change_rows import Stretch, stretches
from flowstate.writing.run_file import RunFile

_UNMARKED = ""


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

    def stretches(self) -> list[Stretch]:
        ranges = zip(self._statuses, self._starts, self._starts[1:], strict=False)
        return [(status, first, following - 1) for status, first, following in ranges if status != _UNMARKED]


class SharedRun(RunFile):
    """A temporary copy of a run's file. Each status and mark goes to the cluster first, through `record`."""

    def __init__(self, database: Database, record: Callable[[Value], None]) -> None:
        super().__init__(database)
        self._record = record
        self._marks = Marks()
        self._is_in_doubt = False

    def catch_up(self, progress: Value) -> None:
        """Take on what the cluster has recorded."""
        self.database.set_meta("status", progress["status"])
        marked = [(status, first, last) for status, first, last in progress["marks"]]
        if marked != self._marks.stretches():
            self.write_marks(marked)
        self._marks, self._is_in_doubt = Marks(marked), False

    def set_status(self, status: str) -> None:
        self._send(status, self._marks)
        super().set_status(status)

    def mark(self, marks: Sequence[tuple[str, Sequence[Change]]]) -> None:
        if found := stretches(marks):
            marked = Marks([*self._marks.stretches(), *found])
            self._send(self.status, marked)
            self._marks = marked
            super().mark(marks)

    def _send(self, status: str, marks: Marks) -> None:
        """A write that failed may yet arrive, and would replace any later one. So there is none."""
        if self._is_in_doubt:
            raise StoreError(f"The cluster did not confirm how far run {self.id} has come.")
        self._is_in_doubt = True
        self._record({"status": status, "marks": [list(stretch) for stretch in marks.stretches()]})
        self._is_in_doubt = False

    def close(self) -> None:
        """Its home keeps the copy, so that a run is fetched once. It vanishes with the last reference."""


def unshared_marks(local: RunFile, shared: RunFile) -> Iterator[list[tuple[str, list[Change]]]]:
    """The marks that a shared run lacks and a local copy has, if two homes applied one plan. A page at a time."""
    with contextlib.closing(RunFile(local.database.scratch_copy())) as own:
        own.number_in_writing_order()
        pairs = zip(own.changes(), shared.changes(), strict=True)
        unknown = ((ours.status, theirs) for ours, theirs in pairs if ours.status != theirs.status == WAITING)
        for page in paging.in_pages(unknown, lambda pair: pair[1].size):
            yield [(status, [change for own, change in page if own == status]) for status in dict(page)]
