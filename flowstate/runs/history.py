"""The list of past runs, and what follows from it: which are undone, and which migrations have already run.

No file says "undone". A run is undone while an undo of it stands applied, so no crash can leave two files disagreeing.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from flowstate.errors import RefusedError
from flowstate.flow import yson
from flowstate.reporting import first_few, spelled, warn
from flowstate.runs.header import Header
from flowstate.runs.record import RunRecord, labels_of
from flowstate.runs.standing import APPLIED, PLANNED, UNDONE, UNFINISHED
from flowstate.states import kinds
from flowstate.storage.store import Location
from flowstate.summary import Status
from flowstate.values import times

_NAMED = 3


@dataclass(frozen=True)
class Listing:
    """One run's entry in the list of past runs: its metadata, its status, and the names of its states.

    `own_status` ignores the run's undos, so it is never "undone". `labels` may be a function, since parsing a run's
    states is slow and the checks before a write never ask for them.
    """

    header: Header
    own_status: Status
    is_forgotten: bool
    labels: tuple[str, ...] | Callable[[], tuple[str, ...]]
    shared_in: Location | None = None

    @classmethod
    def of(cls, run: RunRecord) -> Listing:
        descriptions = [description for part in run.parts for description in part.descriptions]
        return cls(run.header, run.status, run.is_forgotten, partial(_labels, descriptions))

    @property
    def states(self) -> tuple[str, ...]:
        return self.labels() if callable(self.labels) else self.labels


def _labels(descriptions: Sequence[bytes]) -> tuple[str, ...]:
    return labels_of(kinds.parse(yson.loads(description)) for description in descriptions)


class Commands(NamedTuple):
    """The commands that a message suggests for a run: to apply, undo, show or forget it, in the shell or in Python.

    `pipeline` is the pipeline's address, if the run is kept on the cluster.
    """

    run_id: str
    pipeline: str | None

    @property
    def arguments(self) -> str:
        """The command-line arguments that identify the run: its id, and `--pipeline` if it is kept on the cluster."""
        return shlex.join([self.run_id, *(["--pipeline", self.pipeline] if self.pipeline else [])])

    def _spelled(self, method: str, command: str, flags: str = "") -> str:
        keyword = f", pipeline={self.pipeline!r}" if self.pipeline else ""
        return spelled(
            f'flowstate.find_run("{self.run_id}"{keyword}).{method}',
            f"flowstate {command} {self.arguments}{flags}",
        )

    @property
    def apply(self) -> str:
        return self._spelled("apply()", "apply")

    @property
    def undo(self) -> str:
        return self._spelled("plan_undo().apply()", "undo")

    @property
    def show(self) -> str:
        return self._spelled("changes()", "history")

    @property
    def forget(self) -> str:
        return self._spelled("forget()", "history", " --forget")


def sample_refusal() -> RefusedError:
    dry_run = spelled("Look at its plan", "Add --dry-run")
    return RefusedError(
        "A migration runs once, and nothing could select the keys that a sample leaves. So one of a sample never "
        f"goes to a real pipeline.\n{dry_run}, rehearse it on a snapshot, or run it on every key."
    )


def check_is_no_sample(header: Header) -> None:
    if header.migration and header.migration.is_sample and header.location.is_live:
        raise sample_refusal()


class History:
    """The list of recorded runs at one moment, newest first, which knows what is undone and what has already run.

    `unreadable` are the ids of the runs that could not be read. `pipeline` is the pipeline's address, if the runs are
    kept on the cluster.
    """

    def __init__(
        self, runs: Iterable[Listing], unreadable: Sequence[str] = (), pipeline: str | None = None
    ) -> None:
        self._pipeline = pipeline
        self.runs = {run.header.id: run for run in sorted(runs, key=lambda run: -run.header.time_ns)}
        self.unreadable = unreadable
        self._undos: dict[str, list[str]] = {}
        for run in self.runs.values():
            if run.header.undoes:
                self._undos.setdefault(run.header.undoes.run, []).append(run.header.id)

    def commands(self, run_id: str) -> Commands:
        return Commands(run_id, self._pipeline)

    def status(self, run_id: str) -> Status:
        return UNDONE if self.undone_by(run_id) else self.runs[run_id].own_status

    def undone_by(self, run_id: str) -> str | None:
        """The id of the undo that has reversed a run, and is not itself undone. None if there is none."""
        return next((undo for undo in self._undos.get(run_id, ()) if self.status(undo) == APPLIED), None)

    def may_be_in_place(self, run_id: str) -> bool:
        """Whether any of a run's changes may be in the pipeline now: it has begun, and is not fully undone."""
        undos = self._undos.get(run_id, ())
        return self.runs[run_id].own_status != PLANNED and not any(map(self._stands_whole, undos))

    def _stands_whole(self, run_id: str) -> bool:
        """Whether all of a run's changes are in effect: it is applied, and no undo may have reversed any of them."""
        undos = self._undos.get(run_id, ())
        return self.runs[run_id].own_status == APPLIED and not any(map(self.may_be_in_place, undos))

    def unfinished(self) -> list[Header]:
        """The runs that have stopped part-way, or are being written, and can still be finished."""
        return [
            run.header
            for run_id, run in self.runs.items()
            if not run.is_forgotten and self.status(run_id) == UNFINISHED
        ]

    def warn_of_unfinished(self, pipeline: Location, but_root: str = "") -> None:
        """Warn of a pipeline's half-written runs, since its rows may be partly old and partly new.

        The run `but_root` and its undos are left out.
        """
        place = pipeline.path, pipeline.snapshot_id
        found = [run for run in self.unfinished() if _pipeline(run) == place and run.root != but_root]
        for header in found[:_NAMED]:
            elsewhere = "" if header.location == pipeline else f" on {header.location}"
            warn(
                f"Run {header.id} ({header.command}{elsewhere}) is unfinished, so only some of it may be written. "
                f"See: {self.commands(header.id).show}"
            )
        if others := [header.id for header in found[_NAMED:]]:
            warn(f"These runs are unfinished too: {first_few(others, 20)}.")

    def _undos_above(self, run_id: str) -> Iterator[str]:
        """The ids of a run's undos, of the undos of those, and so on."""
        for undo in self._undos.get(run_id, ()):
            yield from self._undos_above(undo)
            yield undo

    def has_rival(self, undo_id: str, run_id: str) -> bool:
        """Whether an undo other than `undo_id` has reversed the run `run_id`, wholly or in part."""
        others = (other for other in self._undos.get(run_id, ()) if other != undo_id)
        return any(
            self.status(other) in (APPLIED, UNFINISHED) and not self._is_abandoned(other) for other in others
        )

    def _is_abandoned(self, run_id: str) -> bool:
        """Whether a run stopped part-way and can never be finished, since its data has been deleted."""
        return self.runs[run_id].is_forgotten and self.status(run_id) == UNFINISHED

    def check_is_free(self, run_id: str, for_undo: bool) -> None:
        """Refuse to apply or undo a run that is already undone, or that has a half-written undo."""
        for undo in self._undos_above(run_id):
            if self.status(undo) != UNFINISHED:
                continue
            if not self._is_abandoned(undo):
                raise RefusedError(
                    f"Run {run_id} lies under the undo {undo}, which is unfinished.\n"
                    f"Finish that: {self.commands(undo).apply}\nOr take it back: {self.commands(undo).undo}"
                )
            if not for_undo:
                raise RefusedError(
                    f"Run {run_id} was partly undone. Undo the rest: {self.commands(run_id).undo}"
                )
        if undo_id := self.undone_by(run_id):
            raise RefusedError(
                f"Run {run_id} has been undone. To bring it back: {self.commands(undo_id).undo}"
            )

    def admit(self, header: Header, again: bool, fail_fast: bool) -> Header:
        """Check that a new plan repeats no migration, and return the metadata to record for it.

        A repeat is refused with `fail_fast`, as is a sample on a real pipeline. Without it, a repeat is only warned of.
        With `again` it is allowed, and the metadata names the runs that it may repeat.
        """
        if fail_fast:
            check_is_no_sample(header)
        if header.migration and again:
            return replace(
                header, migration=replace(header.migration, repeats=tuple(self._repeated_by(header)))
            )
        try:
            self.check_not_repeated(header)
        except RefusedError as error:
            if fail_fast:
                raise
            warn(str(error))
        return header

    def check_not_repeated(self, header: Header) -> None:
        """Refuse a migration that has run before, or may have."""
        again = f"add {spelled('again=True', '--again')}"
        for run_id in self._repeated_by(header):
            if run_id in self.unreadable:
                raise RefusedError(
                    f"Run {run_id} cannot be read, and may be this very migration. Make it readable or, "
                    f"if you know that it is not, {again}."
                )
            status: str = self.status(run_id)
            finish = f"To finish that run: {self.commands(run_id).apply}\n" if status == UNFINISHED else ""
            status = "undone, and then partly brought back" if status == UNDONE else status
            earlier = self.runs[run_id].header
            assert earlier.migration is not None
            by = f", by {earlier.about.user} on {earlier.about.host}" if earlier.about.user else ""
            raise RefusedError(
                f"{earlier.command} with {earlier.migration.script} has already run on "
                f"{earlier.migration.state}, as run {run_id} "
                f"({status}{by}, at {times.describe(earlier.began_at)}).\n"
                f"{finish}To run it a second time, {again}."
            )

    def repeats_of(self, header: Header) -> list[str]:
        """The ids of the later runs of the same migration as `header`, whose changes may still be in effect."""
        same = (self.runs[run_id].header for run_id in self._repeated_by(header) if run_id in self.runs)
        return [other.id for other in same if other.time_ns > header.time_ns]

    def redos_of(self, run_id: str, beside: Header) -> list[Header]:
        """The runs that retried the keys which the run `run_id` skipped, and whose changes may still be in effect.

        Only those on the same pipeline as `beside` count.
        """
        return [
            header
            for header in (run.header for run in self.runs.values())
            if header.redoes
            and header.redoes.run == run_id
            and _pipeline(header) == _pipeline(beside)
            and self.may_be_in_place(header.id)
        ]

    def _is_same_path(self, first: Header, second: Header) -> bool:
        """Whether two runs kept on the cluster ran a migration script from the same relative path.

        Colleagues have their checkouts in different places, so their absolute paths differ.
        """
        return (
            self._pipeline is not None
            and first.about.script is not None
            and first.about.script == second.about.script
        )

    def _repeated_by(self, header: Header) -> list[str]:
        """The ids of the runs that the migration in `header` would repeat, and of unreadable runs, which it might."""
        if (migration := header.migration) is None:
            return []
        earlier = [
            run_id
            for run_id, run in self.runs.items()
            if run.header.migration is not None
            and migration.overlaps(run.header.migration, self._is_same_path(run.header, header))
            and _pipeline(run.header) == _pipeline(header)
            and self.may_be_in_place(run_id)
        ]
        return [
            run_id for run_id in (*earlier, *self.unreadable) if run_id not in (header.id, *migration.repeats)
        ]


def _pipeline(header: Header) -> tuple[str, str]:
    """A key that is equal for two runs on the same pipeline. One cluster has many names, so the cluster is left out."""
    return header.location.path, header.location.snapshot_id
