"""The way of every write: pass the guards and the gate, look for conflicts, keep the backup, write the parts."""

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
    """One request to write a run to a pipeline. For an undo, `undone` is the run that it reverses.

    A run `is_aged` if the spec and the timers may have changed since it was planned, and so are checked again.
    """

    given: RunRecord
    catalog: Catalog
    home: Home
    options: WriteOptions
    runner: Runner
    undone: RunRecord | None = None

    def check(self, runs_gate: bool, reads_keys: bool) -> Summary:
        """What `apply` would write, and how many conflicts it would meet. It writes nothing."""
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
            elif len(run.parts) == 1:  # Timers alone are not worth starting workers.
                self._check_parts(run, ThisProcess(None), is_aged, keys=False)
            if found:
                warn(str(found.error(run.header, run.standing)))
            return replace(run.remaining(), conflicts=found.rows)

    def apply(self, check_first: bool) -> Summary:
        """Write the pending changes. An error that stops it has the `summary` of how far it came."""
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
        return summary or self.apply(check_first)  # Again, in the pipeline's own folder.

    def _apply(self, run: RunRecord, lease: Lease, about: About, check_first: bool) -> Summary | None:
        """None if it must begin again, in another home."""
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
        """Whether it is a fresh plan with no changes, for which no run is kept."""
        return self.given.is_draft and not self.given.size and not self.given.header.counts_if_empty

    def _is_pending(self, run: RunRecord, is_aged: bool) -> bool:
        """Whether anything is left to do. Only for a run that `is_aged` may the spec have changed since its plan."""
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
        """The open window of this run's chain. Another's is refused, unless that is allowed."""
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
        """What must hold of every part before any is written. Returns whether there are conflicts to skip."""
        if (
            keys and run.size and not run.standing.sent
        ):  # One that has begun was caught up, or warned of then.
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
            self._check_run_state()  # That may have taken long.
        return bool(found)

    def _has_moved_home(self) -> bool:
        """A pipeline may have been shared meanwhile. Then every guard must be passed again, in its folder."""
        before = self.home
        self.home = home_of(self.catalog.store, before) if isinstance(before, LocalHome) else before
        return self.home is not before

    def _keep(
        self, run: RunRecord, lease: Lease, about: About, keeps_idle_reads: bool, recipe: bytes | None = None
    ) -> None:
        """Put the backup in the home. A saved plan and a migration still check keys that they only read."""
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
        """From here on, a migration counts as having run. Returns what will end this attempt."""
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
        """The operation that is writing this very run. A runner that cannot wait for one is refused."""
        is_this_run = held.hold.run == self.given.id
        if is_this_run and (
            handle := self.runner.follow(WritePart, len(self.given.parts), held.hold, held.operation_id)
        ):
            return handle
        raise held

    def _after_following(self, summary: Summary) -> Summary:
        """A WindowedWrite has a window to close then."""
        return summary

    def _follow(self, handle: Handle[Written]) -> Summary | None:
        """Wait for an operation, which has its launcher's options. None if it stopped where ours may go on."""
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
