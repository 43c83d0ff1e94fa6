"""Functions over pages of rows read from states: decompressing, decoding, and grouping by state or by key."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import TypeVar

from flowstate.flow import order
from flowstate.flow.yson import Value
from flowstate.selecting.sources import KeyedRow
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.values.codec import Codec

Keyed = TypeVar("Keyed", KeyedRow, Entry)


def by_key(row: KeyedRow | Entry) -> bytes:
    """A sort key that orders rows by their computation's key, so that one key's states and timers come together."""
    return order.encode(row[0].owner(row[1]))


def by_state(rows: Sequence[Keyed]) -> dict[StateSpec, list[Keyed]]:
    """Group rows or entries by the state that they belong to."""
    if len(set(map(itemgetter(0), rows))) == 1:
        return {rows[0][0]: list(rows)}
    found: dict[StateSpec, list[Keyed]] = {}
    for row in rows:
        found.setdefault(row[0], []).append(row)
    return found


def unpack(rows: Sequence[KeyedRow]) -> Iterator[list[Entry]]:
    """Unpack stored rows into entries with payloads, in order. They come in several pages if they grow past one."""
    streams = {
        state: state.entries(list(map(itemgetter(1), own)), list(map(itemgetter(2), own)))
        for state, own in by_state(rows).items()
    }
    if len(streams) == 1:
        return streams[rows[0][0]]
    entries = {state: itertools.chain.from_iterable(pages) for state, pages in streams.items()}
    return paging.in_pages((next(entries[row[0]]) for row in rows), lambda entry: len(entry.payload or b""))


def decode_each(codec_of: Callable[[StateSpec], Codec], entries: Sequence[Entry]) -> list[Value]:
    """Decode each entry to a value, or to a DecodeError. A state's entries are parsed together."""
    values = {state: state.decode_each(codec_of(state), own) for state, own in by_state(entries).items()}
    if len(values) == 1:
        return values[entries[0].state]
    waiting = {state: iter(own) for state, own in values.items()}
    return [next(waiting[entry.state]) for entry in entries]


def whole_keys(pages: Iterator[list[Entry]]) -> Iterator[list[Entry]]:
    """Recut pages of entries so that those of one key are never parted between two pages."""
    carried: list[Entry] = []
    for page in filter(None, pages):
        cut, last = len(page), by_key(page[-1])
        while cut and by_key(page[cut - 1]) == last:
            cut -= 1
        if cut or (carried and by_key(carried[0]) != last):
            yield carried + page[:cut]
            carried = []
        carried += page[cut:]
    yield carried
