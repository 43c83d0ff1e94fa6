"""The tasks that workers run on each key range of a run: checking it for conflicts, and writing it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from flowstate.applying import gate
from flowstate.applying.comparison import Comparison, batches
from flowstate.applying.conflict_report import Found
from flowstate.applying.conflicts import Conflicts
from flowstate.applying.equal_triggers import check_no_equal_triggers
from flowstate.applying.loop import Applier
from flowstate.applying.options import WriteOptions
from flowstate.applying.pace import Pace
from flowstate.planning.latecomers import is_a_move, latecomers
from flowstate.planning.timer_checks import check_timers
from flowstate.runs import redos
from flowstate.runs.change import DONE, KEPT, PENDING, Verdict
from flowstate.runs.home import Home
from flowstate.runs.journal import Journal
from flowstate.runs.lease import Lease
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import APPLIED, PLANNED, UNFINISHED, Standing
from flowstate.states.catalog import Catalog
from flowstate.states.rows import StateRows
from flowstate.workers.task import Job, Task


@dataclass(frozen=True)
class CheckPart(Task[Found]):
    """The worker task that checks one key range of a run against the pipeline, and returns its conflicts.

    It writes nothing. With `timers`, it refuses timers that would stop a Flow job or fire twice. With `keys`, it looks
    for conflicts. For a move, `redone` are the changes of other runs that have dealt with rows which came after its
    plan.
    """

    activity = "Checking"

    journals: Sequence[Journal]
    rows: StateRows
    options: WriteOptions
    timers: bool
    keys: bool
    redone: Sequence[Part] = ()

    def run(self, job: Job) -> Found:
        journal, live = self.journals[job.number], Catalog(self.rows.store)
        part = journal.part
        if self.timers:
            check_timers(journal, live, knows_streams=not part.specs or bool(part.header.undoes))
        # While a move is unfinished, rows can come to the range of a part that is applied.
        if not self.keys or (journal.status == APPLIED and not is_a_move(part)):
            self._check_triggers(journal, live, None)
            return Found()
        with contextlib.closing(Comparison(journal, self.rows, self.options)) as comparison:
            landed: set[int] = set()
            seen = 0
            for batch in batches(journal):
                landed.update(change.group for change, _ in comparison.judge(batch, None)[Verdict.LANDED])
                seen += len(batch)
                job.report(self.activity, seen, seen / part.size)
            comparison.check_reads(
                (read for read in journal.pending_reads() if read.group not in landed), None
            )
            _check_left_alone(journal, comparison, live, self.redone)
            self._check_triggers(journal, live, comparison.conflicts if self.options.skip_conflicts else None)
            return comparison.conflicts.found()

    def _check_triggers(self, journal: Journal, live: Catalog, skipped: Conflicts | None) -> None:
        if self.timers:
            check_no_equal_triggers(
                journal, live, lambda group: skipped is not None and skipped.blocks(group)
            )


@dataclass(frozen=True)
class Written:
    """A worker's result of writing one key range of a run: its progress, its `conflicts`, and any `error` it met."""

    standing: Standing
    conflicts: Found = field(default_factory=Found)
    error: BaseException | None = None


@dataclass(frozen=True)
class WritePart(Task[Written]):
    """The worker task that writes one key range of a run, and records it as applied if nothing was in conflict.

    `skips_some` means that the check found conflicts to skip. Then the keys that the plan left alone are checked too,
    so that they are reported with the rest. A failure while writing is returned in the result, not raised.
    """

    activity = "Writing"

    journals: Sequence[Journal]
    rows: StateRows
    options: WriteOptions
    skips_some: bool
    # How many of the parts have changes left to write. Only their writers need a share of the master's writes.
    busy_parts: int
    redone: Sequence[Part] = ()

    @classmethod
    def begin(
        cls,
        run: RunRecord,
        home: Home,
        rows: StateRows,
        options: WriteOptions,
        skips_some: bool,
        lease: Lease,
    ) -> WritePart:
        """Create the worker task that writes a run.

        For a move with conflicts to skip, it sets the applied key ranges back to unfinished: new rows may be there.
        """
        for journal in run.journals if skips_some else ():
            if journal.status == APPLIED and is_a_move(journal.part):
                journal.set_status(UNFINISHED, lease)
        busy = sum(journal.standing.total(*PENDING) > 0 for journal in run.journals)
        return cls(run.journals, rows, options, skips_some, busy, redone(run, home, skips_some))

    def run(self, job: Job) -> Written:
        journal, lease = self.journals[job.number], job.claim
        assert isinstance(lease, Lease)
        if journal.status == APPLIED or job.should_stop():
            return Written(journal.standing)
        with contextlib.closing(Comparison(journal, self.rows, self.options)) as comparison:
            conflicts = comparison.conflicts
            try:
                is_at_end = self._write_batches(journal, lease, comparison, job)
                if is_at_end and conflicts:
                    return Written(
                        journal.standing, replace(conflicts.found(), keys_to_redo=[conflicts.keys_to_redo()])
                    )
                if is_at_end:
                    journal.set_status(APPLIED, lease)
            except (Exception, KeyboardInterrupt) as error:
                return Written(journal.standing, conflicts.found(), error)
            return Written(journal.standing, conflicts.found())

    def _write_batches(self, journal: Journal, lease: Lease, comparison: Comparison, job: Job) -> bool:
        """Write a journal's pending changes a transaction at a time, checking after each that the pipeline is stopped.

        Returns whether it came to the end, with or without skipping some.
        """
        store, size = self.rows.store, journal.part.size
        if size and job.has_waited:
            gate.check_run_state(store, self.options)
        if journal.status == PLANNED:
            journal.set_status(UNFINISHED, lease)
        if self.skips_some:
            _check_left_alone(journal, comparison, Catalog(store), self.redone)
        applier = Applier(journal, lease, comparison, self.rows, self.options)
        pace, done = Pace.of(journal, min(job.at_once, self.busy_parts)), journal.standing.total(DONE, KEPT)
        for batch in batches(journal, pace.scale):
            # Any wait comes before the check of the run state, so that the next batch follows that at once.
            with pace.turn():
                applier.write(batch)
            if applier.must_stop:
                return False
            gate.check_run_state(store, self.options, midway=True)
            done += len(batch)
            job.report(self.activity, done, done / size)
            if done < size and job.should_stop():
                return False
        return True

    def stops_the_rest(self, result: Written) -> bool:
        return result.error is not None or bool(result.conflicts and not self.options.skip_conflicts)


def redone(run: RunRecord, home: Home, checks_keys: bool) -> list[Part]:
    """For a run that moves state, the changes of later runs that retried its skipped keys. Empty for any other run.

    Rows that those runs dealt with are no conflict for the move. They are needed only if it `checks_keys`.
    """
    is_needed = checks_keys and not run.is_draft and is_a_move(run.parts[0])
    return redos.parts_redoing(run.header, home) if is_needed else []


def _check_left_alone(
    journal: Journal, comparison: Comparison, live: Catalog, redone: Sequence[Part]
) -> None:
    """Find conflicts in rows that the plan does not write: keys that it passed over, and new rows that a move misses.

    No transaction checks those.
    """
    comparison.check_reads(journal.part.idle_reads(), None)
    for group, state, key in latecomers(journal, live, redone):
        comparison.conflicts.add_latecomer(group, state, key)
