"""The editable timers that a migration script or a batch of edits gets from `ctx.timers`."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.flow.keys import StoredKey, stored_key
from flowstate.flow.yson import Value
from flowstate.planning.batch import Batch
from flowstate.planning.slot import ABSENT, Slot
from flowstate.planning.timer_checks import check_not_in_the_future
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.states.timer_state import EVENT, LATEST, STREAM, TRIGGER, is_valid_time

if TYPE_CHECKING:
    from flowstate.planning.context import Context


class TimerAccessor:
    """One timer of a key, from `Context.timers`. Assign its `trigger_timestamp` to reschedule it."""

    __slots__ = ("_batch", "_state", "_key")

    def __init__(self, batch: Batch, state: StateSpec, key: StoredKey) -> None:
        self._batch = batch
        self._state = state
        self._key = key

    @property
    def message_id(self) -> str:
        """The timer's id, which no other timer of its stream has."""
        return f"{self._state.message_id(self._key)}"

    @property
    def stream(self) -> Any:
        """The name of the timer's stream."""
        return self._fields().get(STREAM)

    @property
    def event_timestamp(self) -> Any:
        """The event time of the message that set the timer, in Unix seconds."""
        return self._fields().get(EVENT)

    @property
    def trigger_timestamp(self) -> Any:
        """When the timer fires, in Unix seconds, as it is stored. It can be assigned."""
        return self._fields().get(TRIGGER)

    @trigger_timestamp.setter
    def trigger_timestamp(self, seconds: int) -> None:
        fields = self._fields()
        if seconds != fields.get(TRIGGER):
            _check_trigger(self._batch.catalog, self._state, self._key, fields.get(STREAM), seconds)
            self._put(fields | {TRIGGER: int(seconds)})

    def clear(self) -> None:
        """Delete the timer."""
        self._slot().clear(self._state.own_codec)

    def move_to(self, key: object, context: Context | None = None) -> None:
        """Move the timer to another key, perhaps in another computation's `context`, keeping its id and its times.

        This object then stands for the timer in its new place.
        """
        state = self._state if context is None else context._timer_state()
        fields, place = self._fields(), [stored_key(state.key, key), self._key[1]]
        if (destination := self._batch.slot(state, place)) is self._slot():
            return
        destination.claim()
        self.clear()
        self._state, self._key = state, place
        self._put(fields)
        self._batch.draft.note_timer_arrival(state, place)

    def _slot(self) -> Slot:
        return self._batch.slot(self._state, self._key)

    def _fields(self) -> dict[str, Value]:
        fields: dict[str, Value] = self._slot().get(self._state.own_codec, track=False)
        if fields is ABSENT:
            raise UsageError(f"{self._state.name_key(self._key)} has been cleared or moved.")
        return fields

    def _put(self, fields: dict[str, Value]) -> None:
        codec = self._state.own_codec
        self._slot().set_payload(codec, codec.encode(fields))

    def __repr__(self) -> str:
        return f"TimerAccessor({self._state.name_key(self._key)})"


def live_timers(batch: Batch, state: StateSpec, key: StoredKey) -> list[TimerAccessor]:
    """Accessors for a key's timers, with the plan's changes so far, in the order of their ids."""
    batch.draft.note_timers_seen(state, key)
    places = {order.encode(place): place for place in batch.draft.timer_arrivals(state, key)}
    for entry in batch.stored_timers(state, key):
        slot = batch.slot(state, entry.key)
        slot.stored = slot.stored or entry
        places[slot.id] = entry.key
    return [
        TimerAccessor(batch, state, place)
        for _, place in sorted(places.items())
        if batch.slot(state, place).payload() is not None
    ]


def _check_trigger(catalog: Catalog, state: StateSpec, key: StoredKey, stream: Value, seconds: Any) -> None:
    """Refuse a timer's new trigger time if it is no valid Unix time, or would stop Flow's job from starting."""
    is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
    if not is_number or seconds % 1 != 0:
        raise UsageError(
            f"{state.name_key(key)}: a trigger is a whole number of Unix seconds, not {seconds!r}."
        )
    check_is_a_date(int(seconds), f"The trigger of {state.name_key(key)}")
    check_not_in_the_future(catalog, state, key, stream, int(seconds))


def check_is_a_date(seconds: int, subject: str) -> None:
    if not is_valid_time(seconds):
        hint = " Is it in milliseconds or nanoseconds?" if seconds > LATEST else ""
        raise UsageError(
            f"{subject} would be {seconds:d}, and must be Unix seconds after 0 and before the year 10000.{hint}"
        )
