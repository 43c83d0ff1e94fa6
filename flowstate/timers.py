"""A selection of timers, to list or to plan a write for."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from flowstate.reading.timer_listing import Timer, timer
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.timer_scan import TimerCriteria, selected_timers
from flowstate.settings import Condition, Keys, Settings, When
from flowstate.states.catalog import Catalog

if TYPE_CHECKING:
    from flowstate.plan import Plan
    from flowstate.planning.reschedule import Reschedule


class Timers:
    """A selection of timers, from `Pipeline.timers`. Iterating gives each as a `Timer`, in the order of their keys.

    A time is an aware datetime, a timedelta from now, or text such as `"+30m"`.
    """

    def __init__(
        self,
        catalog: Catalog,
        computation: str | None,
        criteria: Criteria,
        wanted: TimerCriteria,
        settings: Settings,
    ) -> None:
        self._catalog = catalog
        self._computation = computation
        self._criteria = criteria
        self._wanted = wanted
        self._settings = settings

    def select(
        self,
        *,
        stream: str | None = None,
        id: str | None = None,
        due_before: When | None = None,
        due_after: When | None = None,
        orphans: bool = False,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Timers:
        """Narrow this selection: give a new one, of the timers that also pass the arguments of `Pipeline.timers`.

        The rules are those of `Selection.select`, and this selection stays as it was.
        """
        wanted = self._wanted.narrowed(TimerCriteria.parse(stream, id, due_before, due_after, orphans))
        criteria = self._settings.criteria(
            self._catalog.store, keys, prefix, match, where, older_than, newer_than, sample, shard, limit
        )
        return Timers(
            self._catalog, self._computation, self._criteria.narrowed(criteria), wanted, self._settings
        )

    def __iter__(self) -> Iterator[Timer]:
        pages = selected_timers(self._catalog, self._computation, self._criteria, self._wanted, writes=False)
        return (timer(entry.state, entry.row or {}) for page in pages for entry in page.selected)

    def plan_set(self, at: When | None = None, *, shift: timedelta | str | None = None) -> Plan:
        """Plan to make each timer fire `at` a time, or to `shift` it from where it is."""
        from flowstate.plan import make_plan

        return make_plan(self._clearing().setting(at, shift), self._settings)

    def plan_clear(self) -> Plan:
        """Plan to delete the selected timers."""
        from flowstate.plan import make_plan

        return make_plan(self._clearing(), self._settings)

    def _clearing(self) -> Reschedule:
        from flowstate.planning.reschedule import Reschedule

        return Reschedule.clearing(self._catalog, self._computation, self._criteria, self._wanted)
