"""Planning `clear`, which removes the selected keys from some states, and perhaps their timers with them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.runs.header import Header, new_header
from flowstate.selecting.pages import by_key
from flowstate.selecting.scan import Page, Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs


@dataclass(frozen=True)
class Clear(Planner):
    """The planner of `clear`, which removes each selected key's value.

    `with_timers`, it also removes the timers of each key that is left with no state.
    """

    with_timers: bool

    def header(self) -> Header:
        if isinstance(self.states, StateSpec):
            self.states.check_not_joined()
        if (self.with_timers or isinstance(self.states, Scope)) and self.criteria.limit is not None:
            raise UsageError(
                "A limit counts values, so over several states or timers it could clear half of a key."
            )
        return new_header(self.catalog.store, "clear")

    def scan(self) -> Scan:
        if not self.with_timers:
            return super().scan()
        scope = self.states if isinstance(self.states, Scope) else Scope(frozenset([self.states.label]))
        context = _with_all_states_and_timers(self.catalog, scope)
        return Scan(self.catalog, scope, self.criteria, context=context, writes=True)

    def plan(self, header: Header) -> Planned:
        batch, scan = Batch(self.catalog), self.scan()
        context = scan.context if self.with_timers else None

        def clear(entry: Entry) -> None:
            slot = batch.slot(entry.state, entry.key)
            if entry.payload is not None:
                slot.clear(entry.state.named_codec(self.catalog.choices) or codecs.UNNAMED)

        for page in scan.pages():
            batch.add_unselected(page)
            batch.plan_page(list(_whole_keys(scan, page, context)) if scan.scope else page.selected, clear)
        scan.finish("Nothing was written.")
        return Planned(self.seal(batch, header))


def _with_all_states_and_timers(catalog: Catalog, scope: Scope) -> Scope:
    """Widen a scope to its computations' timers and all their states.

    A key loses its timers only if it keeps no state, so all of those must be read.
    """
    timers = names.with_timers(catalog, scope).timers
    declared = [f"{name}/*" for name in timers if name in catalog.spec.computations]
    own = names.scope(catalog, declared).labels if declared else frozenset()
    return replace(scope, labels=scope.labels | own, computations=scope.computations | timers, timers=timers)


def _whole_keys(scan: Scan, page: Page, context: Scope | None) -> Iterator[Entry]:
    """The entries of a page for `clear` to handle: each key's selected ones, and its timers if it keeps no state.

    Where a key goes for its age, or loses its timers, the declared states that it lacks come too, as entries with no
    payload. Those are only read, so that gaining one is a conflict.
    """
    if not page.read:
        return
    selected, is_by_age = set(map(id, page.selected)), scan.criteria.is_by_age
    own = names.own_states(scan.catalog, page.read[0].state.computation) if is_by_age or context else []
    declared = [state for state in own if state.is_in(context or scan.scope or Scope())]
    for _, group in itertools.groupby(page.read, by_key):
        entries = list(group)
        going = [entry for entry in entries if id(entry) in selected]
        timers = [entry for entry in entries if entry.state.is_timers]
        keeps_a_state = len(going) + len(timers) < len(entries)
        if keeps_a_state or (timers and not going and not scan.selects_key_of(timers[0])):
            timers = []
        yield from going + timers
        if timers or (going and is_by_age):
            key, held = entries[0].state.owner(entries[0].key), {entry.state.address for entry in entries}
            lacked = (state for state in declared if state.address not in held and state.can_hold(key))
            yield from (Entry(state, key, None, None) for state in lacked)
