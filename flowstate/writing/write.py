"""The way of every write: pass the guards and the gate, look for conflicts, keep the backup, apply."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from functools import partial

from flowstate.errors import ConflictError, FlowStateError, RefusedError, StoreError, UsageError
from flowstate.reporting import counted, note, spelled, warn
from flowstate.states.catalog import Catalog
from flowstate.writing import gate, guards
from flowstate.writing.change import SENT, WAITING
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.header import About
from flowstate.writing.history import Commands, check_is_no_sample
from flowstate.writing.home import MIGRATIONS, Home
from flowstate.writing.local_home import LocalHome
from flowstate.writing.options import WriteOptions
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import APPLIED, PLANNED, UNFINISHED
from flowstate.writing.shared_home import home_of, share_command
from flowstate.writing.steps import CheckPart, Wait, Workers, WritePart
from flowstate.writing.summary import Summary


class _EndedEarlyError(StoreError):
    """Workers have left parts unwritten, and their reasons are gone: their launcher may have removed them."""


@dataclass
class Write:
    """One request to write a run to a pipeline. For an undo, `undone` is the run that it reverses."""

    given: Parts
    catalog: Catalog
    home: Home
    options: WriteOptions
    workers: Workers
    undone: Parts | None = None

    def check(self, runs_gate: bool, reads_keys: bool) -> Summary:
        """What `apply` would write, and how many conflicts it would meet. It writes nothing."""
        if runs_gate:
            gate.check_not_read_only(self.options.read_only)
        if runs_gate and not self.workers.hold_the_run:
            self.home.check_no_operation(self.given.header.root)
        with self.home.newest(self.given) as run, contextlib.closing(ConflictReport()) as conflicts:
            checks_spec = reads_keys or not run.is_draft
            if not self._is_pending(run, checks_spec):
                return self._already_applied(run) if reads_keys else Summary(run.id, APPLIED)
            if runs_gate:
                self._pass_gate(run)
            if reads_keys or not self.workers.hold_the_run:  # Timers alone are not worth an operation.
                self._check_parts(run, checks_spec, reads_keys, conflicts)
            if conflicts:
                warn(str(conflicts.error(run)))
            return replace(run.remaining(), conflicts=len(conflicts))

    def apply(self, check_first: bool) -> Summary:
        """Write the pending changes. An error that stops it has the `summary` of how far it came."""
        gate.check_not_read_only(self.options.read_only)
        if self.given.is_draft and not self.given.size and not self.given.header.undoes:
            return self.given.remaining()
        about = self.given.header.about.applied_here(self.options.message)
        with contextlib.closing(ConflictReport()) as conflicts, contextlib.ExitStack() as lock:
            wait = self.workers.attach(self.given, self.home)
            if wait and (summary := self._follow(wait)):
                return summary
            # The launcher of an operation that we followed takes the lock for a moment too.
            lock.enter_context(self.home.lock(self.given.header.root, wait=wait is not None))
            with self.home.newest(self.given) as run:
                checks_spec = check_first or not run.is_draft or bool(run.header.undoes)
                if not self._is_pending(run, checks_spec):
                    return self._already_applied(run)
                self._pass_gate(run)
                is_stale = self._check_first(run, checks_spec, check_first or run.header.was_running)
                if (home := self._home_now()) is self.home:
                    self._keep(run, about, is_stale)
                    with contextlib.closing(self.home.open(run.id)) as kept:
                        self._begin(kept)
                        step = WritePart(self.options, is_stale)
                        return self._write(kept, partial(self._start_and_wait, kept, step, lock), conflicts)
        self.home = home
        return self.apply(check_first)

    def _follow(self, wait: Wait) -> Summary | None:
        """Wait for an operation, which has its launcher's options. None if it stopped where ours may go on."""
        with contextlib.closing(ConflictReport()) as conflicts:
            try:
                return self._write(self.home.open(self.given.id), wait, conflicts)
            except (ConflictError, _EndedEarlyError):
                if conflicts.found.are_skipped or not self.options.skip_conflicts:
                    raise
            except RefusedError:
                if not (self.options.force or self.options.allow.names):
                    raise
        note("That operation has stopped. Going on with the options that were given here.")
        return None

    def _home_now(self) -> Home:
        """A pipeline may have been shared meanwhile. Then every guard must be passed again, in its folder."""
        return home_of(self.catalog.store, self.home) if isinstance(self.home, LocalHome) else self.home

    def _is_pending(self, run: Parts, checks_spec: bool) -> bool:
        """Whether anything is left to do. It raises if the run is stale, undone or too large."""
        header, most = run.header, self.options.max_changes
        if header.undoes or not run.is_draft:
            history = self.home.history()
            history.check_is_free(run.id, for_undo=False)
            if run.status == APPLIED:
                return False
            run.check_has_data()
            if run.status == PLANNED and header.undoes:
                history.check_is_free(header.undoes.run, for_undo=True)
                guards.check_chain(header, self.home, history)
        for state in run.states.values():
            if state.kind == "external":
                self.catalog.store.expect_table(state.table)
        if checks_spec and not header.undoes:  # An undo must work after the spec is rolled back.
            guards.check_spec(run, self.catalog.afresh())
        if most is not None and run.size > most:
            raise RefusedError(
                f"This run has {counted(run.size, 'change')}, and {spelled('max_changes', '--max-changes')} is "
                f"{most}. Nothing was written."
            )
        return True

    def _already_applied(self, run: Parts) -> Summary:
        warn(f"Run {run.id} is already applied, so nothing is written.")
        return Summary(run.id, APPLIED)

    def _pass_gate(self, run: Parts) -> None:
        check_is_no_sample(run.header)
        if not run.size:
            return
        if not run.counts().sent:
            self._check_not_repeated(run)
        gate.check_states(self.catalog.store, run.written_states, self.options)
        if self.options.skip_conflicts and run.shares_rows:
            self.options.allow.require(
                "split-groups",
                "The calls of this migration share rows, so skipping one can leave the others' writes wrong.",
            )
        gate.check_run_state(self.catalog.store, self.options)

    def _check_not_repeated(self, run: Parts) -> None:
        if run.header.migration and not self.options.again:
            self.home.history().check_not_repeated(run.header)

    def _check_parts(self, run: Parts, timers: bool, keys: bool, conflicts: ConflictReport) -> None:
        timers = timers and any(state.is_timers for state in run.written_states)
        if timers or keys:
            self.workers.check(run, CheckPart(timers, keys, self.options), conflicts)

    def _check_first(self, run: Parts, timers: bool, keys: bool) -> bool:
        """What must hold of every part before any is written. Returns whether there are conflicts to skip."""
        if keys and run.size:
            warn_if_planned_while_running(run)
        conflicts = ConflictReport()
        self._check_parts(run, timers, keys, conflicts)
        if conflicts and not self.options.skip_conflicts:
            error = ConflictError(f"{conflicts.error(run)}\nNothing was written this time.")
            count = len(conflicts)
            error.summary = run.confirmed(count) if self.home.holds(run.id) else Summary(conflicts=count)
            raise error
        if keys and run.size:
            gate.check_run_state(self.catalog.store, self.options)  # That may have taken long.
        return bool(conflicts)

    def _keep(self, run: Parts, about: About, is_stale: bool) -> None:
        """Put the backup in the home. Only a saved plan and a migration go on guarding the keys that they left."""
        if self.undone:
            self.home.keep(self.undone)
        if run.is_draft and not run.header.migration and not is_stale:
            for part in run.files:
                part.drop_idle_reads()
        self.home.keep(run, about)
        if run.header.migration and run.header.location.cluster and not self.home.pipeline and _is_in_ci():
            share = share_command(run.header.location)
            warn(
                f"Only this runner will know of this migration, so a rerun on another would repeat it. Run: {share}"
            )

    def _begin(self, run: Parts) -> None:
        """From here on, a migration counts as having run."""
        if run.status == PLANNED:
            with self.home.lock(MIGRATIONS, wait=True) if run.header.migration else contextlib.nullcontext():
                self._check_not_repeated(run)
                run.files[0].set_status(UNFINISHED)

    def _start_and_wait(
        self, run: Parts, step: WritePart, lock: contextlib.ExitStack, conflicts: ConflictReport
    ) -> None:
        try:
            wait = self.workers.start_writing(run, self.home, step)
        finally:
            if self.workers.hold_the_run:
                lock.close()
        wait(conflicts)

    def _write(self, run: Parts, wait: Wait, conflicts: ConflictReport) -> Summary:
        try:
            wait(conflicts)
            run = self._as_left(run)
            if conflicts.found.are_skipped:
                later = self.home.history().repeats_of(run.header) if run.header.migration else []
                raise conflicts.error_after_skipping(run, self.home.redo_file(run.id), self.options, later)
            if conflicts:
                raise conflicts.error(run)
            if run.status != APPLIED:
                raise _EndedEarlyError("The workers ended before every part was written.")
            return run.confirmed()
        except BaseException as error:
            advice = self._stop(run, len(conflicts), error)
            if isinstance(error, FlowStateError):
                raise error.reworded(f"{error}\n{advice}") from None
            warn(f"Run {run.id} was stopped part-way.\n{advice}")
            raise

    def _as_left(self, run: Parts) -> Parts:
        return self.home.open(run.id) if self.workers.are_elsewhere else run

    def _stop(self, run: Parts, conflicts: int, error: BaseException) -> str:
        """Record where a run stopped, as far as that can be known, and say how to go on."""
        lines = []
        # Until an operation's jobs are shut out, any of them may still write.
        lock = self.home.lock(run.header.root) if self.workers.hold_the_run else contextlib.nullcontext()
        try:
            with lock:
                run = self._as_left(run)
                counts = run.counts()
                is_refused = isinstance(error, (RefusedError, UsageError)) or (
                    isinstance(error, ConflictError) and not self.options.skip_conflicts
                )
                if counts.total(WAITING) == run.size:
                    lines.append("Nothing was written.")
                    if is_refused or self.workers.hold_the_run:
                        run.set_status(PLANNED)
                elif in_doubt := counts.total(SENT):
                    lines.append(f"{counted(in_doubt, 'change')} may or may not have been written.")
        except FlowStateError as failure:
            lines = lines or [
                "Only confirmed changes are counted. More may have been written, or may yet be."
            ]
            if isinstance(failure, RefusedError):  # Another holds the run, and its marks can still be read.
                with contextlib.suppress(FlowStateError):
                    run = self._as_left(run)
        summary = Summary(run.id, UNFINISHED)
        with contextlib.suppress(FlowStateError):
            summary = run.confirmed(conflicts)
        vars(error)["summary"] = summary  # On a KeyboardInterrupt too.
        arguments = " ".join(
            [Commands(run.id, self.home.pipeline).arguments, *self.options.flags(), *self.workers.flags]
        )
        lines.append(f"To finish the run: {spelled('error.run.apply()', f'flowstate apply {arguments}')}")
        lines.append(
            f"To reverse it:     {spelled('error.run.plan_undo().apply()', f'flowstate undo {arguments}')}"
        )
        return "\n".join(lines)


def _is_in_ci() -> bool:
    return os.environ.get("CI", "").lower() in ("true", "1")


def warn_if_planned_while_running(run: Parts) -> None:
    if run.header.was_running and not run.header.undoes:
        warn("This was planned while the pipeline was running, so it misses newer keys.")
