"""A plan: a write that has been worked out, and has written nothing."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.allowances import Allowances
from flowstate.applying.options import WriteOptions
from flowstate.applying.write import Write, warn_if_planned_while_running
from flowstate.changes import Changes
from flowstate.errors import TimerIdError, UsageError
from flowstate.planning import once
from flowstate.planning.in_parts import cut, plan_in_parts
from flowstate.planning.planner import Planner
from flowstate.reporting import note, spelled
from flowstate.runners import Runners
from flowstate.runs import redos
from flowstate.runs.history import check_is_no_sample
from flowstate.runs.lease import Lease
from flowstate.runs.record import RunRecord
from flowstate.runs.record_file import save_as_one_file
from flowstate.runs.standing import PLANNED
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_range import KeyRange
from flowstate.settings import FilePath, Settings
from flowstate.states.catalog import Catalog
from flowstate.storage.database import check_absent
from flowstate.storage.opening import is_beside
from flowstate.storage.store import Store
from flowstate.summary import Summary
from flowstate.workers.options import Operation

if TYPE_CHECKING:
    from flowstate.planning.recipe import Recipe
    from flowstate.run import Run


class Plan(Changes):
    """A write that has been worked out and has written nothing. It leaves nothing behind unless it is applied.

    A plan that is applied twice writes once.
    """

    def __init__(
        self,
        draft: RunRecord,
        catalog: Catalog,
        settings: Settings,
        runners: Runners | None = None,
        undone: Run | None = None,
        planned_by: tuple[Planner, KeyRange] | None = None,
    ) -> None:
        self._settings, self._choices, self._undeclared = settings, catalog.choices, catalog.undeclared
        self._draft = draft
        self._runners = runners or Runners(catalog.store, settings)
        self._catalog = catalog
        self._undone = undone
        self._planned_by = planned_by
        self._summary = self._draft.remaining()

    @property
    def id(self) -> str:
        """The id that the plan's run will have."""
        return self._draft.id

    @property
    def summary(self) -> Summary:
        """How many rows applying the plan would create, update and delete."""
        return self._summary

    @property
    def location(self) -> str:
        """The address of the pipeline that the plan writes to, with its cluster."""
        return str(self._draft.header.location)

    def save(self, path: FilePath, *, message: str | None = None) -> None:
        """Write the plan to a new private file, for `find_run` or `flowstate apply`. The file holds your data."""
        check_absent(path := Path(path))
        check_is_no_sample(self._draft.header)
        warn_if_planned_while_running(self._draft)
        if self._undone and not self._undone._where.home().pipeline:
            with self._undone._record() as undone:
                self._settings.home.keep(undone, Lease())  # A copy that is new here has no other writer.
        recipe = self._recipe() if self._draft.header.location.is_live else None
        about = self._draft.header.about.applied_here(message)
        save_as_one_file(self._draft, path, about, recipe.to_bytes() if recipe else None)
        self._summary = replace(self._summary, run=self.id, status=PLANNED)

    def _recipe(self) -> Recipe | None:
        from flowstate.planning.recipe import Recipe, spec_digest

        return self._planned_by and Recipe(*self._planned_by, spec_digest(self._catalog.live.spec.node))

    def _record(self) -> contextlib.AbstractContextManager[RunRecord]:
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
        runner = self._runners.for_writing(self._draft.header, len(self._draft.parts), jobs, operation)
        with self._undone._record() if self._undone else contextlib.nullcontext() as undone:
            if options.stops and self._catalog.store.cypress:
                from flowstate.applying.windowed import WindowedWrite

                yield WindowedWrite(self._draft, self._catalog, home, options, runner, undone, self._recipe())
            else:
                yield Write(self._draft, self._catalog, home, options, runner, undone)

    def __repr__(self) -> str:
        return f"Plan({self._draft.header.command}: {self._summary.text(are_written=False)})"


def make_plan(
    planner: Planner,
    settings: Settings,
    jobs: int | None = None,
    operation: Operation | bool = False,
    again: bool = False,
    fail_fast: bool = False,
) -> Plan:
    """Run a planner over its keys, cut into as many key ranges as `jobs` or `operation` ask for."""
    store = planner.catalog.store
    runners = Runners(store, settings, jobs, operation)
    if runners.are_asked_for:
        planner.criteria.check_can_be_cut()
    header = redos.linked(planner.header(), planner.criteria.keys and planner.criteria.keys.source)
    with runners.for_planning(header, runners.parts) as runner:
        if header.migration:
            history = settings.home_of(store).history()
            header = once.admitted(header, planner.digest_aliases(), history, again, fail_fast)
        first = cut(planner, runners.parts)
        try:
            draft = plan_in_parts(planner, header, first, runner)
        except TimerIdError:
            if header.command != "restore" or first.count == 1:
                raise
            # A timer that goes back to another key must leave and arrive in one transaction.
            note("A timer may have moved between two parts, so the restore is planned again as one part.")
            draft = plan_in_parts(planner, header, first := cut(planner, 1), runner)
    return Plan(draft, planner.catalog, settings, runners, planned_by=(planner, first))


def make_restore_plan(
    catalog: Catalog,
    snapshot: contextlib.AbstractContextManager[Store],
    states: Sequence[str],
    criteria: Criteria,
    with_timers: bool,
    allow: Iterable[str],
    settings: Settings,
    jobs: int | None,
    operation: Operation | bool,
) -> Plan:
    """Plan to restore states from a `snapshot`, which stays open as long as the plan lives, for catching up."""
    from flowstate.planning.restore import Restore

    with contextlib.ExitStack() as opened:
        store = opened.enter_context(snapshot)
        if operation and catalog.store.cypress and not is_beside(catalog.store, store.location):
            raise UsageError(
                f"An operation's jobs can read a snapshot only on their own cluster, and {store.location} is not. "
                f"Copy it to a //path there with {spelled('snapshot()', 'flowstate snapshot')}."
            )
        planner = Restore.of(catalog, catalog.beside(store), states, criteria, Allowances(allow), with_timers)
        plan = make_plan(planner, settings, jobs, operation)
        weakref.finalize(plan, opened.pop_all().close)
    return plan
