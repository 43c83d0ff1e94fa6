"""The journal that lets a write be resumed or undone: for each change, whether it is waiting, sent or done."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from flowstate.runs.change import DONE, FENCING, KEPT, PENDING, SENT, WAITING, Change
from flowstate.runs.change_rows import COLUMNS, from_row, row_size
from flowstate.runs.lease import Lease
from flowstate.runs.marks import Stretch, stretches
from flowstate.runs.part import TOTALS, Part, Read
from flowstate.runs.standing import PLANNED, Marking, Standing
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.summary import Status
from flowstate.workers.task import NOT_SENT

_PENDING, _SENT = f"status in {PENDING}", f"status in {(SENT, DONE)}"


@dataclass(eq=False)
class Journal:
    """The record of which changes in one key range of a run are written, kept in the file that holds those changes.

    Only the holder of a Lease adds to it. It sees only what was added through this object: to see another process's
    progress, open the run again.
    """

    # The most batches, of one transaction each, that all of a run's writers together may record in a second.
    batches_a_second: ClassVar[float] = math.inf

    part: Part
    _standing: Standing | None = field(default=None, metadata=NOT_SENT)

    @property
    def database(self) -> Database:
        """The SQLite file of the planned changes, where each row also says whether its change has been written."""
        return self.part.database

    @property
    def status(self) -> Status:
        """How far writing these changes has come: "planned", "unfinished" or "applied"."""
        status: Status = self._standing.status if self._standing else self.part.outline.meta("status")
        return status

    @property
    def standing(self) -> Standing:
        self._standing = self._standing or self._count(self.status)
        return self._standing

    def _count(self, status: Status) -> Standing:
        if status == PLANNED:
            return Standing.of(status, ([WAITING, *counts] for counts in self.part.effects.values()))
        # The limit keeps SQLite from flattening the query, which would drag the values through its sorter.
        rows = "select status, nullif(before is null, 1) before, nullif(after is null, 1) after from changes limit -1"
        return Standing.of(
            status, self.database.execute(f"select status, {TOTALS} from ({rows}) group by status")
        )

    # Adding to it. Each addition is durable once the call returns.

    def set_status(self, status: Status, lease: Lease) -> None:
        self._add(replace(self.standing, status=status), [], lease)

    def mark(self, marking: Marking, lease: Lease) -> None:
        """Record the progress of some changes, such as that they are now sent or done, in one durable write."""
        if marked := stretches(marking):
            self._add(self.standing.after(marking), marked, lease)
            for mark, changes in marking:
                for change in changes:
                    change.status = mark

    def _add(self, standing: Standing, marked: Sequence[Stretch], lease: Lease) -> None:
        write_to_file(self.database, standing.status, marked)
        self._standing = standing

    # Selecting changes by their marks

    def changes(self, condition: str = "1") -> Iterator[Change]:
        """The planned changes that meet an SQL `condition`, in planning order.

        They are fetched a page at a time, so that no read lock is held between pages.
        """
        # An index by key would make SQLite sort all of a state's changes again for each page.
        statement = f"select {COLUMNS} from changes not indexed where seq > ? and {condition} order by seq"
        last = 0
        while True:
            with contextlib.closing(self.database.stream(statement, last)) as rows:
                page = next(paging.in_pages(rows, row_size), None)
            if page is None:
                return
            last = page[-1][0]
            yield from map(from_row, page)

    def pending(self, phase: int) -> Iterator[Change]:
        return self.changes(f"phase = {phase} and {_PENDING}")

    def pending_in(self, state: int) -> Iterator[Change]:
        return self.changes(f"state = {state} and {_PENDING}")

    def pending_reads(self) -> Iterator[Read]:
        """The values that the unwritten changes depend on: those that were read to plan them, and left alone."""
        self.database  # noqa: B018 - it brings the marks into the file.
        return self.part.reads(f"not idle and grp in (select grp from changes where {_PENDING})")

    def effective(self, state: int | None = None) -> Iterator[Change]:
        """The changes of one state, or of all, except those whose rows an undo found already put back."""
        return self.changes(f"status not in {(KEPT, FENCING)} and state = {state or 'state'}")

    def sent(self) -> Iterator[Change]:
        """The changes that may have been written, which an undo reverses."""
        return self.changes(_SENT)

    def started_groups(self) -> Iterator[int]:
        """The numbers of the groups, each the changes of one key or call, that may be at least partly written."""
        return (group for (group,) in self.database.stream(f"select distinct grp from changes where {_SENT}"))

    def close(self) -> None:
        self.part.file.close()


def write_to_file(database: Database, status: Status, marked: Sequence[Stretch]) -> None:
    with database.transaction():
        database.set_meta("status", status)
        database.execute_many("update changes set status = ? where seq between ? and ?", marked)
