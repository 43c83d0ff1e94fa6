"""A run: a write that was applied, begun or saved."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property
from typing import TYPE_CHECKING

from flowstate.allowances import Allowances
from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.applying.window_record import open_record
from flowstate.applying.write import Write
from flowstate.changes import Changes
from flowstate.errors import UsageError
from flowstate.plan import Plan
from flowstate.planning import replay
from flowstate.runners import Runners
from flowstate.runs import forget
from flowstate.runs.history import History
from flowstate.runs.record import RunRecord
from flowstate.runs.record_file import open_run, read_recipe
from flowstate.runs.standing import PLANNED
from flowstate.runs.whereabouts import Whereabouts
from flowstate.settings import FilePath, Settings
from flowstate.states.catalog import Catalog
from flowstate.storage.opening import open_store
from flowstate.summary import Status, Summary
from flowstate.values.codecs import Codecs
from flowstate.workers.options import Operation
from flowstate.workers.this_process import ThisProcess

if TYPE_CHECKING:
    from flowstate.pipeline import Pipeline
    from flowstate.planning.recipe import Recipe


class Run(Changes):
    """A write that was applied, begun or saved, with the backup of all that it replaces.

    Applying a plan with no changes keeps no run, and gives one whose `id` and `status` are None.
    """

    def __init__(
        self,
        where: Whereabouts,
        settings: Settings,
        choices: Codecs,
        undeclared: bool,
        *,
        listed_in: History | None = None,
        summary: Summary | None = None,
        unkept: Changes | None = None,
    ) -> None:
        self._settings, self._choices, self._undeclared = settings, choices, undeclared
        self._where = where
        self._listing = where.listing
        self._header = where.listing.header
        # These two say how it stood when it was listed or applied, until it is acted on again.
        self._listed_in, self._summary = listed_in, summary
        self._unkept = unkept
        self._recipe: Recipe | None = None  # Once it has been read, and its expressions shown.

    @property
    def id(self) -> str | None:
        """The run's id, which `find_run` and the command line take."""
        return None if self._unkept else self._header.id

    @property
    def status(self) -> Status | None:
        """How far the run has come: as it is now or, for a run from `runs`, as it was when listed."""
        if self._unkept:
            return None
        history = self._listed_in or self._where.home().history()
        if self._header.id in history.runs:
            return history.status(self._header.id)
        with self._record() as run:
            return run.status

    @property
    def summary(self) -> Summary:
        """The run's counts: as the `apply` that gave it reported, or else its confirmed writes or planned changes."""
        if self._summary:
            return self._summary
        with self._record() as run:
            if run.is_forgotten:
                return Summary(self.id, self.status)
            return replace(
                run.remaining() if run.status == PLANNED else run.confirmed(run.standing), status=self.status
            )

    @property
    def command(self) -> str:
        """The command that made the run, such as `set` or `undo`."""
        return self._header.command

    @property
    def pipeline(self) -> str:
        """The path of the pipeline, or of the snapshot, that the run writes to."""
        return self._header.location.path

    @property
    def cluster(self) -> str | None:
        """The cluster of the run's pipeline. None for a snapshot."""
        return self._header.location.cluster or None

    @property
    def location(self) -> str:
        """The address of the pipeline that the run writes to, with its cluster."""
        return str(self._where.location)

    @property
    def shared_in(self) -> str | None:
        """The address of the shared pipeline that keeps the run, for `find_run(pipeline=)`. None if it is kept here."""
        return str(self._listing.shared_in) if self._listing.shared_in else None

    @property
    def user(self) -> str | None:
        """The login name of whoever began the run. A run of an older release has none, and no `host`."""
        return self._header.about.user

    @property
    def host(self) -> str | None:
        """The machine that the run was begun on."""
        return self._header.about.host

    @property
    def message(self) -> str | None:
        """Why the run was made, if its maker said."""
        return self._header.about.message

    @property
    def states(self) -> list[str]:
        """The names of the states that the run reads or writes."""
        return list(self._listing.states)

    @property
    def time(self) -> datetime:
        """When the run was planned."""
        return datetime.fromtimestamp(self._header.time_ns // 1000 / 1e6, timezone.utc)

    @property
    def undoes(self) -> str | None:
        """The id of the run that this one reverses, if this one is an undo."""
        return self._header.undoes.run if self._header.undoes else None

    @property
    def forgotten(self) -> bool:
        """Whether the run's keys and values have been deleted, so that it cannot be undone."""
        if self._listed_in:
            return self._listing.is_forgotten
        with self._record() as run:
            return run.is_forgotten

    def plan_undo(self, *, jobs: int | None = None, operation: Operation | bool = False) -> Plan:
        """Plan to put back what the run wrote over. Later work is never overwritten: that is a conflict."""
        self._listed_in, home = None, self._where.home_for_writing()
        runners = Runners(self._catalog.store, self._settings, jobs, operation)
        with self._record() as run:
            header = replay.undo_header(run, self._catalog.store, home)
            if run.is_draft:  # It had no changes, so there is nothing to start workers for.
                undo = replay.plan_undo(run, header, self._choices, ThisProcess(None))
                return Plan(undo, self._catalog, self._settings)
            try:
                with runners.for_planning(header, len(run.parts)) as runner:
                    undo = replay.plan_undo(run, header, self._choices, runner)
            except UsageError:
                # If the run was forgotten meanwhile, that is why a part's file is gone.
                with self._record() as now:
                    now.check_has_data()
                raise
        return Plan(undo, self._catalog, self._settings, runners, self)

    def undo_in_window(self) -> Run | None:
        """The run that undid this one, if that undo is applied and has left the pipeline stopped. Otherwise None.

        Applying that run with `restart=True` starts the pipeline again.
        """
        history = self._where.home_for_writing().history()
        undo = history.undone_by(self._header.id)
        record = open_record(self._catalog.store) if undo else None
        if not (undo and record and record.root == self._header.root):
            return None
        where = replace(self._where, listing=history.runs[undo], path=None)
        return Run(where, self._settings, self._choices, self._undeclared)

    def plan_for(
        self,
        pipeline: Pipeline | FilePath,
        *,
        allow: Iterable[str] = (),
        again: bool = False,
        fail_fast: bool = False,
    ) -> Plan:
        """Plan the run's changes for another pipeline, such as the one that a rehearsal's snapshot was taken of."""
        if isinstance(pipeline, (str, os.PathLike)):
            settings = replace(self._settings, spec=None)
            store = open_store(os.fspath(pipeline), settings.proxy, settings.client_config)
        else:
            settings, store = pipeline._settings, pipeline._store
        catalog = Catalog(store, self._choices, self._undeclared, settings.progress, given_spec=settings.spec)
        # A plan file is all that this needs, so its own cluster may be out of reach.
        path = self._where.path
        with contextlib.closing(open_run(path)) if path else self._record() as run:
            draft = replay.plan_for(
                run, catalog, settings.home_of(store), Allowances(allow), again, fail_fast
            )
        return Plan(draft, catalog, settings)

    def forget(self, *, force: bool = False, dry_run: bool = False) -> None:
        """Delete the run's keys and values, so that it can never be undone. An unfinished run needs `force`."""
        if not dry_run:
            gate.check_not_read_only(self._settings.read_only)
        if self._unkept:
            return
        self._where.look()  # Another home may have moved a copy to the cluster.
        self._listed_in, home = None, self._where.home_for_forgetting()
        forget.check_can_forget(self._header, home, force)
        if not dry_run:
            history = home.history()
            forget.forget(self._header, home, force)
            forget.warn_of_copies([self._header], history)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._where.store(), self._choices, self._undeclared, self._settings.progress)

    @cached_property
    def _runners(self) -> Runners:
        return Runners(self._catalog.store, self._settings)

    def _record(self) -> contextlib.AbstractContextManager[RunRecord]:
        return self._unkept._record() if self._unkept else contextlib.closing(self._where.open())

    @contextlib.contextmanager
    def _write(
        self, options: WriteOptions, jobs: int | None, operation: Operation | bool | None
    ) -> Iterator[Write]:
        self._listed_in = self._summary = None
        home = self._where.home_for_writing()
        with self._record() as run:
            runner = self._runners.for_writing(run.header, len(run.parts), jobs, operation)
            if not (options.stops and self._catalog.store.cypress):
                yield Write(run, self._catalog, home, options, runner)
                return
            from flowstate.applying.windowed import WindowedWrite

            kept = (self._where.path and read_recipe(self._where.path)) or home.recipe(run.id)
            yield (
                write := WindowedWrite(run, self._catalog, home, options, runner, None, self._recipe, kept)
            )
            self._recipe = write.recipe

    def __repr__(self) -> str:
        return f"Run({self.id}, {self.command} on {self.location})"
