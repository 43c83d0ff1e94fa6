"""Recording the progress of a run that is stored on the cluster, in Cypress attributes beside its unchanging files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from flowstate.errors import StoreError
from flowstate.flow.yson import Value
from flowstate.runs.journal import Journal, write_to_file
from flowstate.runs.lease import Lease
from flowstate.runs.marks import Marks, Stretch, packed, unpacked
from flowstate.runs.standing import APPLIED, Standing
from flowstate.storage.database import Database
from flowstate.summary import Status
from flowstate.workers.task import NOT_SENT

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress


@dataclass(eq=False, kw_only=True)
class SharedJournal(Journal):
    """The record of which changes in one key range of a run are written, kept in a Cypress `attribute`.

    Every addition is one write, which fails once the lease has ended. Usually it replaces the marks, such as sent or
    done, of all the changes. Once they make many ranges, it appends to a log instead, until all is applied. The marks
    also go into this process's copy of the file of changes, so that SQL can select changes by them.
    """

    # A master allows a user 100 writes a second by default. Two for each batch leave room for notes of progress, and
    # for what jobs write as they start and end.
    batches_a_second = 36

    cypress: Cypress
    attribute: str
    _status: Status | None = field(default=None, metadata=NOT_SENT)
    _marks: Marks = field(default_factory=Marks, metadata=NOT_SENT)
    _log_entries: int = field(default=0, metadata=NOT_SENT)
    _is_in_copy: bool = field(default=False, metadata=NOT_SENT)
    _is_in_doubt: bool = field(default=False, metadata=NOT_SENT)

    def catch_up(self, recorded: Value) -> None:
        """Refresh our view of which changes are written, from the value `recorded` in the Cypress attribute."""
        log = _log(recorded)
        marks = Marks(
            [one for entry in log for one in unpacked(entry["marks"])] if log else recorded["marks"]
        )
        self._is_in_copy &= not self._is_in_doubt and marks.stretches() == self._marks.stretches()
        self._marks, self._log_entries, self._is_in_doubt = marks, len(log), False
        self._status, self._standing = recorded_status(recorded), recorded_standing(recorded)

    @property
    def status(self) -> Status:
        if not self._status:  # The journal was sent from another process, without its marks.
            if (recorded := self.cypress.get(self.attribute)) is None:
                raise StoreError(f"{self.attribute}, which says how far the run has come, is gone.")
            self.catch_up(recorded)
        assert self._status is not None
        return self._status

    @property
    def standing(self) -> Standing:
        status = self.status
        self._standing = self._standing or self._count(status)
        return self._standing

    @property
    def database(self) -> Database:
        status = self.status
        if not self._is_in_copy:
            write_to_file(self.part.database, status, self._marks.stretches())
            self._is_in_copy = True
        return self.part.database

    def _add(self, standing: Standing, marked: Sequence[Stretch], lease: Lease) -> None:
        """Record in Cypress the new status and counts, and the ranges of changes whose progress is newly `marked`.

        A write that failed may yet arrive, and would replace any later one. So none follows it.
        """
        if self._is_in_doubt:
            raise StoreError(f"The cluster did not confirm the last write to {self.attribute}.")
        self._is_in_doubt = True
        had_log = self._log_entries > 0
        path, value = self._write_for(standing, marked)
        if self._log_entries == 1:
            for notice in self._notices():
                self.cypress.set(notice, True, lease.ids)
        self.cypress.set(path, value, lease.ids)
        self._status, self._standing, self._is_in_doubt = standing.status, standing, False
        if had_log and not self._log_entries:
            with contextlib.suppress(StoreError):  # A notice that stays only keeps an older release out.
                for notice in self._notices():
                    self.cypress.unset(notice, lease.ids)
        if self._is_in_copy:
            write_to_file(self.part.database, standing.status, marked)

    def _write_for(self, standing: Standing, marked: Sequence[Stretch]) -> tuple[str, Value]:
        """Note some changes' new progress in memory, and return the Cypress path and value that will record it."""
        for stretch in marked:
            self._marks.add(stretch)
        if standing.status == APPLIED or (self._marks.are_few and not self._log_entries):
            self._log_entries = 0
            return self.attribute, describe(standing, list(map(list, self._marks.stretches())))
        self._log_entries += 1
        if self._log_entries == 1:
            return self.attribute, {"log": {"0": describe(standing, packed(self._marks.stretches()))}}
        return f"{self.attribute}/log/{self._log_entries - 1}", describe(standing, packed(marked))

    def _notices(self) -> Iterator[str]:
        """The Cypress paths of the flags that keep older releases away from the runs that this undo reverses.

        They are set while the undo's progress is kept as a log. A release that knows no log leaves the undo out, and
        would take those runs as never undone. It refuses a run whose `parts` has such a key.
        """
        folder, run_id, _, number = self.attribute.rsplit("/", 3)
        under = self.part.header.undoes and self.part.header.undoes.run
        while under and (record := self.cypress.get(f"{folder}/{under}/@run")):
            yield f"{folder}/{under}/@parts/log_{run_id}_{number}"
            under = (record["header"]["undoes"] or {}).get("run")

    def close(self) -> None:
        """Do nothing: the downloaded file of changes stays open for reuse, and vanishes with its last reference."""


def describe(standing: Standing, marks: Value) -> Value:
    """The YSON map that records a write's progress in Cypress: its status, its changes' `marks`, and their counts."""
    return {"status": standing.status, "marks": marks, "counts": standing.rows()}


def recorded_status(recorded: Value) -> Status:
    status: Status = _newest(recorded)["status"]
    return status


def recorded_standing(recorded: Value) -> Standing | None:
    """Parse a write's status and counts of changes from its Cypress attribute. None if that has no counts."""
    newest = _newest(recorded)
    return Standing.of(newest["status"], newest["counts"]) if "counts" in newest else None


def _newest(recorded: Value) -> Value:
    return log[-1] if (log := _log(recorded)) else recorded


def _log(recorded: Value) -> list[Value]:
    log = recorded.get("log", {})
    return [log[f"{number}"] for number in range(len(log))]
