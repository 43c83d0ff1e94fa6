"""A timer, as `timers list` and `inspect` show it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from flowstate.flow.keys import Key
from flowstate.flow.text import printable_name
from flowstate.states.state import StateSpec
from flowstate.states.timer_state import EVENT, STREAM, TRIGGER
from flowstate.storage.store import Row
from flowstate.values import times


@dataclass(frozen=True)
class Timer:
    """One timer, as it was read. Its timestamps are as stored, and `trigger_at` is None if the trigger is no date."""

    computation: str
    key: Key
    stream: str | None
    message_id: str
    trigger_at: datetime | None
    trigger_timestamp: int | None
    event_timestamp: int | None
    system_timestamp: int | None


def timer(state: StateSpec, row: Row) -> Timer:
    stream, trigger = row.get(STREAM), row.get(TRIGGER)
    return Timer(
        state.computation,
        state.public_key(state.key_of(row)),
        None if stream is None else printable_name(stream),
        printable_name(row.get("message_id")),
        times.from_seconds(trigger),
        trigger,
        row.get(EVENT),
        row.get("system_timestamp"),
    )
