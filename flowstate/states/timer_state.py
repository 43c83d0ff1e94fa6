"""Timers, as a kind of state: one computation's rows in the `timers` table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from flowstate.flow import text, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.states.external import ExternalState
from flowstate.states.internal import key_cell_bounds
from flowstate.states.state import StoredPayload
from flowstate.storage.store import Row, RowKey, Span
from flowstate.values import times

NAME = "/@timers"
STREAM, TRIGGER, EVENT = "stream_id", "trigger_timestamp", "event_timestamp"
# The last second of the year 9999. A larger number is milliseconds or nanoseconds by mistake.
LATEST = 253_402_300_799


class TimerState(ExternalState):
    """A computation's timers. A timer's key is `[its computation's key, its message id]`.

    Its payload is its stream and its three times, as a binary YSON map.
    """

    layout = "timers"
    is_timers = True
    _no_value = None

    @cached_property
    def address(self) -> str:
        return self.label

    @property
    def is_wildcard(self) -> bool:
        return True

    def is_in(self, scope: Scope) -> bool:
        return self.computation in scope.timers

    def can_hold(self, key: StoredKey) -> bool:
        return True

    def row_key(self, key: StoredKey) -> RowKey:
        return [self.computation, *key]

    def key_of(self, row: Row) -> StoredKey:
        return [row.get("key"), row.get("message_id")]

    def owner(self, key: StoredKey) -> StoredKey:
        return key[0]

    def message_id(self, key: StoredKey) -> str:
        return text.printable_name(key[1])

    def span(self, prefix: Sequence[Value] = (), lower: Value = None, upper: Value = None) -> Span:
        return Span((self.computation,), *key_cell_bounds(prefix, lower, upper))

    def span_of_key(self, key: StoredKey) -> Span:
        return Span((self.computation, key))

    def name_key(self, key: StoredKey) -> str:
        return f"{super().name_key(key[0])} {text.one_line(key[1])}"

    def remarks(self, before: StoredPayload, after: StoredPayload) -> list[str]:
        triggers = (yson.loads(side).get(TRIGGER) for side in (before, after) if isinstance(side, bytes))
        return [f"(trigger: {' → '.join(map(times.describe, triggers))})"]


def is_valid_time(seconds: int | None) -> bool:
    """Whether a number can be one of a timer's times: Flow's job would start with it, and it is a date."""
    return seconds is not None and 0 < seconds <= LATEST
