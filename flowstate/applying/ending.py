"""Finishing a write: adding up the workers' results into a summary, or into an error that says what to type next."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace

from flowstate.applying.conflict_report import Found
from flowstate.applying.options import WriteOptions
from flowstate.applying.tasks import Written
from flowstate.errors import (
    ConflictError,
    FlowStateError,
    Interrupted,
    RefusedError,
    StoreError,
    UsageError,
    as_ours,
)
from flowstate.reporting import counted, spelled, warn
from flowstate.runs.change import SENT, WAITING
from flowstate.runs.history import Commands
from flowstate.runs.home import Home
from flowstate.runs.lease import Lease
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import APPLIED, PLANNED, Standing
from flowstate.summary import Summary
from flowstate.workers.task import Handle, Runner


class UnansweredError(StoreError):
    """The workers ended with some of a run unwritten, and left no reason: whoever started them may have removed it."""


@dataclass
class Ending:
    """The last step of an attempt to write a run, which turns the workers' results into a summary or an error.

    The attempt began under `lease`. The runner's workers may have taken that over.
    """

    run: RunRecord
    home: Home
    options: WriteOptions
    runner: Runner
    lease: Lease
    written: dict[int, Written] = field(default_factory=dict)
    # Once it has ended: how far the run is sure to have come, and whether all but some skipped keys are written.
    final: Standing | None = None
    has_skipped: bool = False

    def __post_init__(self) -> None:
        """Fetch the run's counts for its summary now: once the write has failed, the cluster may be out of reach."""
        self.run.remaining()

    @property
    def conflicts(self) -> Found:
        return sum((part.conflicts for _, part in sorted(self.written.items())), Found())

    @property
    def _are_all_answered(self) -> bool:
        return len(self.written) == len(self.run.parts)

    def wait_for(self, handle: Handle[Written]) -> Summary:
        """Wait for the workers that write a run, and return its summary. It raises unless the whole run is applied."""
        self.written = handle.results
        try:
            handle.wait()
        except BaseException as error:
            return self.after(error)
        return self.after(next((part.error for _, part in sorted(self.written.items()) if part.error), None))

    def after(self, error: BaseException | None) -> Summary:
        """Return a run's summary once its workers have ended or failed to start, or raise with how far it came.

        `error` is what stopped the workers, if anything did.
        """
        with self._lease_again() as lease:
            standing, is_final = self._standing(lease)
            if error is None and standing.status == APPLIED:
                self.runner.close()  # The home has the run, and no answer is of any more use.
                return self.run.confirmed(standing)
            self.final = standing if is_final else None
            self.has_skipped = (
                error is None and len(self.conflicts.keys_to_redo) > 0 and self._are_all_answered
            )
            error = error or self._why_unfinished(standing)
            if is_final and standing.total(WAITING) == self.run.size and self._is_called_off(error, lease):
                standing = self._back_to_planned(standing, lease)
        raise _reported(
            error, self.run.confirmed(standing, self.conflicts.rows), self._advice(standing, is_final)
        ) from error.__cause__

    def _lease_again(self) -> contextlib.AbstractContextManager[Lease]:
        """The lock on the run, taken back if a cluster operation had it: until then, its jobs may still write.

        If it cannot be taken, the lease that is given is not held.
        """
        if not self.lease.is_held:
            with contextlib.suppress(FlowStateError):
                return self.home.lease(self.run.header)
        return contextlib.nullcontext(self.lease)

    def _standing(self, lease: Lease) -> tuple[Standing, bool]:
        """How many of the run's changes are written, and whether that count is sure to be final."""
        if self.lease.is_held and self._are_all_answered:
            return Standing.overall([part.standing for part in self.written.values()]), True
        with contextlib.suppress(FlowStateError), contextlib.closing(self.home.open(self.run.id)) as now:
            now.check_has_data()
            return now.standing, lease.is_held
        known = [
            self.written[number].standing if number in self.written else journal.standing
            for number, journal in enumerate(self.run.journals)
        ]
        return Standing.overall(known), False

    def _why_unfinished(self, standing: Standing) -> FlowStateError:
        header, conflicts = self.run.header, self.conflicts
        if not conflicts:
            return UnansweredError("The workers ended before every part was written.")
        if conflicts.keys_to_redo:
            try:
                history = self.home.history()
                redos = [redo.id for redo in history.redos_of(header.id, header)]
                later = list(dict.fromkeys([*redos, *history.repeats_of(header)]))
                path = self.home.redo_file(header.id)
                return conflicts.error_after_skipping(self.run, standing.sent, path, self.options, later)
            except FlowStateError as failure:
                return failure.wrapped(before="The keys that were skipped could not be saved. ")
        return conflicts.error(header, standing)

    def _is_called_off(self, error: BaseException, lease: Lease) -> bool:
        """Whether a run that failed with `error`, and wrote nothing, should get the status "planned" back.

        It should after a refusal, or a conflict that is not to be skipped. After a fault, it should only if flowstate
        has stopped the pipeline for it, or if the lease has just been taken back, which shows that the run's record can
        be reached.
        """
        is_conflict = isinstance(error, ConflictError) and not self.options.skip_conflicts
        was_read_afresh = lease is not self.lease
        is_in_window = self.options.versions is not None and not self.has_skipped
        return is_conflict or is_in_window or isinstance(error, (RefusedError, UsageError)) or was_read_afresh

    def _back_to_planned(self, standing: Standing, lease: Lease) -> Standing:
        with contextlib.suppress(FlowStateError), contextlib.closing(self.home.open(self.run.id)) as now:
            now.check_has_data()
            for journal in now.journals if not now.standing.sent else ():
                if journal.status != PLANNED:
                    journal.set_status(PLANNED, lease)
            return replace(standing, status=now.status)
        return standing

    def _advice(self, standing: Standing, is_final: bool) -> str:
        lines = []
        if not is_final:
            lines.append("Only confirmed changes are counted. More may have been written, or may yet be.")
        elif standing.total(WAITING) == self.run.size:
            lines.append("Nothing was written.")
        elif in_doubt := standing.total(SENT):
            lines.append(f"{counted(in_doubt, 'change')} may or may not have been written.")
        run = Commands(self.run.id, self.home.pipeline).arguments
        arguments = " ".join([run, *self.options.flags(), *self.runner.flags])
        window = self.options.window_argument
        finish = spelled(f"error.run.apply({window})", f"flowstate apply {arguments}")
        reverse = spelled(f"error.run.plan_undo().apply({window})", f"flowstate undo {arguments}")
        lines += [f"To finish the run: {finish}", f"To reverse it:     {reverse}"]
        return "\n".join(lines)


def _reported(error: BaseException, summary: Summary, advice: str) -> BaseException:
    """The exception to raise for a write that `error` stopped, with the `summary` of how far it came and `advice`.

    If the exception cannot carry the advice, that is given as a warning.
    """
    if isinstance(error, (FlowStateError, OSError, MemoryError)):
        stopped = as_ours(error).wrapped(after=f"\n{advice}")
        stopped.summary = summary
        return stopped
    warn(f"Run {summary.run} was stopped part-way.\n{advice}")
    return Interrupted(summary) if isinstance(error, KeyboardInterrupt) else error
