"""A part of a shared run: a file on the cluster that never changes, and marks in an attribute beside it."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from flowstate.errors import StoreError
from flowstate.flow.yson import Value
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.writing.change import WAITING, Change
from flowstate.writing.change_rows import Stretch, write_marks
from flowstate.writing.counts import Counts
from flowstate.writing.header import Header
from flowstate.writing.run_file import PLANNED, RunFile, received

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress

# What follows a part's name in that of its brief.
BRIEF = ".brief"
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


class SharedPart(RunFile):
    """A part of a shared run. Each status and mark goes to the cluster first, through `record`.

    It works on a temporary copy of the file, which is fetched only if its changes are read.
    """

    def __init__(
        self,
        header: Header,
        fetch: Callable[[], Database],
        fetch_brief: Callable[[], Database] | None,
        record: Callable[[Value], None],
    ) -> None:
        super().__init__(partial(self._marked, fetch), False, fetch_brief)
        self.header = header
        self._record = record
        self._status, self._marks = PLANNED, Marks()
        self._is_in_doubt = False

    def _marked(self, fetch: Callable[[], Database]) -> Database:
        database = fetch()
        database.set_meta("about", asdict(self.header.about))
        database.set_meta("status", self._status)
        write_marks(database, self._marks.stretches())
        return database

    def catch_up(self, progress: Value) -> None:
        """Take on what the cluster has recorded."""
        marked = [(status, first, last) for status, first, last in progress["marks"]]
        if self.is_fetched:
            self.database.set_meta("status", progress["status"])
            if marked != self._marks.stretches():
                write_marks(self.database, marked)
        self._status, self._marks, self._is_in_doubt = progress["status"], Marks(marked), False
        self._counts = Counts.of(progress["counts"]) if "counts" in progress else None

    @property
    def status(self) -> str:
        return self._status

    def set_status(self, status: str) -> None:
        self._send(status, self._marks, self.counts())
        if self.is_fetched:
            super().set_status(status)

    def _record_marks(self, found: Sequence[Stretch], counts: Counts) -> None:
        self._send(self._status, Marks([*self._marks.stretches(), *found]), counts)
        super()._record_marks(found, counts)

    def _send(self, status: str, marks: Marks, counts: Counts) -> None:
        """A write that failed may yet arrive, and would replace any later one. So there is none."""
        if self._is_in_doubt:
            raise StoreError(f"The cluster did not confirm how far run {self.header.id} has come.")
        self._is_in_doubt = True
        self._record(progress_of(status, marks, counts))
        self._status, self._marks, self._counts, self._is_in_doubt = status, marks, counts, False

    def close(self) -> None:
        """Its home keeps the copy, so that a part is fetched once. It vanishes with the last reference."""


def progress_of(status: str, marks: Marks, counts: Counts) -> Value:
    """How far a part has come, as its attribute holds it."""
    return {"status": status, "marks": list(map(list, marks.stretches())), "counts": counts.describe()}


class StagedPart(RunFile):
    """A fresh part that a job has left on the cluster, at `node`, with its brief beside it."""

    def __init__(self, cypress: Cypress, node: str) -> None:
        super().__init__(
            lambda: download(cypress, f"{self.node}"), True, lambda: download(cypress, f"{self.node}{BRIEF}")
        )
        self.node = node
        self.drops_idle_reads = False

    def drop_idle_reads(self) -> None:
        """Its file never changes, so it is for each reader to drop them."""
        self.drops_idle_reads = True


def download(cypress: Cypress, node: str) -> Database:
    return received(partial(cypress.read_file, node))


def unshared_marks(local: RunFile, shared: RunFile) -> Iterator[list[tuple[str, list[Change]]]]:
    """The marks that a shared run lacks and a local copy has, if two homes applied one plan. A page at a time."""
    with contextlib.closing(RunFile(local.database.scratch_copy)) as own:
        own.number_in_writing_order()
        pairs = zip(own.changes(), shared.changes(), strict=True)
        unknown = ((ours.status, theirs) for ours, theirs in pairs if ours.status != theirs.status == WAITING)
        for page in paging.in_pages(unknown, lambda pair: pair[1].size):
            yield [(status, [change for own, change in page if own == status]) for status in dict(page)]
