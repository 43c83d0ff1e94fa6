"""`watch`: a key's value, each time that it differs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone

from flowstate.errors import DecodeError
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.reading.difference import Difference, difference
from flowstate.reporting import BadRows, warn
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec, StoredPayload
from flowstate.storage.store import TransientError
from flowstate.values.codec import Codec, same_payload


@dataclass(frozen=True)
class Observation:
    """What `State.watch` saw at one `time`: the key's `value`, or None, and its `change` since the last one."""

    time: datetime
    value: Value
    change: Difference


def watch(
    catalog: Catalog, state: StateSpec, key: StoredKey, interval: float, count: int | None
) -> Iterator[Observation]:
    """Poll a key, and yield its value each time that it differs.

    A value that turns bad is reported, and DecodeError comes at the end.
    """
    bad_rows, codec = BadRows(), catalog.codec(state)
    entry = catalog.rows.get(state, key)
    state.decode(codec, entry)  # A wrong codec is better said now than on every change.
    if entry.payload is None:
        names.warn_if_unused(catalog, state)
    shown = 0
    last_good: StoredPayload = None
    while shown != count:
        if isinstance(error := state.decode_each(codec, [entry])[0], DecodeError):
            bad_rows.add(error)
        else:
            change = difference(state, key, last_good, entry.payload, codec)
            yield Observation(datetime.now(timezone.utc), change.after, change)
            shown, last_good = shown + 1, entry.payload
        if shown != count:
            entry = _next_different(catalog, entry, codec, interval)
    bad_rows.raise_if_any()


def _next_different(catalog: Catalog, last: Entry, codec: Codec, interval: float) -> Entry:
    is_down = False
    while True:
        time.sleep(interval)
        try:
            entry = catalog.rows.get(last.state, last.key)
        except TransientError as error:
            if not is_down:
                warn(f"{error}\nStill watching.")
            is_down = True
            continue
        if is_down:
            warn("The cluster answers again. Changes in between were not seen.")
        is_down = False
        if not same_payload(codec, last.payload, entry.payload):
            return entry
