"""A selection of timers, to list or to plan a write for."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from flowstate.errors import UsageError
from flowstate.reading.timer_listing import Timer, timer
from flowstate.selecting.timer_scan import TimerCriteria, selected_timers
from flowstate.settings import Settings
from flowstate.states.catalog import Catalog

if TYPE_CHECKING:
    from flowstate.plan import Plan
    from flowstate.planning.reschedule import Reschedule

When = datetime | timedelta | str


class Timers:
    """Some timers, from `Pipeline.timers`. Iterating gives each as a Timer, in the order of their keys.

    A time is an aware datetime, a timedelta from now, or text such as "+30m".
    """

    def __init__(
        self, catalog: Catalog, computation: str | None, settings: Settings, options: dict[str, Any]
    ) -> None:
        self._catalog = catalog
        self._computation = computation
        self._settings = settings
        self._options = options
        by_key = dict(options)
        own = (by_key.pop(name, None) for name in ("stream", "id", "due_before", "due_after", "orphans"))
        self._wanted = TimerCriteria.parse(*own)
        self._criteria = settings.criteria(catalog.store, by_key)

    def select(self, **options: Any) -> Timers:
        """These timers, narrowed by more of the options of `Pipeline.timers`."""
        for name in options.keys() & self._options.keys():
            raise UsageError(f"These timers are already selected by {name}=.")
        return Timers(self._catalog, self._computation, self._settings, self._options | options)

    def __iter__(self) -> Iterator[Timer]:
        pages = selected_timers(self._catalog, self._computation, self._criteria, self._wanted, writes=False)
        return (timer(entry.state, entry.row or {}) for page in pages for entry in page.selected)

    def plan_set(self, at: When | None = None, *, shift: timedelta | str | None = None) -> Plan:
        """The plan that makes each timer fire `at` a time, or `shift`s it from where it is."""
        from flowstate.plan import make_plan

        return make_plan(self._clearing().setting(at, shift), self._settings)

    def plan_clear(self) -> Plan:
        """The plan that deletes them."""
        from flowstate.plan import make_plan

        return make_plan(self._clearing(), self._settings)

    def _clearing(self) -> Reschedule:
        from flowstate.planning.reschedule import Reschedule

        return Reschedule.clearing(self._catalog, self._computation, self._criteria, self._wanted)
