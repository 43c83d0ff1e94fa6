"""Planning `timers set` and `timers clear`, which give the selected timers new trigger times, or remove them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from flowstate import clock
from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.timer_accessor import TimerAccessor, check_is_a_date
from flowstate.planning.triggers import merge_equal_triggers
from flowstate.reporting import spelled
from flowstate.runs.header import Header, new_header
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.selecting.timer_scan import TimerCriteria, scan_of_timers, selected_timers
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry
from flowstate.values import times


@dataclass(frozen=True)
class Reschedule(Planner):
    """The planner of `timers set` and `timers clear`, for the `wanted` timers of one computation.

    It makes them fire `at` a time, or moves them by `shift` seconds. With neither, it removes them.
    """

    computation: str
    wanted: TimerCriteria
    at: int | None = None
    shift: int | None = None

    @classmethod
    def clearing(
        cls, catalog: Catalog, computation: str | None, criteria: Criteria, wanted: TimerCriteria
    ) -> Reschedule:
        if computation is None:
            raise UsageError("Name the computation whose timers to change.")
        return cls(catalog, Scope(timers=frozenset([computation])), criteria, computation, wanted)

    def setting(self, at: object, shift: object) -> Reschedule:
        """A copy of this planner that reschedules its timers, `at` a time or by a `shift`, as the user wrote it."""
        if (at is None) == (shift is None):
            raise UsageError(f"Give one of {spelled('at= and shift=', '--at and --shift')}.")
        if at is None:
            return replace(self, shift=int(times.parse_shift(shift)))
        check_is_a_date(seconds := int(times.parse_trigger(at, clock.now())), "The trigger")
        return replace(self, at=seconds)

    def header(self) -> Header:
        return new_header(
            self.catalog.store, "timers clear" if self.at is self.shift is None else "timers set"
        )

    def scan(self) -> Scan:
        return scan_of_timers(self.catalog, self.computation, self.criteria, self.wanted, writes=True)

    def plan(self, header: Header) -> Planned:
        catalog, wanted = self.catalog, self.wanted
        batch = Batch(catalog, counts_rows=not wanted.orphans)
        lacked = names.own_states(catalog, self.computation) if wanted.orphans else []

        def step(timer: Entry) -> None:
            self._change(TimerAccessor(batch, timer.state, timer.key))
            batch.guard_absence(lacked, timer.state.owner(timer.key))

        for page in selected_timers(catalog, self.computation, self.criteria, wanted, writes=True):
            batch.add_unselected(page)
            batch.plan_page(page.selected, step)
        merge_equal_triggers(batch)
        remarks = [] if self.at is None else [f"The new trigger is {times.describe(self.at)}"]
        return Planned(self.seal(batch, header, *wanted.remarks(), *remarks))

    def _change(self, timer: TimerAccessor) -> None:
        if self.at is not None:
            timer.trigger_timestamp = self.at
        elif self.shift is None:
            timer.clear()
        elif timer.trigger_timestamp:
            timer.trigger_timestamp += self.shift
        else:
            raise UsageError(
                f'Timer "{timer.message_id}" has no trigger to shift. Use {spelled("at=", "--at")}.'
            )
