"""A write that stops the pipeline itself: plan while it runs, stop it, plan changed keys again, write, and start it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from flowstate import clock
from flowstate.applying import gate, guards, window_record
from flowstate.applying.ending import Ending
from flowstate.applying.tasks import Written
from flowstate.applying.window import Stop
from flowstate.applying.write import ONLY_ITS_KEYS, Write, already_applied
from flowstate.errors import FlowStateError, Interrupted, RefusedError, as_ours
from flowstate.planning.catching_up import catch_up
from flowstate.planning.recipe import Recipe, spec_digest
from flowstate.reporting import note, spelled, warn
from flowstate.runs.change import DONE, FENCING, KEPT, SENT
from flowstate.runs.header import About
from flowstate.runs.history import Commands
from flowstate.runs.lease import Lease
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import APPLIED, PLANNED, Standing
from flowstate.summary import Summary
from flowstate.workers.task import Handle


@dataclass
class WindowedWrite(Write):
    """A request to write a run that also stops the pipeline for the write, for the options `restart` and `stop`.

    Once it has stopped, the keys that have changed are planned again. For that, a fresh plan has its planner in
    `recipe`, and a saved one may have it serialized in `kept_recipe`.
    """

    recipe: Recipe | None = None
    kept_recipe: bytes | None = None

    def __post_init__(self) -> None:
        self._stop = Stop(self.catalog.store, self.options, self.given.header, self.home.pipeline)
        self._is_stopped = False
        self._caught_up = 0

    def check(self, runs_gate: bool, reads_keys: bool) -> Summary:
        """Report what `apply` would write and whether it would be refused, without stopping the pipeline or writing.

        If an earlier attempt left the pipeline stopped, `stopped_seconds` in the summary says for how long.
        """
        window = self._look() if runs_gate else None
        with self.home.newest(self.given) as run:
            self._check_may_restart(run)
            recipe = self._recipe_for(run, is_in_own_window=window is not None)
        summary = super().check(runs_gate, reads_keys and recipe is None)
        return replace(summary, stopped_seconds=max(clock.now() - window.since, 0.001)) if window else summary

    def _is_needless(self) -> bool:
        """Whether there is nothing to do: the plan is new and empty, and the pipeline need not be stopped.

        If the pipeline has stopped since the plan, it may have written more first, so the plan must be updated.
        """
        if not super()._is_needless() or self.options.stop:
            return False
        self._check_may_restart(self.given)
        window_record.own_window(self.catalog.store, self.options, None)
        return not (self.recipe and self.given.header.was_running and self.catalog.store.run_state().at_rest)

    def _apply(self, run: RunRecord, lease: Lease, about: About, check_first: bool) -> Summary | None:
        is_pending, store = self._is_pending(run, is_aged=True), self.catalog.store
        self._check_may_restart(run)
        if not is_pending:
            return self._close_window(already_applied(run))
        window = self._look()
        will_stop = window is None and not store.run_state().at_rest
        recipe = self._recipe_for(run, is_in_own_window=window is not None)
        if will_stop and self.options.restart and not run.size:
            return (
                super()._apply(run, lease, about, check_first)
                if run.header.counts_if_empty
                else run.remaining()
            )
        self._pass_gate(run)
        if recipe is None and will_stop:
            self._check_first(run, is_aged=True, keys=True)
        if self._has_moved_home():
            self.__post_init__()
            return None
        self._check_spec_is_as_planned(run, recipe)
        self._keep(run, lease, about, True, self.kept_recipe or (recipe.to_bytes() if recipe else None))
        with self._stop, contextlib.ExitStack() as opened:
            kept = opened.enter_context(contextlib.closing(self.home.open(run.id)))
            if recipe:  # Any status but planned would say that the run was caught up in this window.
                _set_planned(kept, lease)
            with self._called_off_on_failure():
                kept, skips_some = self._stop_and_catch_up(kept, recipe, lease)
                opened.callback(kept.close)
                ending = self._begin(kept, lease)
            return self._write_and_close(ending, skips_some)

    # Before the stop

    def _look(self) -> window_record.WindowRecord | None:
        """Refuse a pipeline that flowstate must not stop. Returns the record of any earlier stop to take over."""
        return self._stop.check() and self._own_window()

    def _pass_gate(self, run: RunRecord) -> None:
        guards.check_may_write(run, self.catalog.store, self.home, self.options)

    def _check_run_state(self) -> None:
        if self._is_stopped:
            super()._check_run_state()

    def _check_may_restart(self, run: RunRecord) -> None:
        if self.options.restart and any(part.is_for_a_release for part in run.parts[:1]):
            raise RefusedError(
                "This run goes with a change of schema or spec, so the pipeline must not start on its present code.\n"
                f"Use {spelled('stop=True', '--stop')}, and then start the release that reads the result."
            )

    def _recipe_for(self, run: RunRecord, is_in_own_window: bool) -> Recipe | None:
        """The planner with which to plan a run's changed keys again, once the pipeline has stopped.

        None for a run that is only compared and written: it has begun, or a changed key is a conflict for it.
        """
        if (
            run.is_forgotten
            or run.header.command in ONLY_ITS_KEYS
            or run.status == APPLIED
            or run.standing.sent
        ):
            return None
        if run.status != PLANNED and (is_in_own_window or not (self.recipe or self.kept_recipe)):
            return None
        if self.recipe is None:
            self.recipe = Recipe.read(self.kept_recipe, run, self.catalog.store, self.catalog.progress)
            for code in self.recipe.planner.code():
                note(f"Catching up will run {code}")
        return self.recipe

    def _check_spec_is_as_planned(self, run: RunRecord, recipe: Recipe | None) -> None:
        """Refuse a run if the pipeline's spec has changed at all since the run was planned.

        An undo, or a run that has begun, is exempt: it goes by what it recorded of the spec.
        """
        is_fresh = self.given.is_draft and not run.header.undoes
        planned = recipe.spec if recipe else spec_digest(self.catalog.live.spec.node) if is_fresh else None
        if planned and planned != spec_digest(self.catalog.store.spec()):
            raise RefusedError(
                f"{self.catalog.store.location.path} has a new spec since this was planned. Plan it again."
            )

    # In the window

    def _stop_and_catch_up(
        self, run: RunRecord, recipe: Recipe | None, lease: Lease
    ) -> tuple[RunRecord, bool]:
        """Stop the pipeline, and plan the keys that have changed again. With no `recipe`, check for conflicts instead.

        Returns the run as it is to be written, and whether it has conflicts to skip.
        """
        limit = self._stop.time_limit()
        self._stop.open(limit)
        self.options, self._is_stopped = replace(self.options, versions=self._stop.versions), True
        self._check_spec_is_as_planned(run, recipe)
        if recipe is None:
            return run, self._check_first(run, is_aged=True, keys=True)
        with limit.enforced():
            header = replace(run.header, typed=run.parts[0].typed)
            self._caught_up, fresh = catch_up(run, recipe, header, self.runner)
        caught_up = run.with_parts(fresh)
        guards.check_size(caught_up, self.options)
        if fresh:
            self._pass_gate(caught_up)
            self.home.replace_parts(run, fresh, lease)
        gate.check_run_state(self.catalog.store, self.options)
        return self.home.open(run.id) if fresh else run, False

    def _begin(self, run: RunRecord, lease: Lease) -> Ending:
        """Record that writing the run has begun, and return the object that will report how it ends.

        After a failure it sets the run back to planned: the status may have been set all the same, and a migration
        would count as having run.
        """
        was_planned = run.status == PLANNED
        try:
            return super()._begin(run, lease)
        except BaseException:
            if was_planned:
                with contextlib.suppress(FlowStateError), contextlib.closing(self.home.open(run.id)) as now:
                    _set_planned(now, lease)
            raise

    def _write_and_close(self, ending: Ending, skips_some: bool) -> Summary:
        before = ending.run.standing
        try:
            summary = self._write(ending, skips_some)
        except BaseException as error:
            if ending.has_skipped and isinstance(error, FlowStateError) and error.summary:
                error.summary = self._close(error.summary, has_skipped=True)
                raise
            is_untouched = ending.final is not None and _has_not_moved(before, ending.final)
            raise self._reported(
                error, self._stop.call_off() if is_untouched else self._stop.leave_open()
            ) from None
        return self._close(summary)

    @contextlib.contextmanager
    def _called_off_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            said = self._stop.call_off()
            raise self._reported(
                error, f"{said}\n{self._advice()}" if self._stop.is_left_open else said
            ) from None

    # Closing it

    def _follow(self, handle: Handle[Written]) -> Summary | None:
        """Wait for a cluster operation that is already writing the run. If it fails, say if the pipeline is stopped.

        The process that started the operation may be gone, and then nobody else will say so.
        """
        try:
            return super()._follow(handle)
        except BaseException as error:
            is_open = True  # If the record cannot be read, assume that the window is open.
            with contextlib.suppress(FlowStateError):
                is_open = self._own_window() is not None
            if not is_open:
                raise
            said = f"{self.catalog.store.location.path} is still stopped, with its window open."
            raise self._reported(error, f"{said}\n{self._advice()}") from None

    def _after_following(self, summary: Summary) -> Summary:
        return self._close_window(summary)

    def _close_window(self, summary: Summary) -> Summary:
        """For a run that is already written, take over and end any stop of the pipeline that a command left behind.

        With `stop`, a running pipeline is stopped even if there is none.
        """
        if self._own_window() is None and self.options.restart:
            return summary
        with self._stop:
            with self._called_off_on_failure():
                self._stop.open(self._stop.time_limit())
            return self._close(summary)

    def _close(self, summary: Summary, has_skipped: bool = False) -> Summary:
        try:
            if self._stop.is_taken_over and self.options.restart and not has_skipped:
                self._check_no_other_is_unfinished()
            self._stop.close()
        except BaseException as error:
            said = f"Run {summary.run} is {summary.status}."
            if not isinstance(error, RefusedError):
                said += f" The pipeline may still be stopped, with its window open.\n{self._advice()}"
            raise self._reported(error, said, summary) from None
        return self._completed(summary)

    def _check_no_other_is_unfinished(self) -> None:
        """Refuse to start the pipeline while another run that is linked to this one by undos is half-written.

        Undoing half of an undo brings back whatever its run had left.
        """
        history, own = self.home.history(), self.given.header
        for other in history.unfinished():
            if other.root == own.root and other.id != own.id:
                raise RefusedError(
                    f"Run {other.id} is unfinished, so the pipeline stays stopped, with its window open.\n"
                    + self._advice(other.id)
                )

    def _completed(self, summary: Summary) -> Summary:
        return replace(summary, caught_up=self._caught_up, stopped_seconds=self._stop.seconds)

    def _advice(self, run_id: str | None = None) -> str:
        commands, flags = (
            Commands(run_id or self.given.id, self.home.pipeline),
            [*self.options.flags(), *self.runner.flags],
        )
        finish, reverse = (
            spelled(
                f"{command.removesuffix(')')}{self.options.window_argument})", " ".join([command, *flags])
            )
            for command in (commands.apply, commands.undo)
        )
        return f"To finish the run: {finish}\nTo reverse it:     {reverse}"

    def _reported(self, error: BaseException, said: str, summary: Summary | None = None) -> BaseException:
        """The exception to raise for a failed write: `error`, plus what is `said` of the pipeline's state.

        If the exception cannot carry that text, it is given as a warning.
        """
        if isinstance(error, (FlowStateError, OSError, MemoryError)):
            told = as_ours(error).wrapped(after=f"\n{said}" if said else "")
            told.summary = (summary := summary or told.summary) and self._completed(summary)
            return told
        if said:
            warn(said)
        return (
            Interrupted(self._completed(summary))
            if summary and isinstance(error, KeyboardInterrupt)
            else error
        )


def _set_planned(run: RunRecord, lease: Lease) -> None:
    for journal in run.journals:
        if journal.status != PLANNED:
            journal.set_status(PLANNED, lease)


def _has_not_moved(before: Standing, after: Standing) -> bool:
    """Whether an attempt is sure to have written nothing, going by a run's progress `before` and `after` it."""
    return after.total(DONE, KEPT) == before.total(DONE, KEPT) and not after.total(SENT, FENCING)
