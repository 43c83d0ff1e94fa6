"""The steps of every write: check that it is safe, look for conflicts, store the backup, and have workers write it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace

from flowstate.applying import gate, guards, window_record
from flowstate.applying.conflict_report import Found
from flowstate.applying.ending import Ending, UnansweredError
from flowstate.applying.options import WriteOptions
from flowstate.applying.tasks import CheckPart, WritePart, Written, redone
from flowstate.errors import ConflictError, RefusedError
from flowstate.reporting import note, spelled, warn
from flowstate.runs.header import About
from flowstate.runs.hold import HeldError
from flowstate.runs.home import Home
from flowstate.runs.lease import Lease
from flowstate.runs.local_home import LocalHome
from flowstate.runs.record import RunRecord
from flowstate.runs.sharing import home_of, share_command
from flowstate.runs.standing import APPLIED, PLANNED, UNFINISHED
from flowstate.states.catalog import Catalog
from flowstate.summary import Summary
from flowstate.workers.task import Handle, Runner
from flowstate.workers.this_process import ThisProcess

# These commands have no selection that a new key could fall into, and are never planned again.
ONLY_ITS_KEYS = ("edit", "batch", "undo")


@dataclass
class Write:
    """One request to apply a run's planned changes to a pipeline, from the safety checks to the final summary.

    For an undo, `undone` is the run that it reverses. In the methods, a run `is_aged` if the spec and the timers may
    have changed since it was planned, and so are checked again.
    """

    given: RunRecord
    catalog: Catalog
    home: Home
    options: WriteOptions
    runner: Runner
    undone: RunRecord | None = None

    def check(self, runs_gate: bool, reads_keys: bool) -> Summary:
        """A dry run: report what `apply` would write, and how many conflicts it would meet.

        `runs_gate` also checks that the pipeline may be written now. Conflicts are looked for only with `reads_keys`.
        """
        if runs_gate:
            gate.check_takes_writes(self.catalog.store, self.options.read_only)
            try:
                self.home.check_no_operation(self.given.header)
            except HeldError as held:
                self._handle_on(held)
        with self.home.newest(self.given) as run:
            is_aged = reads_keys or not run.is_draft
            if not self._is_pending(run, is_aged):
                return already_applied(run) if reads_keys else Summary(run.id, APPLIED)
            if runs_gate:
                self._pass_gate(run)
            found = Found()
            if reads_keys:
                found = self._check_parts(run, self.runner, is_aged, keys=True)
            elif len(run.parts) == 1:  # A check of timers alone is not worth starting workers.
                self._check_parts(run, ThisProcess(None), is_aged, keys=False)
            if found:
                warn(str(found.error(run.header, run.standing)))
            return replace(run.remaining(), conflicts=found.rows)

    def apply(self, check_first: bool) -> Summary:
        """Write the run's pending changes to the pipeline. An error that stops it has the `summary` of how far it came.

        `check_first` looks for conflicts in all the rows before any is written.
        """
        gate.check_takes_writes(self.catalog.store, self.options.read_only)
        header = self.given.header
        if self._is_needless():
            return self.given.remaining()
        about = header.about.applied_here(self.options.message)
        try:
            lease = self.home.lease(header)
        except HeldError as held:
            if summary := self._follow(self._handle_on(held)):
                return self._after_following(summary)
            lease = self.home.lease(header, wait=True)  # That operation's launcher takes it for a moment too.
        with lease, self.home.newest(self.given) as run:
            summary = self._apply(run, lease, about, check_first)
        return summary or self.apply(check_first)  # No summary means to begin again, in the shared home.

    def _apply(self, run: RunRecord, lease: Lease, about: About, check_first: bool) -> Summary | None:
        """Check a run, store its backup and write it, while holding its `lease`.

        Returns None if the pipeline's runs have just moved to the cluster, so that the write must begin again there.
        """
        is_aged = check_first or not run.is_draft or bool(run.header.undoes)
        if not self._is_pending(run, is_aged):
            return already_applied(run)
        self._pass_gate(run)
        skips_some = self._check_first(run, is_aged, keys=check_first or run.header.was_running)
        if self._has_moved_home():
            return None
        self._keep(run, lease, about, keeps_idle_reads=skips_some)
        with contextlib.closing(self.home.open(run.id)) as kept:
            return self._write(self._begin(kept, lease), skips_some)

    # Before anything is written

    def _is_needless(self) -> bool:
        """Whether there is nothing to write or to record, because the plan is new and has no changes."""
        return self.given.is_draft and not self.given.size and not self.given.header.counts_if_empty

    def _is_pending(self, run: RunRecord, is_aged: bool) -> bool:
        """Whether a run is still to be written. It refuses one that is undone, is too large, or does not fit the spec.

        The spec is checked only if the run `is_aged`: only then may it have changed since the plan.
        """
        if not guards.is_pending(run, self.home):
            return False
        for state in run.states.values():
            if state.kind == "external":
                self.catalog.store.expect_table(state.table)
        if is_aged and not run.header.undoes:  # An undo must work after the spec is rolled back.
            guards.check_spec(run, self.catalog.afresh())
        guards.check_size(run, self.options)
        return True

    def _pass_gate(self, run: RunRecord) -> None:
        guards.check_may_write(run, self.catalog.store, self.home, self.options)
        if run.size:
            if self._own_window():
                warn(
                    f"This run's window stays open. Only {spelled('restart=True', '--restart')} starts the pipeline."
                )
            self._check_run_state()

    def _own_window(self) -> window_record.WindowRecord | None:
        """The record that flowstate has the pipeline stopped for this run, or one linked to it by undos, if it has.

        A stop for anything else is refused, unless that is allowed.
        """
        record = window_record.own_window(self.catalog.store, self.options, self.given.header.root)
        if record and record.run and not self.home.holds(record.run):
            # The same plan file, applied from another home. Only that one knows what it has written.
            self.options.allow.require("open-window", record.explained(self.catalog.store))
        return record

    def _check_run_state(self) -> None:
        gate.check_run_state(self.catalog.store, self.options)

    def _check_parts(self, run: RunRecord, runner: Runner, is_aged: bool, keys: bool) -> Found:
        timers = is_aged and any(state.is_timers for state in run.written_states)
        task = CheckPart(
            run.journals, self.catalog.rows, self.options, timers, keys, redone(run, self.home, keys)
        )
        return sum(runner.map(task, len(run.parts)), Found()) if timers or keys else Found()

    def _check_first(self, run: RunRecord, is_aged: bool, keys: bool) -> bool:
        """Check the whole run before any of it is written: its timers if it `is_aged`, and with `keys` its conflicts.

        It raises for conflicts, unless they are to be skipped. Returns whether there are any to skip.
        """
        # A run that has begun was caught up, or got this warning when it began.
        if keys and run.size and not run.standing.sent:
            warn_if_planned_while_running(run)
        found = self._check_parts(run, self.runner, is_aged, keys)
        if found and not self.options.skip_conflicts:
            error = found.error(run.header, run.standing).wrapped(after="\nNothing was written this time.")
            is_kept = self.home.holds(run.id)
            error.summary = (
                run.confirmed(run.standing, found.rows) if is_kept else Summary(conflicts=found.rows)
            )
            raise error
        if keys and run.size:
            self._check_run_state()  # The check may have taken long enough for the pipeline to start.
        return bool(found)

    def _has_moved_home(self) -> bool:
        """Whether the pipeline has just begun to keep its runs on the cluster. If so, this write switches to there.

        Then every check must be passed again, against the runs that are there.
        """
        before = self.home
        self.home = home_of(self.catalog.store, before) if isinstance(before, LocalHome) else before
        return self.home is not before

    def _keep(
        self, run: RunRecord, lease: Lease, about: About, keeps_idle_reads: bool, recipe: bytes | None = None
    ) -> None:
        """Store the run, with the old values that an undo needs, before anything is written.

        A saved plan and a migration also keep the keys that they only read, to check them for conflicts.
        """
        header = run.header
        if self.undone:
            self.home.keep(self.undone, lease)
        is_spared = run.is_draft and not header.migration and not keeps_idle_reads
        self.home.keep(run.without_idle_reads() if is_spared else run, lease, about, recipe)
        if header.migration and header.location.cluster and not self.home.pipeline and _is_in_ci():
            share = share_command(header.location)
            warn(
                f"Only this runner will know of this migration, so a rerun on another would repeat it. Run: {share}"
            )

    def _begin(self, run: RunRecord, lease: Lease) -> Ending:
        """Record that writing the run has begun, and return the object that will report how it ends.

        From here on, a migration counts as having run.
        """
        ending = Ending(run, self.home, self.options, self.runner, lease)
        if run.status == PLANNED:
            runs_once = run.header.migration or run.header.redoes
            with self.home.lease_migrations() if runs_once else Lease() as migrations:
                guards.check_not_repeated(run, self.home, self.options)
                run.journals[0].set_status(UNFINISHED, lease.together_with(migrations))
        return ending

    # Writing

    def _write(self, ending: Ending, skips_some: bool) -> Summary:
        run, lease = ending.run, ending.lease
        try:
            task = WritePart.begin(run, self.home, self.catalog.rows, self.options, skips_some, lease)
            handle = self.runner.start(task, len(run.parts), lease)
        except BaseException as error:
            return ending.after(error)
        return ending.wait_for(handle)

    def _handle_on(self, held: HeldError) -> Handle[Written]:
        """A handle by which to wait for the cluster operation that is already writing this run.

        It raises `held` if the operation is writing another run, or if our runner cannot wait for one.
        """
        is_this_run = held.hold.run == self.given.id
        if is_this_run and (
            handle := self.runner.follow(WritePart, len(self.given.parts), held.hold, held.operation_id)
        ):
            return handle
        raise held

    def _after_following(self, summary: Summary) -> Summary:
        """A hook for when a cluster operation that we waited for has written the run.

        A subclass that stops the pipeline ends that stop here.
        """
        return summary

    def _follow(self, handle: Handle[Written]) -> Summary | None:
        """Wait for a cluster operation that is already writing the run, and return the run's summary.

        The operation has the options of whoever started it. Returns None if it stopped where ours may go on.
        """
        options = self.options
        with contextlib.closing(self.home.open(self.given.id)) as run:
            ending = Ending(run, self.home, options, self.runner, Lease())
            try:
                return ending.wait_for(handle)
            except UnansweredError:
                pass
            except ConflictError:
                if ending.conflicts.keys_to_redo or not options.skip_conflicts:
                    raise
            except RefusedError:
                if not (options.force or options.allow.names):
                    raise
        note("That operation has stopped. Going on with the options that were given here.")
        return None


def already_applied(run: RunRecord) -> Summary:
    warn(f"Run {run.id} is already applied, so nothing is written.")
    return Summary(run.id, APPLIED)


def _is_in_ci() -> bool:
    return os.environ.get("CI", "").lower() in ("true", "1")


def warn_if_planned_while_running(run: RunRecord) -> None:
    misses_keys = run.header.command not in ONLY_ITS_KEYS and not all(part.is_caught_up for part in run.parts)
    if run.header.was_running and misses_keys:
        warn("This was planned while the pipeline was running, so it misses newer keys.")
