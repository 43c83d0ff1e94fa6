"""A part of a shared run: a file on the cluster that never changes, and marks in an attribute beside it."""

from __future__ import annotations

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
from flowstate.writing.progress import Marks, Progress
from flowstate.writing.run_file import PLANNED, RunFile, received

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress

# What follows a part's name in that of its brief.
BRIEF = ".brief"


class SharedPart(RunFile):
    """A part of a shared run. Each status and mark goes to the cluster first, through `record`.

    It works on a temporary copy of the file, which is fetched only if its changes are read.
    """

    def __init__(
        self,
        header: Header,
        fetch: Callable[[], Database],
        fetch_brief: Callable[[], Database] | None,
        record: Callable[[str, Value], None],
    ) -> None:
        super().__init__(partial(self._marked, fetch), False, fetch_brief)
        self.header = header
        self._record = record
        self._status, self._progress = PLANNED, Progress(PLANNED, Marks(), None)
        self._is_in_doubt = False

    def _marked(self, fetch: Callable[[], Database]) -> Database:
        database = fetch()
        database.set_meta("about", asdict(self.header.about))
        database.set_meta("status", self.status)
        write_marks(database, self._progress.marks.stretches())
        return database

    def catch_up(self, progress: Progress) -> None:
        """Take on what the cluster has recorded."""
        if self.is_fetched:
            self.database.set_meta("status", progress.status)
            marked = progress.marks.stretches()
            if self._is_in_doubt or marked != self._progress.marks.stretches():
                write_marks(self.database, marked)
        self._progress, self._status, self._counts = progress, progress.status, progress.counts
        self._is_in_doubt = False

    @property
    def status(self) -> str:
        return self._status

    def set_status(self, status: str) -> None:
        self._send(status, [], self.counts())
        if self.is_fetched:
            super().set_status(status)

    def _record_marks(self, found: Sequence[Stretch], counts: Counts) -> None:
        self._send(self.status, found, counts)
        super()._record_marks(found, counts)

    def _send(self, status: str, marked: Sequence[Stretch], counts: Counts) -> None:
        """A write that failed may yet arrive, and would replace any later one. So there is none."""
        if self._is_in_doubt:
            raise StoreError(f"The cluster did not confirm how far run {self.header.id} has come.")
        self._is_in_doubt = True
        self._record(*self._progress.advance(status, marked, counts))
        self._status, self._counts, self._is_in_doubt = status, counts, False

    def close(self) -> None:
        """Its home keeps the copy, so that a part is fetched once. It vanishes with the last reference."""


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
