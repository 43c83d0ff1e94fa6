"""Finding the timers that a user has selected: by key, and by stream, message id or due time."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.text import printable_name
from flowstate.reporting import counted, did_you_mean, warn
from flowstate.selecting.criteria import Criteria, tighter
from flowstate.selecting.pages import by_key
from flowstate.selecting.scan import Page, Scan
from flowstate.selecting.sources import read_ranges
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import Entry, StateSpec
from flowstate.states.timer_state import STREAM, TRIGGER
from flowstate.values import times


@dataclass(frozen=True)
class TimerCriteria:
    """The tests that a timer must pass to be selected, beside those of its key.

    `orphans` are the timers whose key holds no state.

    It `takes_none` once it has been narrowed to a second stream or id, since no timer has two.
    """

    stream: str | None = None
    message_id: str | None = None
    due_before: float | None = None
    due_after: float | None = None
    orphans: bool = False
    takes_none: bool = False

    @classmethod
    def parse(
        cls, stream: str | None, message_id: str | None, due_before: object, due_after: object, orphans: bool
    ) -> TimerCriteria:
        before, after = (
            None if at is None else times.parse_trigger(at, time.time()) for at in (due_before, due_after)
        )
        return cls(stream, message_id, before, after, orphans)

    def narrowed(self, given: TimerCriteria) -> TimerCriteria:
        """Combine two sets of timer filters into one that selects only the timers that pass both."""
        streams, ids = {self.stream, given.stream} - {None}, {self.message_id, given.message_id} - {None}
        return TimerCriteria(
            given.stream if self.stream is None else self.stream,
            given.message_id if self.message_id is None else self.message_id,
            tighter(min, self.due_before, given.due_before),
            tighter(max, self.due_after, given.due_after),
            self.orphans or given.orphans,
            self.takes_none or len(streams) > 1 or len(ids) > 1,
        )

    @property
    def takes_all(self) -> bool:
        return not self.orphans and {self.stream, self.message_id, self.due_before, self.due_after} == {None}

    def matches(self, timer: Entry) -> bool:
        row = timer.row or {}
        trigger = row.get(TRIGGER) or 0
        return (
            not self.takes_none
            and self.stream in (None, printable_name(row.get(STREAM)))
            and self.message_id in (None, timer.state.message_id(timer.key))
            and (self.due_before is None or trigger < self.due_before)
            and (self.due_after is None or trigger >= self.due_after)
        )

    def remarks(self) -> list[str]:
        """Lines for a preview that give the dates which `due_before` and `due_after` came to."""
        bounds = {"before": self.due_before, "after": self.due_after}
        return [f"Selected: due {side} {times.describe(at)}" for side, at in bounds.items() if at is not None]


def scan_of_timers(
    catalog: Catalog, computation: str | None, criteria: Criteria, wanted: TimerCriteria, writes: bool
) -> Scan:
    """Make a scan over the timers of one computation, or of all.

    To find `orphans`, the timers whose key holds no state, it reads those keys' states too.
    """
    scope = _scope(catalog, computation)
    context = None
    if wanted.orphans:
        declared = [f"{name}/*" for name in scope.timers if name in catalog.spec.computations]
        own = names.scope(catalog, declared).labels if declared else frozenset()
        context = replace(scope, labels=own, computations=scope.timers)
    return Scan(catalog, scope, criteria, context=context, writes=writes)


def selected_timers(
    catalog: Catalog, computation: str | None, criteria: Criteria, wanted: TimerCriteria, writes: bool
) -> Iterator[Page]:
    """Scan a computation's timers, or all. Each page's `selected` entries are the wanted timers, in key order."""
    scan, has_found = scan_of_timers(catalog, computation, criteria, wanted, writes), False
    scope = scan.scope or Scope()
    scan.check_looks_only_at_keys("A choice of timers")
    misses = _Misses(scan, catalog.timers(computation)) if writes and computation is not None else None
    for page in scan.pages():
        with_state = {by_key(entry) for entry in page.read if not entry.state.is_timers}
        timers = [
            timer for timer in page.selected if wanted.matches(timer) and by_key(timer) not in with_state
        ]
        has_found |= bool(timers)
        if misses:
            misses.see(timers)
        yield page._replace(selected=timers)
    if misses:
        misses.warn(
            is_narrowed=replace(criteria, keys=None, needs_a_value=False).is_narrow or not wanted.takes_all
        )
    streams = sorted({stream for name in scope.timers for stream in catalog.timer_streams(name)})
    if not has_found and wanted.stream not in (None, *streams):
        warn(f'The spec has no timer stream "{wanted.stream}". {did_you_mean(f"{wanted.stream}", streams)}')
    scan.finish("Nothing was written." if writes else "")


class _Misses:
    """Tracks the named keys in which a write to timers finds no timer, to warn of them, or of finding none at all."""

    def __init__(self, scan: Scan, state: StateSpec) -> None:
        keys = scan.named_keys
        self._owners = scan.catalog.stored(state.computation, ANY_NAME)
        self._names_ids = keys is not None and keys.names_states
        self._named = map(order.encode, keys.starts(state) if keys and keys.is_whole(state) else ())
        self._last_found = self._first = b""
        self._count = 0

    def see(self, timers: list[Entry]) -> None:
        """Record that these timers were found, and so which of the user's listed keys before them have none.

        The timers must come in key order, as the listed keys do.
        """
        for owner in map(by_key, timers):
            if owner != self._last_found:
                self._last_found = owner
                self._add(itertools.takewhile(owner.__ne__, self._named))

    def _add(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self._first, self._count = self._first or key, self._count + 1

    def warn(self, is_narrowed: bool) -> None:
        self._add(self._named)
        lack = f"has no timer{' that is selected' if is_narrowed or self._names_ids else ''}"
        if self._count:
            others = (
                f", and nor have {counted(self._count - 1, 'other named key')}" if self._count > 1 else ""
            )
            warn(f"{self._owners.name_key(order.decode(self._first))} {lack}{others}.")
        elif not self._last_found:
            warn(f"{self._owners.computation} has no timer that is selected.")


def timers_of(catalog: Catalog, state: StateSpec, keys: Iterable[StoredKey]) -> dict[bytes, list[Entry]]:
    """Read the timers of some keys. The result maps each key, as `order.encode` gives it, to its timers."""
    wanted = dict(sorted({order.encode(key): key for key in keys}.items()))
    found: dict[bytes, list[Entry]] = {place: [] for place in wanted}
    for rows in read_ranges(catalog, state, iter(wanted.values()), are_whole=True):
        for page in state.entries(list(map(state.key_of, rows)), rows):
            for timer in page:
                found.get(by_key(timer), []).append(timer)
    return found


def _scope(catalog: Catalog, computation: str | None) -> Scope:
    if computation is not None:
        names.check_computation(catalog, computation)
        return Scope(timers=frozenset([catalog.timers(computation).computation]))
    computations = {*catalog.spec.computations, *catalog.computations_with_timers()}
    held = frozenset(filter(catalog.holds_timers, computations))
    for name in sorted(computations - held):
        if catalog.timer_streams(name):
            warn(f"The timers of {name} are not shown: {catalog.store.location} does not hold them.")
    return Scope(timers=held, any_computation=True)
