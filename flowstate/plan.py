"""Plans and runs: a write before it is applied, and after."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.allowances import Allowances
from flowstate.planning import replay
from flowstate.reading import review
from flowstate.reading.difference import Difference
from flowstate.reading.field_stats import FieldStat
from flowstate.settings import FilePath, Settings
from flowstate.states.catalog import Catalog
from flowstate.storage.database import check_absent
from flowstate.storage.opening import open_store
from flowstate.values.codecs import Codecs
from flowstate.workers.choice import WorkerChoice
from flowstate.workers.options import Operation
from flowstate.writing import gate
from flowstate.writing.forget import forget
from flowstate.writing.history import History, Listing, check_is_no_sample
from flowstate.writing.options import WriteOptions
from flowstate.writing.parts import Parts
from flowstate.writing.plan_file import open_run, save_as_one_file
from flowstate.writing.run_file import PLANNED, RunFile
from flowstate.writing.summary import Summary
from flowstate.writing.whereabouts import Whereabouts
from flowstate.writing.write import Write, warn_if_planned_while_running

if TYPE_CHECKING:
    from flowstate.pipeline import Pipeline


class _Changes:
    """What a plan and a run have in common: a file of changes that can be read, checked and applied."""

    _settings: Settings
    _choices: Codecs
    _undeclared: bool
    _has_named_unfinished = False

    def _file(self) -> contextlib.AbstractContextManager[Parts]:
        raise NotImplementedError

    def _write(
        self, options: WriteOptions, jobs: int | None, operation: Operation | bool | None
    ) -> contextlib.AbstractContextManager[Write]:
        raise NotImplementedError

    def preview(self, *, sample: int = 6, width: int = 160) -> str:
        """For people: where it writes, the counts, what changes in each field, and a `sample` of diffs."""
        with self._file() as run:
            return review.preview(run, self._choices, sample, width)

    def changes(self) -> Iterator[Difference]:
        """Every change, in the order of planning, a page at a time."""
        with self._file() as run:
            yield from review.changes(run, self._choices)

    def field_stats(self) -> list[FieldStat]:
        """How many keys have each kind of change to each field. It reads every change."""
        with self._file() as run:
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
    ) -> Summary:
        """Raise what `apply` would refuse with, and count what it would write and the conflicts. Writes nothing.

        `gate=False` leaves out the gate, as for a running pipeline, and `keys=False` the search for conflicts.
        """
        options = WriteOptions(
            force, Allowances(allow), skip_conflicts, max_changes, again, self._settings.read_only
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
    ) -> Run:
        """Write the changes that are not written yet, and give the run.

        With `check_first`, every key is checked before the first write. An error that stops it part-way has
        `error.run` and `error.summary`. The `message` is listed with a run that this begins.

        `jobs` limits how many of its parts go at once, and `operation` writes them on the cluster. A plan goes the
        way that it was planned, unless told otherwise.
        """
        options = WriteOptions(
            force, Allowances(allow), skip_conflicts, max_changes, again, self._settings.read_only, message
        )
        with self._write(options, jobs, operation) as write:
            self._name_unfinished(write)
            try:
                return self._run(write, write.apply(check_first))
            except BaseException as error:
                if (summary := getattr(error, "summary", None)) and summary.run:
                    vars(error)["run"] = self._run(write, summary)
                raise

    def _name_unfinished(self, write: Write) -> None:
        if not self._has_named_unfinished:
            self._has_named_unfinished = True
            write.home.history().warn_of_unfinished(write.catalog.store.location, write.given.header.root)

    def _run(self, write: Write, summary: Summary) -> Run:
        header, location = write.given.header, write.catalog.store.location
        if write.given.status == PLANNED:
            header = replace(header, about=header.about.applied_here(write.options.message))
        listing = Listing(
            header, PLANNED, False, write.given.labels, location if write.home.pipeline else None
        )
        where = Whereabouts(listing, self._settings.home, self._settings.client_config, location)
        run = Run(where, self._settings, self._choices, self._undeclared)
        run._summary = summary
        run._unkept = None if summary.run else self
        return run


class Plan(_Changes):
    """A write that has been worked out and has written nothing. It leaves nothing behind unless it is applied.

    `summary` counts what it would write.
    """

    def __init__(
        self,
        parts: Sequence[RunFile],
        catalog: Catalog,
        settings: Settings,
        workers: WorkerChoice | None = None,
        undone: Run | None = None,
    ) -> None:
        self._settings, self._choices, self._undeclared = settings, catalog.choices, catalog.undeclared
        self._draft = Parts(parts)
        self._workers = workers or WorkerChoice(catalog, settings.surroundings)
        self._catalog = catalog
        self._undone = undone
        self._summary = self._draft.remaining()

    @property
    def id(self) -> str:
        """The id that its run will have."""
        return self._draft.id

    @property
    def summary(self) -> Summary:
        """What applying it would write."""
        return self._summary

    @property
    def location(self) -> str:
        """The pipeline that it writes to, with its cluster."""
        return str(self._draft.header.location)

    def save(self, path: FilePath, *, message: str | None = None) -> None:
        """Write it to a new private file, for `find_run` or `flowstate apply`. The file holds your data."""
        check_absent(path := Path(path))
        check_is_no_sample(self._draft.header)
        warn_if_planned_while_running(self._draft)
        if self._undone and not self._undone._where.home().pipeline:
            with self._undone._file() as undone:
                self._settings.home.keep(undone)
        save_as_one_file(self._draft, path, self._draft.header.about.applied_here(message))
        self._summary = replace(self._summary, run=self.id, status=PLANNED)

    def _file(self) -> contextlib.AbstractContextManager[Parts]:
        return contextlib.nullcontext(self._draft)

    @contextlib.contextmanager
    def _write(
        self, options: WriteOptions, jobs: int | None, operation: Operation | bool | None
    ) -> Iterator[Write]:
        home = (
            self._undone._where.home_for_writing()
            if self._undone
            else self._settings.home_of(self._catalog.store)
        )
        workers = self._workers.for_writing(self._draft, jobs, operation)
        with self._undone._file() if self._undone else contextlib.nullcontext() as undone:
            yield Write(self._draft, self._catalog, home, options, workers, undone)

    def __repr__(self) -> str:
        return f"Plan({self._draft.header.command}: {self._summary.text(are_written=False)})"


class Run(_Changes):
    """A write that was applied, begun or saved, with the backup of all that it replaces.

    Applying a plan with no changes keeps no run, and gives one whose `id` and `status` are None.
    """

    def __init__(self, where: Whereabouts, settings: Settings, choices: Codecs, undeclared: bool) -> None:
        self._settings, self._choices, self._undeclared = settings, choices, undeclared
        self._where = where
        self._listing = where.listing
        self._header = where.listing.header
        self._listed_in: History | None = None
        self._summary: Summary | None = None
        self._unkept: _Changes | None = None

    @property
    def id(self) -> str | None:
        """What `find_run` and the command line know it by."""
        return None if self._unkept else self._header.id

    @property
    def status(self) -> str | None:
        """`planned`, `unfinished`, `applied` or `undone`: as it is now or, from `runs`, as it was listed."""
        if self._unkept:
            return None
        history = self._listed_in or self._where.home().history()
        if self._header.id in history.runs:
            return history.status(self._header.id)
        with self._file() as run:
            return run.status

    @property
    def summary(self) -> Summary:
        """What the `apply` that gave it reported. Otherwise its confirmed writes or, if planned, its changes."""
        if self._summary:
            return self._summary
        with self._file() as run:
            if run.is_forgotten:
                return Summary(self.id, self.status)
            return replace(run.remaining() if run.status == PLANNED else run.confirmed(), status=self.status)

    @property
    def command(self) -> str:
        """What made it, such as `set` or `undo`."""
        return self._header.command

    @property
    def pipeline(self) -> str:
        """The path of its pipeline, or of its snapshot."""
        return self._header.location.path

    @property
    def cluster(self) -> str | None:
        """Its pipeline's cluster. None for a snapshot."""
        return self._header.location.cluster or None

    @property
    def location(self) -> str:
        """The pipeline that it writes to, with its cluster."""
        return str(self._where.location)

    @property
    def shared_in(self) -> str | None:
        """The address of the pipeline that keeps it, for `find_run(pipeline=)`. None if it is kept here."""
        return str(self._listing.shared_in) if self._listing.shared_in else None

    @property
    def user(self) -> str | None:
        """The login name of whoever began it. A run of an older release has none, and no `host`."""
        return self._header.about.user

    @property
    def host(self) -> str | None:
        """The machine that it was begun on."""
        return self._header.about.host

    @property
    def message(self) -> str | None:
        """Why it was made, if its maker said."""
        return self._header.about.message

    @property
    def states(self) -> list[str]:
        """The states that it reads or writes."""
        return list(self._listing.states)

    @property
    def time(self) -> datetime:
        """When it was planned."""
        return datetime.fromtimestamp(self._header.time_ns // 1000 / 1e6, timezone.utc)

    @property
    def undoes(self) -> str | None:
        """The id of the run that it reverses, if it is an undo."""
        return self._header.undoes.run if self._header.undoes else None

    @property
    def forgotten(self) -> bool:
        """Whether its keys and values have been deleted."""
        if self._listed_in:
            return self._listing.is_forgotten
        with self._file() as run:
            return run.is_forgotten

    def plan_undo(self, *, jobs: int | None = None, operation: Operation | bool = False) -> Plan:
        """The plan that puts back what it wrote over. Later work is never overwritten: that is a conflict."""
        self._listed_in, home = None, self._where.home_for_writing()
        workers = WorkerChoice(self._catalog, self._settings.surroundings, jobs, operation)
        with self._file() as run:
            parts = workers.plan_undo(run, replay.undo_header(run, self._catalog, home))
        return Plan(parts, self._catalog, self._settings, workers, None if self._unkept else self)

    def plan_for(
        self,
        pipeline: Pipeline | FilePath,
        *,
        allow: Iterable[str] = (),
        again: bool = False,
        fail_fast: bool = False,
    ) -> Plan:
        """The same changes as a new plan for another pipeline, such as the one that a rehearsal's snapshot is of."""
        if isinstance(pipeline, (str, os.PathLike)):
            settings = replace(self._settings, spec=None)
            store = open_store(os.fspath(pipeline), settings.proxy, settings.client_config)
        else:
            settings, store = pipeline._settings, pipeline._store
        catalog = Catalog(store, self._choices, self._undeclared, settings.progress, given_spec=settings.spec)
        # A plan file is all that this needs, so its own cluster may be out of reach.
        path = self._where.path
        with contextlib.closing(open_run(path)) if path else self._file() as run:
            parts = replay.plan_for(
                run, catalog, settings.home_of(store), Allowances(allow), again, fail_fast
            )
        return Plan(parts, catalog, settings)

    def forget(self, *, force: bool = False, dry_run: bool = False) -> None:
        """Delete its keys and values, so that it can never be undone. An unfinished run needs `force`."""
        if not self._unkept:
            self._where.look()  # Another home may have moved a copy to the cluster.
        self._forget(force, dry_run, ())

    def _forget(self, force: bool, dry_run: bool, going_too: Collection[str]) -> None:
        if not dry_run:
            gate.check_not_read_only(self._settings.read_only)
        if not self._unkept:
            self._listed_in = None
            forget(self._header, self._where.home_for_forgetting(), force, dry_run, going_too)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._where.store(), self._choices, self._undeclared, self._settings.progress)

    @cached_property
    def _workers(self) -> WorkerChoice:
        return WorkerChoice(self._catalog, self._settings.surroundings)

    def _file(self) -> contextlib.AbstractContextManager[Parts]:
        return self._unkept._file() if self._unkept else contextlib.closing(self._where.open())

    @contextlib.contextmanager
    def _write(
        self, options: WriteOptions, jobs: int | None, operation: Operation | bool | None
    ) -> Iterator[Write]:
        self._listed_in = self._summary = None
        home = self._where.home_for_writing()
        with self._file() as run:
            yield Write(run, self._catalog, home, options, self._workers.for_writing(run, jobs, operation))

    def __repr__(self) -> str:
        return f"Run({self.id}, {self.command} on {self.location})"
