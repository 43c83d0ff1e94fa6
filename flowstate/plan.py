"""Plans and runs: a write before it is applied, and after."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowstate.allowances import Allowances
from flowstate.planning import replay
from flowstate.reading import review
from flowstate.reading.difference import Difference
from flowstate.reporting import Progress
from flowstate.settings import FilePath, Settings, StateOptions
from flowstate.states.catalog import Catalog
from flowstate.storage.database import check_absent
from flowstate.storage.opening import open_store, reopen_store
from flowstate.values.codecs import Codecs
from flowstate.writing import gate
from flowstate.writing.forget import forget
from flowstate.writing.history import History, Listing, check_is_no_sample
from flowstate.writing.options import WriteOptions
from flowstate.writing.run_file import PLANNED, RunFile
from flowstate.writing.summary import Summary
from flowstate.writing.write import Write, warn_if_planned_while_running

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from flowstate.pipeline import Pipeline


class _Changes:
    """What a plan and a run have in common: a file of changes that can be read, checked and applied."""

    _settings: Settings
    _choices: Codecs
    _undeclared: bool

    def _file(self) -> contextlib.AbstractContextManager[RunFile]:
        raise NotImplementedError

    def _write(self, options: WriteOptions) -> contextlib.AbstractContextManager[Write]:
        raise NotImplementedError

    def preview(self, *, sample: int = 6, width: int = 160) -> str:
        """For people: where it writes, the counts, the fields that change type, and a `sample` of diffs."""
        with self._file() as run:
            return review.preview(run, self._choices, sample, width)

    def changes(self) -> Iterator[Difference]:
        """Every change, in the order of planning, a page at a time."""
        with self._file() as run:
            yield from review.changes(run, self._choices)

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
    ) -> Summary:
        """Raise what `apply` would refuse with, and count what it would write and the conflicts. Writes nothing.

        `gate=False` leaves out the gate, as for a running pipeline, and `keys=False` the search for conflicts.
        """
        options = WriteOptions(
            force, Allowances(allow), skip_conflicts, max_changes, again, self._settings.read_only
        )
        with self._write(options) as write:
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
    ) -> Run:
        """Write the changes that are not written yet, and give the run.

        With `check_first`, every key is checked before the first write. An error that stops it part-way has
        `error.run` and `error.summary`.
        """
        options = WriteOptions(
            force, Allowances(allow), skip_conflicts, max_changes, again, self._settings.read_only
        )
        with self._write(options) as write:
            try:
                return self._run(write.given, write.apply(check_first))
            except BaseException as error:
                if (summary := getattr(error, "summary", None)) and summary.run:
                    vars(error)["run"] = self._run(write.given, summary)
                raise

    def _run(self, file: RunFile, summary: Summary) -> Run:
        run = Run(
            Listing(file.header, PLANNED, False, file.labels), self._settings, self._choices, self._undeclared
        )
        run._summary = summary
        run._unkept = None if summary.run else self
        return run


class Plan(_Changes):
    """A write that has been worked out and has written nothing. It leaves nothing behind unless it is applied.

    `summary` counts what it would write.
    """

    def __init__(
        self, file: RunFile, catalog: Catalog, settings: Settings, undone: Run | None = None
    ) -> None:
        self._settings, self._choices, self._undeclared = settings, catalog.choices, catalog.undeclared
        self._draft = file
        self._catalog = catalog
        self._undone = undone
        self._summary = file.remaining()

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

    def save(self, path: FilePath) -> None:
        """Write it to a new private file, for `find_run` or `flowstate apply`. The file holds your data."""
        check_absent(path := Path(path))
        check_is_no_sample(self._draft.header)
        warn_if_planned_while_running(self._draft)
        if self._undone:
            with self._undone._file() as undone:
                self._settings.home.keep(undone)
        self._draft.copy_to(path)
        self._summary = replace(self._summary, run=self.id, status=PLANNED)

    def _file(self) -> contextlib.AbstractContextManager[RunFile]:
        return contextlib.nullcontext(self._draft)

    @contextlib.contextmanager
    def _write(self, options: WriteOptions) -> Iterator[Write]:
        with self._undone._file() if self._undone else contextlib.nullcontext() as undone:
            yield Write(self._draft, self._catalog, self._settings.home, options, undone)

    def __repr__(self) -> str:
        return f"Plan({self._draft.header.command}: {self._summary.text(are_written=False)})"


class Run(_Changes):
    """A write that was applied, begun or saved, with the backup of all that it replaces.

    Applying a plan with no changes keeps no run, and gives one whose `id` and `status` are None.
    """

    def __init__(self, listing: Listing, settings: Settings, choices: Codecs, undeclared: bool) -> None:
        self._settings, self._choices, self._undeclared = settings, choices, undeclared
        self._listing = listing
        self._header = listing.header
        self._reference = listing.header.id  # Or the path of a file that is not in the home.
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
        history = self._listed_in or self._settings.home.history()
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
        return str(self._header.location)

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
        with self._file() as run:
            return run.is_forgotten

    def plan_undo(self) -> Plan:
        """The plan that puts back what it wrote over. Later work is never overwritten: that is a conflict."""
        self._listed_in = None
        with self._file() as run:
            draft = replay.plan_undo(run, self._catalog, self._settings.home)
        return Plan(draft, self._catalog, self._settings, None if self._unkept else self)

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
        with self._file() as run:
            draft = replay.plan_for(run, catalog, settings.home, Allowances(allow), again, fail_fast)
        return Plan(draft, catalog, settings)

    def forget(self, *, force: bool = False, dry_run: bool = False) -> None:
        """Delete its keys and values, so that it can never be undone. An unfinished run needs `force`."""
        if not dry_run:
            gate.check_not_read_only(self._settings.read_only)
        if not self._unkept:
            forget(self._header, self._settings.home, force, dry_run)

    @cached_property
    def _catalog(self) -> Catalog:
        """Its own pipeline, opened anew, since the one that made it may have been closed."""
        store = reopen_store(self._header.location, self._settings.client_config)
        return Catalog(store, self._choices, self._undeclared, self._settings.progress)

    def _file(self) -> contextlib.AbstractContextManager[RunFile]:
        if self._unkept:
            return self._unkept._file()
        return contextlib.closing(self._settings.home.open(self._reference))

    @contextlib.contextmanager
    def _write(self, options: WriteOptions) -> Iterator[Write]:
        self._listed_in = self._summary = None
        with self._file() as run:
            yield Write(run, self._catalog, self._settings.home, options)

    def __repr__(self) -> str:
        return f"Run({self.id}, {self.command} on {self.location})"


def find_run(
    id_or_path: FilePath,
    home: FilePath | None = None,
    *,
    client: Any = None,
    read_only: bool = False,
    config: FilePath | None = None,
    progress: Progress | None = None,
    **options: Unpack[StateOptions],
) -> Run:
    """The run with this id in the home, or the one in this file. The options are those of `open` and `state`."""
    settings, reference = Settings.of(None, client, read_only, config, home, progress), os.fspath(id_or_path)
    with contextlib.closing(settings.home.open(reference)) as file:
        run = Run(Listing.of(file), settings, settings.codecs(options), options.get("undeclared", False))
        if not settings.home.holds(file.id):
            run._reference = str(Path(reference).absolute())
    return run


def runs(home: FilePath | None = None) -> list[Run]:
    """The runs of a home, newest first. Forgotten ones are left out."""
    settings = Settings.of(home=home)
    history = settings.home.history()
    found = [
        Run(listing, settings, Codecs(), False)
        for listing in history.runs.values()
        if not listing.is_forgotten
    ]
    for run in found:
        run._listed_in = history
    return found
