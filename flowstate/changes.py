"""What a plan and a run have in common: changes that can be read, checked and applied."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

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
from flowstate.settings import Duration, Settings
from flowstate.summary import Summary
from flowstate.values.codecs import Codecs
from flowstate.workers.options import Operation

if TYPE_CHECKING:
    from flowstate.run import Run


class Changes:
    """The base of Plan and Run: a set of changes to rows, which can be previewed, checked and applied."""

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
        """Describe the write for people: its pipeline, its counts, each field's changes, and a `sample` of diffs."""
        with self._record() as run:
            return review.preview(run, self._choices, sample, width)

    def changes(self) -> Iterator[Difference]:
        """Every change with its values before and after, in the order of planning. Few are in memory at once."""
        with self._record() as run:
            yield from review.changes(run, self._choices)

    def field_stats(self) -> list[FieldStat]:
        """Count the keys that have each kind of change to each field. This reads every change."""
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
        stop_timeout: Duration | None = None,
    ) -> Summary:
        """Raise what `apply` would refuse with, and count what it would write and the conflicts. Nothing is written.

        `gate=False` leaves out the check that the pipeline can be written now, as for one that is still running.
        `keys=False` leaves out the search for conflicts. The other arguments are those of `apply`.
        """
        options = self._settings.write_options(
            allow, restart, stop, stop_timeout, force, skip_conflicts, max_changes, again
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
        stop_timeout: Duration | None = None,
    ) -> Run:
        """Write the changes that are not written yet, and give the run.

        - `force` writes to a paused pipeline too. `allow` names other refusals to lift.
        - `skip_conflicts` leaves out the keys that have changed since they were read, in place of `ConflictError`.
        - `max_changes` refuses a write of more changes than that. `again` lets a migration run a second time.
        - `check_first` checks every key before the first write.
        - `message` is listed with a run that this call begins.
        - `jobs` limits how many parts are written at once, and `operation` writes them on the cluster. A plan goes the
          way that it was planned, unless told otherwise.
        - `restart` stops a working pipeline, plans again the keys that have changed meanwhile, writes, and starts it.
          `stop` leaves it stopped. `stop_timeout` limits draining and catching up: by default 10m.

        An error that stops the write part-way has `error.run` and `error.summary`.
        """
        options = self._settings.write_options(
            allow, restart, stop, stop_timeout, force, skip_conflicts, max_changes, again
        )
        with self._write(replace(options, message=message), jobs, operation) as write:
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
