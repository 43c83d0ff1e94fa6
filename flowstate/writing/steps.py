"""What a write does to each part of its run, and what it needs of the workers that do it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from flowstate.states.catalog import Catalog
from flowstate.writing.apply import Applier
from flowstate.writing.conflict_report import ConflictReport, Found
from flowstate.writing.conflicts import Conflicts
from flowstate.writing.equal_triggers import check_no_equal_triggers
from flowstate.writing.home import Home
from flowstate.writing.options import WriteOptions
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import APPLIED, PLANNED, UNFINISHED, RunFile
from flowstate.writing.timers import check_timers


@dataclass(frozen=True)
class CheckPart:
    """Refuse `timers` that would stop a job, and find the `keys` that are in conflict. It writes nothing."""

    timers: bool
    keys: bool
    options: WriteOptions

    def __call__(self, part: RunFile, catalog: Catalog, report: ConflictReport) -> None:
        if self.timers:
            live = catalog.afresh()
            check_timers(part, live, knows_streams=not part.specs or bool(part.header.undoes))
            check_no_equal_triggers(part, live)
        if self.keys and part.status != APPLIED:
            with _reported(part, report) as conflicts:
                Applier(part, catalog, self.options, conflicts).find_conflicts()


@dataclass(frozen=True)
class WritePart:
    """Write a part's pending changes. It is applied unless some are in conflict.

    If the run `is_stale`, so that conflicts are being skipped, the keys that it left alone are among those.
    """

    options: WriteOptions
    is_stale: bool = False

    def __call__(self, part: RunFile, catalog: Catalog, report: ConflictReport) -> None:
        if part.status == APPLIED:
            return
        if part.status == PLANNED:
            part.set_status(UNFINISHED)
        with _reported(part, report) as conflicts:
            applier = Applier(part, catalog, self.options, conflicts)
            if self.is_stale:
                applier.check_left_alone()
            applier.write()
            if not conflicts:
                part.set_status(APPLIED)
            elif self.options.skip_conflicts:
                conflicts.write_keys_to_redo(part, report.keys_to_redo)
                report.found += Found(are_skipped=True)

    def stops_the_rest(self, conflicts: int) -> bool:
        return bool(conflicts) and not self.options.skip_conflicts


@contextlib.contextmanager
def _reported(part: RunFile, report: ConflictReport) -> Iterator[Conflicts]:
    with contextlib.closing(Conflicts(part)) as conflicts:
        try:
            yield conflicts
        finally:
            if conflicts:
                report.found += conflicts.found()


# Waits until the parts are written or have stopped, and adds their conflicts to a report.
Wait = Callable[[ConflictReport], None]


class Workers(Protocol):
    """Where the parts of a run are checked and written. `flowstate.workers` has the three kinds."""

    # Whether they are other processes, whose marks this one must look up.
    are_elsewhere: bool
    # Whether they are an operation, which holds its run by itself and goes on if this process dies.
    hold_the_run: bool

    @property
    def flags(self) -> Sequence[str]:
        """The options that a later command needs to use the same workers."""

    def check(self, run: Parts, step: CheckPart, report: ConflictReport) -> None: ...

    def start_writing(self, run: Parts, home: Home, step: WritePart) -> Wait:
        """Begin on a run that the home keeps, and whose lock this process has."""

    def attach(self, run: Parts, home: Home) -> Wait | None:
        """Follow the workers that are writing this run already, if there are any."""
