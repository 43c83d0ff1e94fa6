"""Handling the trigger times of planned timers: merging timers that would fire together, and warning of past ones."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from flowstate import clock
from flowstate.flow import order, yson
from flowstate.flow.yson import Value
from flowstate.planning.batch import Batch
from flowstate.planning.draft import Draft
from flowstate.reporting import Tally, warn
from flowstate.runs.change import Change, digest
from flowstate.runs.journal import Journal
from flowstate.runs.part import Part, Read
from flowstate.selecting.timer_scan import timers_of
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.states.timer_state import EVENT, STREAM, TRIGGER
from flowstate.storage import paging


def warn_of_past_due(part: Part, how: str) -> None:
    """Warn of how many timers a plan writes with a trigger time in the past. `how` is "moved" or "restored"."""
    now, late = (
        clock.now(),
        "behind its stream's watermark fires as soon as the pipeline starts, and its output is late",
    )
    for number, state in part.states.items():
        written = (change.after for change in Journal(part).effective(number)) if state.is_timers else ()
        triggers = (yson.loads(after).get(TRIGGER) for after in written if isinstance(after, bytes))
        if count := sum(0 < (trigger or 0) < now for trigger in triggers):
            warn(Tally(f"Past due in {state.computation}: ", count, f"{how} timer", f". One that is {late}."))


def merge_equal_triggers(batch: Batch) -> None:
    """Where a plan leaves two timers of one key and stream with the same trigger time, keep only the one Flow would.

    Flow would leave the other's row to fire after a restart, so it is deleted, with the changes that made them meet.
    """
    catalog = batch.catalog
    for state in [state for state in batch.draft.changed_states() if state.is_timers]:
        for page in paging.in_pages(_by_owner(batch.draft, state), len):
            stored = timers_of(catalog, state, [order.decode(changes[0].key)[0] for changes in page])
            for changes in page:
                owner = order.encode(order.decode(changes[0].key)[0])
                for rivals in _rivals(catalog, state, stored[owner], changes):
                    _keep_the_first(batch, rivals)


# A timer as the plan leaves it: its fields, its stored entry if it has one, and the change to it if any.
_Rival = tuple[dict[str, Value], Entry | None, Change | None]


def _by_owner(draft: Draft, state: StateSpec) -> Iterator[list[Change]]:
    """The planned timer changes, as a list for each key that gets a new or a rescheduled timer."""
    for _, group in itertools.groupby(
        draft.changes_by_key(state), lambda change: order.encode(order.decode(change.key)[0])
    ):
        changes = list(group)
        if any(change.after for change in changes):
            yield changes


def _rivals(
    catalog: Catalog, state: StateSpec, stored: list[Entry], changes: list[Change]
) -> Iterator[list[_Rival]]:
    """Find the sets of one key's timers that a plan leaves with the same stream and trigger time.

    The timer that Flow would keep, the one with the earliest event time, is first in each set.
    """
    entries = {order.encode(entry.key): entry for entry in stored}
    changed = {change.key: change for change in changes}
    streams = catalog.timer_streams(state.computation)
    meeting: dict[tuple[Value, Value], list[_Rival]] = defaultdict(list)
    for key in sorted(entries | changed):
        payload = changed[key].after if key in changed else entries[key].payload
        fields: Value = yson.loads(payload) if isinstance(payload, bytes) else {}
        if (stream := streams.get(fields.get(STREAM))) and stream.deduplicates:
            meeting[fields[STREAM], fields.get(TRIGGER)].append((fields, entries.get(key), changed.get(key)))
    for rivals in meeting.values():
        if len(rivals) > 1 and any(change for _, _, change in rivals):
            yield sorted(rivals, key=lambda rival: rival[0].get(EVENT) or math.inf)


def _keep_the_first(batch: Batch, rivals: list[_Rival]) -> None:
    """Plan the removal of all but the first of some timers that have the same key, stream and trigger time."""
    draft, changes = batch.draft, [change for _, _, change in rivals if change]
    group, number = changes[0].group, changes[0].state
    if len({change.group for change in changes}) > 1:
        draft.share_rows(*(change.group for change in changes))
    (_, winner, winning_change), *losers = rivals
    if winner and not winning_change:
        draft.add_reads([Read(group, False, number, order.encode(winner.key), digest(winner.payload))])
    for _, entry, change in losers:
        if change is None:
            assert entry is not None
            draft.add_late(Change(0, group, number, order.encode(entry.key), entry.payload, None))
        elif change.before is None:
            draft.remove(change.seq)
        else:
            draft.add([replace(change, after=None)])
