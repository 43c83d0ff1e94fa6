"""The check that a write gives no key two timers with the same stream and trigger time, which would both fire."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Sequence

from flowstate.errors import RefusedError
from flowstate.flow import order, yson
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.runs.change import PENDING, Change
from flowstate.runs.journal import Journal
from flowstate.selecting.timer_scan import timers_of
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.states.timer_state import STREAM, TRIGGER
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.values import key_text

# Each timer that the run changes: whether that is still to be written, and the stream and trigger that it gets.
_CHANGED = "create table changed (key blob primary key, is_due integer, firing blob);"


def check_no_equal_triggers(journal: Journal, catalog: Catalog, is_skipped: Callable[[int], bool]) -> None:
    """Refuse to write a timer if its key keeps another with the same stream and trigger time: both would fire.

    A plan merges the timers that it knows of. So the other one has been set since, or the change to it is in a group
    that `is_skipped`.
    """
    for number, (created, updated, _) in journal.part.effects.items():
        if (state := journal.part.states[number]).is_timers and (created or updated):
            with contextlib.closing(Database.scratch(_CHANGED)) as own:
                rows = (
                    (
                        one.key,
                        one.status in PENDING and not is_skipped(one.group),
                        yson.dumps(list(_firing(one.after))),
                    )
                    for one in journal.changes(f"state = {number}")
                )
                own.execute_many("insert or ignore into changed values (?, ?, ?)", rows)
                arriving = (
                    one
                    for one in journal.pending_in(number)
                    if one.after is not None and not is_skipped(one.group)
                )
                for page in paging.in_pages(arriving, lambda change: change.size):
                    _check_page(catalog, state, page, own)


def _check_page(catalog: Catalog, state: StateSpec, page: Sequence[Change], own: Database) -> None:
    streams, owners = catalog.timer_streams(state.computation), [order.decode(one.key)[0] for one in page]
    stored = timers_of(catalog, state, owners)
    for change, owner in zip(page, owners, strict=True):
        stream, _ = firing = _firing(change.after)
        if stream in streams and not streams[stream].deduplicates:
            continue
        equal = {
            order.encode(timer.key): timer
            for timer in stored[order.encode(owner)]
            if _firing(timer.payload) == firing
        }
        for key, other in () if change.key in equal else equal.items():
            statement = "select 1 from changed where key = ? and (is_due or firing = ?)"
            if not own.execute(statement, key, yson.dumps(list(firing))):
                raise _refusal(catalog, change, other)


def _firing(payload: Value) -> tuple[Value, Value]:
    fields = yson.loads(payload) if isinstance(payload, bytes) else {}
    return fields.get(STREAM), fields.get(TRIGGER)


def _refusal(catalog: Catalog, change: Change, other: Entry) -> RefusedError:
    state, message_id = other.state, f"{other.state.message_id(other.key)}"
    place = [str(catalog.store.location), state.computation, *key_text.option(state.public_key(other.key))]
    clear = spelled(
        f"pipeline.timers({state.computation!r}, key, id={message_id!r}).plan_clear().apply()",
        shlex.join(["flowstate", "timers", "clear", *place, "--id", message_id]),
    )
    return RefusedError(
        f"{state.name_key(order.decode(change.key))} would have the stream and the trigger of the timer "
        f'"{message_id}", and both would fire.\nClear that one first: {clear}'
    )
