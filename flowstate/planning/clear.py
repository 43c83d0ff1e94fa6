"""`clear`: remove the selected keys from some states, and perhaps their timers with them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_key
from flowstate.selecting.scan import Page, Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs
from flowstate.writing.header import new_header
from flowstate.writing.run_file import RunFile


def plan_clear(catalog: Catalog, states: StateSpec | Scope, criteria: Criteria, with_timers: bool) -> RunFile:
    if isinstance(states, StateSpec):
        states.check_not_joined()
        states = Scope(frozenset([states.label])) if with_timers else states
    if isinstance(states, Scope) and criteria.limit is not None:
        raise UsageError(
            "A limit counts values, so over several states or timers it could clear half of a key."
        )
    context = (
        _with_all_states_and_timers(catalog, states) if isinstance(states, Scope) and with_timers else None
    )
    header, batch = new_header(catalog, "clear"), Batch(catalog)
    scan = Scan(catalog, states, criteria, context=context, writes=True)

    def clear(entry: Entry) -> None:
        slot = batch.slot(entry.state, entry.key)
        if entry.payload is not None:
            slot.clear(entry.state.named_codec(catalog.choices) or codecs.UNNAMED)

    for page in scan.pages():
        batch.add_rejected(page.rejected)
        batch.plan_page(list(_whole_keys(scan, page, context)) if scan.scope else page.selected, clear)
    scan.finish("Nothing was written.")
    return batch.seal(header, criteria.remarks())


def _with_all_states_and_timers(catalog: Catalog, scope: Scope) -> Scope:
    """What must be read to know whether a key keeps a state, and so its timers."""
    timers = names.with_timers(catalog, scope).timers
    declared = [f"{name}/*" for name in timers if name in catalog.spec.computations]
    own = names.scope(catalog, declared).labels if declared else frozenset()
    return replace(scope, labels=scope.labels | own, computations=scope.computations | timers, timers=timers)


def _whole_keys(scan: Scan, page: Page, context: Scope | None) -> Iterator[Entry]:
    """For each key: its selected entries, and its timers if it keeps no state.

    Where a key goes for its age, or loses its timers, the declared states that it lacks come too, as entries
    with no payload. Those are only read, so that gaining one is a conflict.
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
