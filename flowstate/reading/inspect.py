"""`inspect`: all that one key holds in one computation."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from flowstate.flow import tables
from flowstate.flow.keys import Key, StoredKey, stored_key
from flowstate.flow.rows import Cells
from flowstate.flow.text import printable_name
from flowstate.flow.yson import Value
from flowstate.reporting import warn
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.storage.store import WRITTEN_AT, MissingError, Span
from flowstate.values import guess, times


@dataclass(frozen=True)
class StateValue:
    """What one key holds in one state. `bytes` is its stored size, which is 0 if it has no value.

    With no codec named, or one that cannot read it, `codec` is a `guess`. A corrupt row has an `error` and
    no value. `remark` is anything else that is unusual about it.
    """

    state: str
    kind: str
    value: Value = None
    codec: str | None = None
    guess: bool | None = None
    error: str | None = None
    bytes: int = 0
    packing: str | None = None
    written_at: datetime | None = None
    remark: str | None = None


@dataclass(frozen=True)
class Timer:
    """One timer of a key. `trigger_at` is None if the stored number is no date."""

    stream: str | None
    message_id: str
    trigger_at: datetime | None
    trigger_timestamp: int | None


@dataclass(frozen=True)
class Inspection:
    """All that one key holds. Unless `timers_complete`, it may have timers that could not be read."""

    key: Key
    states: tuple[StateValue, ...]
    timers: tuple[Timer, ...]
    timers_complete: bool


def inspect(catalog: Catalog, everything: StateSpec, key: StoredKey) -> Inspection:
    """`everything` is the computation's wildcard state. What cannot be shown gets a warning."""
    computation, span = everything.computation, everything.span_of_key(key)
    own = [state for state in catalog.declared if state.computation == computation and not state.is_joined]
    for state in own:
        if not catalog.is_covered(state):
            warn(f"{state.label} is not in this snapshot.")
    own = list(filter(catalog.is_covered, own))
    rows = dict.fromkeys(state.name for state in own if not state.owns_table) | {
        row["name"]: row for page in paging.scan(catalog.store, everything.table, span, True) for row in page
    }
    entries = [catalog.stored(computation, name).entry(key, row) for name, row in rows.items()]
    for state in own:
        if state.owns_table:
            entries += _external_entry(catalog, state, key)
    values = tuple(_state_value(catalog, entry) for entry in entries)
    return Inspection(everything.public_key(key), values, *_timers(catalog, span))


def _external_entry(catalog: Catalog, declared: StateSpec, key: StoredKey) -> list[Entry]:
    try:
        if not declared.table.path:
            raise MissingError("The spec gives it no table.")
        state = catalog.usable(declared)
    except MissingError as error:
        warn(f"{declared.label} is not shown. {error}")
        return []
    if not declared.key.fits(key) or state.key.names != declared.key.names:
        return []
    own_key = stored_key(state.key, declared.public_key(key))
    return [state.entry(own_key, next(catalog.look_up_rows(state, [own_key], stamped=True))[0])]


def _state_value(catalog: Catalog, entry: Entry) -> StateValue:
    state, payload, row = entry.state, entry.payload, entry.row
    if row is None or payload is None:
        return StateValue(state.label, state.kind)
    remarks = ["system"] if state.is_system else ["undeclared"] if state.is_leftover else []
    read: dict[str, Value]
    if isinstance(payload, Cells):
        read = {"error": payload.reason}
    else:
        named = state.named_codec(catalog.choices)
        reading = guess.read(payload, named)
        read = {"value": reading.value, "codec": reading.name, "guess": reading.is_guess}
        if named and reading.is_guess:
            remarks.append(f"not valid {named.name}")
    return StateValue(
        state.label,
        state.kind,
        **read,
        bytes=state.stored_sizes([row])[0],
        packing=state.packing(row),
        written_at=times.from_seconds(row.get(WRITTEN_AT)),
        remark=", ".join(remarks) or None,
    )


def _timers(catalog: Catalog, span: Span) -> tuple[tuple[Timer, ...], bool]:
    try:
        pages = list(paging.scan(catalog.store, tables.timers(catalog.spec.path), span))
    except MissingError as error:
        warn(f"Timers are not shown. {error}")
        return (), False
    timers = [
        Timer(
            row.get("stream_id"),
            printable_name(row["message_id"]),
            times.from_seconds(trigger := row.get("trigger_timestamp")),
            trigger,
        )
        for rows in pages
        for row in rows
    ]
    if is_paged := catalog.store.has_paged_timers():
        warn("Timers in timer_pages are not shown: flowstate cannot read that table.")
    return tuple(sorted(timers, key=lambda timer: timer.trigger_timestamp or 0)), not is_paged
