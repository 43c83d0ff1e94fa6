"""`watch`: a key's value, each time that it differs."""

from __future__ import annotations

import time
from collections.abc import Iterator

from flowstate.errors import DecodeError
from flowstate.flow.keys import StoredKey
from flowstate.reporting import BadRows, Reporter
from flowstate.states.catalog import Catalog
from flowstate.states.content import Content, Entry
from flowstate.states.state import State
from flowstate.storage.store import TransientError
from flowstate.values.codec import Codec, same_payload


def watch(
    catalog: Catalog,
    state: State,
    key: StoredKey,
    codec: Codec,
    interval: float,
    count: int | None,
    reporter: Reporter,
) -> Iterator[tuple[float, bytes | None]]:
    """The time and the payload. A value that turns bad is reported, and DecodeError comes at the end."""
    bad_rows = BadRows(reporter)
    entry = state.get(key)
    state.decode(codec, entry)  # A wrong codec is better said now than on every change.
    if entry.content is None:
        catalog.warn_if_unused(state, reporter)
    shown = 0
    while True:
        value = state.decode_each(codec, [entry])[0]
        if isinstance(value, DecodeError):
            bad_rows.add(value)
        else:
            yield time.time(), entry.content if isinstance(entry.content, bytes) else None
            shown += 1
        if shown == count:
            break
        entry = _next_different(state, entry, codec, interval, reporter)
    bad_rows.raise_if_any()


def _next_different(state: State, last: Entry, codec: Codec, interval: float, reporter: Reporter) -> Entry:
    is_down = False
    while True:
        time.sleep(interval)
        try:
            entry = state.get(last.key)
        except TransientError as error:
            if not is_down:
                reporter.warn(f"{error}\nStill watching.")
            is_down = True
            continue
        if is_down:
            reporter.warn("The cluster answers again. Changes in between were not seen.")
        is_down = False
        if not _same(codec, last.content, entry.content):
            return entry


def _same(codec: Codec, first: Content, second: Content) -> bool:
    return (
        same_payload(codec, first, second)
        if type(first) is bytes and type(second) is bytes
        else first == second
    )
