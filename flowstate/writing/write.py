"""The way of every write: pass the guards and the gate, look for conflicts, keep the backup, apply."""

from __future__ import annotations

import contextlib
import os
import shlex
from dataclasses import dataclass, replace

from flowstate.errors import ConflictError, FlowStateError, RefusedError
from flowstate.reporting import counted, spelled, warn
from flowstate.states.catalog import Catalog
from flowstate.writing import gate, guards
from flowstate.writing.apply import Applier
from flowstate.writing.change import SENT, WAITING
from flowstate.writing.conflicts import Conflicts
from flowstate.writing.header import About
from flowstate.writing.history import Commands, check_is_no_sample
from flowstate.writing.home import MIGRATIONS, Home
from flowstate.writing.local_home import LocalHome
from flowstate.writing.options import WriteOptions
from flowstate.writing.run_file import APPLIED, PLANNED, UNFINISHED, RunFile
from flowstate.writing.shared_home import home_of
from flowstate.writing.summary import Summary
from flowstate.writing.timers import check_timers


@dataclass
class Write:
    """One request to write a run to a pipeline. For an undo, `undone` is the run that it reverses."""

    given: RunFile
    catalog: Catalog
    home: Home
    options: WriteOptions
    undone: RunFile | None = None

    def __post_init__(self) -> None:
        for state in self.given.states.values():
            if state.kind == "external":
                self.catalog.store.expect_table(state.table)

    def check(self, runs_gate: bool, reads_keys: bool) -> Summary:
        """What `apply` would write, and how many conflicts it would meet. It writes nothing."""
        if runs_gate:
            gate.check_not_read_only(self.options.read_only)
        with self.home.newest(self.given) as run:
            if not self._is_pending(run, checks_spec=reads_keys or not run.is_draft):
                return self._already_applied(run) if reads_keys else Summary(run.id, APPLIED)
            if runs_gate:
                self._pass_gate(run)
            with contextlib.closing(Conflicts(run)) as conflicts:
                if reads_keys:
                    Applier(run, self.catalog, self.options, conflicts).find_conflicts()
                if conflicts:
                    warn(str(conflicts.error(run)))
                return replace(run.remaining(), conflicts=conflicts.count())

    def apply(self, check_first: bool) -> Summary:
        """Write the pending changes. An error that stops it has the `summary` of how far it came."""
        gate.check_not_read_only(self.options.read_only)
        if self.given.is_draft and not self.given.size and not self.given.header.undoes:
            return self.given.remaining()
        about = self.given.header.about.applied_here(self.options.message)
        with self.home.lock(self.given.header.root), self.home.newest(self.given) as run:
            if not self._is_pending(run, checks_spec=check_first or not run.is_draft):
                return self._already_applied(run)
            self._pass_gate(run)
            with contextlib.closing(Conflicts(run)) as conflicts:
                if run.size and (check_first or run.header.was_running):
                    self._check_every_key(run, conflicts)
                if (home := self._home_now()) is self.home:
                    self._keep(run, about)
                    with contextlib.closing(self.home.open(run.id)) as kept:
                        return self._write(kept, conflicts)
        self.home = home
        return self.apply(check_first)

    def _home_now(self) -> Home:
        """A pipeline may have been shared meanwhile. Then every guard must be passed again, in its folder."""
        return home_of(self.catalog.store, self.home) if isinstance(self.home, LocalHome) else self.home

    def _is_pending(self, run: RunFile, checks_spec: bool) -> bool:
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
        if checks_spec:
            catalog = self.catalog.afresh()
            if not header.undoes:  # An undo must work after the spec is rolled back.
                guards.check_spec(run, catalog)
            check_timers(run, catalog, knows_streams=not run.specs or bool(header.undoes))
        if most is not None and run.size > most:
            raise RefusedError(
                f"This run has {counted(run.size, 'change')}, and {spelled('max_changes', '--max-changes')} is "
                f"{most}. Nothing was written."
            )
        return True

    def _already_applied(self, run: RunFile) -> Summary:
        warn(f"Run {run.id} is already applied, so nothing is written.")
        return Summary(run.id, APPLIED)

    def _pass_gate(self, run: RunFile) -> None:
        check_is_no_sample(run.header)
        if not run.size:
            return
        if not run.sent_count():
            self._check_not_repeated(run)
        gate.check_states(self.catalog.store, run.written_states, self.options)
        if self.options.skip_conflicts and run.notes.shares_rows:
            self.options.allow.require(
                "split-groups",
                "The calls of this migration share rows, so skipping one can leave the others' writes wrong.",
            )
        gate.check_run_state(self.catalog.store, self.options)

    def _check_not_repeated(self, run: RunFile) -> None:
        if run.header.migration and not self.options.again:
            self.home.history().check_not_repeated(run.header)

    def _check_every_key(self, run: RunFile, conflicts: Conflicts) -> None:
        warn_if_planned_while_running(run)
        Applier(run, self.catalog, self.options, conflicts).find_conflicts()
        if conflicts and not self.options.skip_conflicts:
            error, count = (
                ConflictError(f"{conflicts.error(run)}\nNothing was written this time."),
                conflicts.count(),
            )
            error.summary = run.confirmed(count) if self.home.holds(run.id) else Summary(conflicts=count)
            raise error
        gate.check_run_state(self.catalog.store, self.options)  # That may have taken long.

    def _keep(self, run: RunFile, about: About) -> None:
        """Put the backup in the home. Only a saved plan and a migration go on guarding the keys that they left."""
        if self.undone:
            self.home.keep(self.undone)
        if run.is_draft and not run.header.migration:
            run.drop_idle_reads()
        self.home.keep(run, about)
        if run.header.migration and run.header.location.cluster and not self.home.pipeline and _is_in_ci():
            share = spelled("pipeline.share()", f"flowstate share {shlex.quote(str(run.header.location))}")
            warn(
                f"Only this runner will know of this migration, so a rerun on another would repeat it. Run: {share}"
            )

    def _write(self, run: RunFile, conflicts: Conflicts) -> Summary:
        if run.status == PLANNED:
            with self.home.lock(MIGRATIONS, wait=True) if run.header.migration else contextlib.nullcontext():
                self._check_not_repeated(run)
                run.set_status(UNFINISHED)
        try:
            Applier(run, self.catalog, self.options, conflicts).write()
            if conflicts:
                raise conflicts.error_after_skipping(run, self.home.redo_file(run.id))
            run.set_status(APPLIED)
            return run.confirmed()
        except BaseException as error:
            advice = self._stop(run, conflicts, error)
            if isinstance(error, FlowStateError):
                raise error.reworded(f"{error}\n{advice}") from None
            warn(f"Run {run.id} was stopped part-way.\n{advice}")
            raise

    def _stop(self, run: RunFile, conflicts: Conflicts, error: BaseException) -> str:
        """Record where a run stopped, as far as the disk allows, and say how to go on."""
        lines, summary = [], Summary(run.id, UNFINISHED)
        with contextlib.suppress(FlowStateError):
            statuses = run.statuses()
            is_refused = isinstance(error, RefusedError) or (
                isinstance(error, ConflictError) and not self.options.skip_conflicts
            )
            if statuses[WAITING] == run.size:
                lines.append("Nothing was written.")
                if is_refused:
                    run.set_status(PLANNED)
            elif statuses[SENT]:
                lines.append(f"{counted(statuses[SENT], 'change')} may or may not have been written.")
            summary = run.confirmed(conflicts.count())
        vars(error)["summary"] = summary  # On a KeyboardInterrupt too.
        arguments = " ".join([Commands(run.id, self.home.pipeline).arguments, *self.options.flags()])
        lines.append(f"To finish the run: {spelled('error.run.apply()', f'flowstate apply {arguments}')}")
        lines.append(
            f"To reverse it:     {spelled('error.run.plan_undo().apply()', f'flowstate undo {arguments}')}"
        )
        return "\n".join(lines)


def _is_in_ci() -> bool:
    return os.environ.get("CI", "").lower() in ("true", "1")


def warn_if_planned_while_running(run: RunFile) -> None:
    if run.header.was_running and not run.header.undoes:
        warn("This was planned while the pipeline was running, so it misses newer keys.")
