"""`inspect`: all that one key holds in one computation."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from flowstate.flow.keys import Key, StoredKey, stored_key
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.reading.timer_listing import Timer, timer
from flowstate.reporting import warn
from flowstate.states.catalog import Catalog
from flowstate.states.state import CodecName, Entry, Kind, StateSpec
from flowstate.storage import paging
from flowstate.storage.store import WRITTEN_AT, MissingError
from flowstate.values import guess, times


@dataclass(frozen=True)
class StateValue:
    """What one key holds in one state. `bytes` is its stored size, which is 0 if it has no value.

    With no codec named, or one that cannot read it, `codec` is a `guess`. A corrupt row has an `error` and
    no value. `remark` is anything else that is unusual about it.
    """

    state: str
    kind: Kind
    value: Value = None
    codec: CodecName | None = None
    guess: bool | None = None
    error: str | None = None
    bytes: int = 0
    packing: str | None = None
    written_at: datetime | None = None
    remark: str | None = None


@dataclass(frozen=True)
class Inspection:
    """All that one key holds, from `Pipeline.inspect`. Unless `timers_complete`, it may have unreadable timers."""

    key: Key
    states: tuple[StateValue, ...]
    timers: tuple[Timer, ...]
    timers_complete: bool


def inspect(catalog: Catalog, everything: StateSpec, key: StoredKey) -> Inspection:
    """Read all the states and timers of one key.

    `everything` is its computation's wildcard state. What cannot be shown gets a warning.
    """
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
    return Inspection(everything.public_key(key), values, *_timers(catalog, computation, key))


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
    return [state.entry(own_key, next(catalog.rows.look_up_rows(state, [own_key], stamped=True))[0])]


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


def _timers(catalog: Catalog, computation: str, key: StoredKey) -> tuple[tuple[Timer, ...], bool]:
    if not catalog.holds_timers(computation):
        warn(f"Timers are not shown: {catalog.store.location} does not hold those of {computation}.")
        return (), False
    state = catalog.timers(computation)
    pages = paging.scan(catalog.store, state.table, state.span_of_key(key))
    timers = [timer(state, row) for rows in pages for row in rows]
    timers.sort(key=lambda found: found.trigger_timestamp or 0)
    return tuple(timers), catalog.sees_timers(computation, writes=False)
