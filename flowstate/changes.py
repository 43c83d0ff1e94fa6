"""What a plan and a run have in common: changes that can be read, checked and applied."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from flowstate.allowances import Allowances
from flowstate.applying.options import WriteOptions
from flowstate.applying.write import Write
from flowstate.errors import FlowStateError, Interrupted
from flowstate.reading import review
from flowstate.reading.difference import Difference
from flowstate.reading.field_stats import FieldStat
from flowstate.runs.history import Listing
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import PLANNED
from flowstate.runs.whereabouts import Whereabouts
from flowstate.settings import Settings
from flowstate.summary import Summary
from flowstate.values.codecs import Codecs
from flowstate.workers.options import Operation

if TYPE_CHECKING:
    from flowstate.run import Run


class Changes:
    """The changes of a Plan or a Run."""

    _settings: Settings
    _choices: Codecs
    _undeclared: bool
    _has_named_unfinished = False

    def _record(self) -> contextlib.AbstractContextManager[RunRecord]:
        raise NotImplementedError

    def _write(
        self, options: WriteOptions, jobs: int | None, operation: Operation | bool | None
    ) -> contextlib.AbstractContextManager[Write]:
        raise NotImplementedError

    def preview(self, *, sample: int = 6, width: int = 160) -> str:
        """For people: where it writes, the counts, what changes in each field, and a `sample` of diffs."""
        with self._record() as run:
            return review.preview(run, self._choices, sample, width)

    def changes(self) -> Iterator[Difference]:
        """Every change, in the order of planning, a page at a time."""
        with self._record() as run:
            yield from review.changes(run, self._choices)

    def field_stats(self) -> list[FieldStat]:
        """How many keys have each kind of change to each field. It reads every change."""
        with self._record() as run:
            return review.field_stats(run, self._choices)

    def check(
        self,
        *,
        force: bool = False,
        allow: Iterable[str] = (),
        skip_conflicts: bool = False,
        max_changes: int | None = None,
        again: bool = False,
        gate: bool = True,
        keys: bool = True,
        jobs: int | None = None,
        operation: Operation | bool | None = None,
        restart: bool = False,
        stop: bool = False,
        stop_timeout: timedelta | float | str | None = None,
    ) -> Summary:
        """Raise what `apply` would refuse with, and count what it would write and the conflicts. Writes nothing.

        `gate=False` leaves out the gate, as for a running pipeline, and `keys=False` the search for conflicts.
        """
        options = WriteOptions(
            force,
            Allowances(allow),
            skip_conflicts,
            max_changes,
            again,
            self._settings.read_only,
            None,
            restart,
            stop,
            stop_timeout,
        )
        with self._write(options, jobs, operation) as write:
            self._name_unfinished(write)
            return write.check(gate, keys)

    def apply(
        self,
        *,
        force: bool = False,
        allow: Iterable[str] = (),
        skip_conflicts: bool = False,
        max_changes: int | None = None,
        again: bool = False,
        check_first: bool = True,
        message: str | None = None,
        jobs: int | None = None,
        operation: Operation | bool | None = None,
        restart: bool = False,
        stop: bool = False,
        stop_timeout: timedelta | float | str | None = None,
    ) -> Run:
        """Write the changes that are not written yet, and give the run.

        With `check_first`, every key is checked before the first write. An error that stops it part-way has
        `error.run` and `error.summary`. The `message` is listed with a run that this begins.

        `jobs` limits how many of its parts go at once, and `operation` writes them on the cluster. A plan goes the
        way that it was planned, unless told otherwise.

        With `restart`, it stops a working pipeline, plans again the keys that have changed meanwhile, writes, and
        starts it. With `stop`, it leaves it stopped. `stop_timeout` limits draining and catching up: by default 10m.
        """
        options = WriteOptions(
            force,
            Allowances(allow),
            skip_conflicts,
            max_changes,
            again,
            self._settings.read_only,
            message,
            restart,
            stop,
            stop_timeout,
        )
        with self._write(options, jobs, operation) as write:
            self._name_unfinished(write)
            try:
                return self._run(write, write.apply(check_first))
            except (FlowStateError, Interrupted) as error:
                if error.summary and error.summary.run:
                    error.run = self._run(write, error.summary)
                raise

    def _name_unfinished(self, write: Write) -> None:
        if not self._has_named_unfinished:
            self._has_named_unfinished = True
            write.home.history().warn_of_unfinished(write.catalog.store.location, write.given.header.root)

    def _run(self, write: Write, summary: Summary) -> Run:
        from flowstate.run import Run

        header, location = write.given.header, write.catalog.store.location
        if write.given.status == PLANNED:
            header = replace(header, about=header.about.applied_here(write.options.message))
        listing = Listing(
            header, PLANNED, False, write.given.labels, location if write.home.pipeline else None
        )
        where = Whereabouts(listing, self._settings.home, self._settings.client_config, location)
        unkept = None if summary.run else self
        return Run(where, self._settings, self._choices, self._undeclared, summary=summary, unkept=unkept)
