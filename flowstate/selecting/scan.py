"""The one scan: how every job over many keys finds them."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from flowstate.errors import DecodeError, UserCodeError
from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.reporting import BadRows, counted, warn
from flowstate.selecting import sources
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.sources import KeyedRow
from flowstate.selecting.where import Where
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.values.codec import Codec

# An expression that raises on this many keys, and has worked on none, is itself wrong.
_HOPELESS = 20


class Page(NamedTuple):
    """Some selected entries, and those read with them that were `rejected` for their value."""

    selected: list[Entry]
    rejected: Sequence[Entry] = ()


class Scan:
    """One pass over the keys that `criteria` select, in one state or in a scope. Call `finish` after it."""

    def __init__(
        self, catalog: Catalog, states: StateSpec | Scope, criteria: Criteria, stamped: bool = False
    ) -> None:
        self.catalog = catalog
        self.criteria = criteria
        self.state = states if isinstance(states, StateSpec) else None
        self.scope = states if isinstance(states, Scope) else None
        self.bad_rows = BadRows()
        self._stamped = stamped
        self._room = sys.maxsize if criteria.limit is None else criteria.limit
        self._found = self._absent = self._failures = self._successes = 0
        self._first_absent: StoredKey = None

    def codec(self, state: StateSpec) -> Codec:
        """Among several states, a codec that the user names is only for those that it can read."""
        if self.scope is None:
            return self.catalog.codec(state)
        return state.named_codec(self.catalog.choices) or state.own_codec

    def sources(self) -> list[list[StateSpec]]:
        if self.scope is None:
            assert self.state is not None
            return [[self.state]]
        return sources.sources_of(self.catalog, self.scope)

    def pages(self) -> Iterator[Page]:
        """The selected entries, in key order. A page holds all the entries of each of its keys.

        In one state, a named key that has no value is an entry with no payload.
        """
        where = self.criteria.where
        for alike in self.sources() if self._room else ():
            if where:
                where.check_names(alike[0].key)
            pages = (entries for rows in self.rows(alike) for entries in unpack(rows))
            for entries in _whole_keys(pages) if self.scope else pages:
                entries = self._without_empty_rows(entries)
                page = self._filter(where, entries) if where else Page(self._within_limit(entries))
                self._found += len(page.selected)
                yield page
                if not self._room:
                    return

    def all_rows(self) -> Iterator[Sequence[KeyedRow]]:
        """The selected rows, for a job that does not need them unpacked or merged."""
        if self.criteria.where or self.criteria.limit is not None:
            return ([(entry.state, entry.key, entry.row) for entry in page.selected] for page in self.pages())
        return (rows for alike in self.sources() for source in alike for rows in self._rows_of(source))

    def rows(self, alike: Sequence[StateSpec]) -> Iterator[list[KeyedRow]]:
        """The rows of some sources whose keys are selected, merged in key order, and not yet unpacked."""
        streams = [self._rows_of(source) for source in alike]
        if len(streams) == 1:
            return streams[0]
        return (sorted(itertools.chain(*pieces), key=by_key) for pieces in paging.aligned(streams, by_key))

    def _rows_of(self, source: StateSpec) -> Iterator[list[KeyedRow]]:
        tests, count = self.criteria.key_tests(source), 0
        for rows in sources.read(self.catalog, source, self.scope, self.criteria, self._stamped):
            count += len(rows)
            fraction = self._fraction(source, rows[-1][1]) if rows else None
            self.catalog.report(f"Reading {source.label}", count, fraction)
            for test in tests:
                rows = [row for row in rows if test(row[1])]
            yield [row for row in rows if row[2] is not None] if self.scope else rows

    def _fraction(self, source: StateSpec, last: StoredKey) -> float | None:
        """Hashes are spread evenly, so a key's hash tells how far a scan has come."""
        if 0 not in source.key.hashes or self.criteria.leading(source.key) or not source.key.fits(last):
            return None
        lower, upper = self.criteria.shard.hashes(source.key)
        return float((last[0] - (lower or 0)) / ((upper or 2**64) - (lower or 0)))

    def _without_empty_rows(self, entries: list[Entry]) -> list[Entry]:
        if None not in map(itemgetter(2), entries):
            return entries
        if self.scope or self.criteria.keys is None:
            return [entry for entry in entries if entry.payload is not None]
        absent = [entry.key for entry in entries if entry.payload is None]
        self._first_absent = self._first_absent if self._absent else absent[0]
        self._absent += len(absent)
        return entries

    def _within_limit(self, entries: list[Entry]) -> list[Entry]:
        if self.criteria.limit is None:
            return entries
        kept = []
        for entry in entries:
            if self._room:
                kept.append(entry)
                self._room -= entry.payload is not None
        return kept

    def _filter(self, where: Where, entries: list[Entry]) -> Page:
        codecs = {state: self.codec(state) for state in set(map(itemgetter(0), entries))}
        values = decode_each(codecs, entries) if where.needs_value else [None] * len(entries)
        selected, rejected = [], []
        for entry, value in zip(entries, values, strict=True):
            if not self._room:
                break
            if where.needs_value and entry.payload is None:
                matches: bool | None = False
            else:
                matches = self._evaluate(where, entry, codecs[entry.state], value)
            if matches:
                selected.append(entry)
            elif matches is False and where.needs_value:
                rejected.append(entry)
            self._room -= matches is not False and entry.payload is not None
        return Page(selected, rejected)

    def _evaluate(self, where: Where, entry: Entry, codec: Codec, value: Value) -> bool | None:
        """None for a bad row."""
        if isinstance(value, DecodeError):
            self.bad_rows.add(value)
            return None
        try:
            matches = where.matches(entry, codec, value)
        except UserCodeError as error:
            self._failures += 1
            if self._failures >= _HOPELESS and not self._successes:
                raise error.reworded(f"{error}\nIt raised on every key so far. Fix it.") from error.__cause__
            self.bad_rows.add(error)
            return None
        self._successes += 1
        return matches

    def finish(self, consequence: str = "", expects_values: bool = True) -> None:
        """Point out what may be a typo, and raise DecodeError if there were bad rows."""
        if self.state is not None:
            if self._absent and expects_values:
                others = f", and nor have {counted(self._absent - 1, 'other named key')}"
                warn(
                    f"{self.state.name_key(self._first_absent)} has no value{others if self._absent > 1 else ''}."
                )
            if self._room and self._found <= (self._absent if expects_values else 0):
                names.warn_if_unused(self.catalog, self.state)
        self.bad_rows.raise_if_any(consequence)


def by_key(row: KeyedRow | Entry) -> bytes:
    return order.encode(row[1])


def unpack(rows: Sequence[KeyedRow]) -> Iterator[list[Entry]]:
    """An entry for each row, in order. They come in several pages if they unpack to more than one."""
    streams = {
        state: state.entries([row[1] for row in own], [row[2] for row in own])
        for state, own in by_state(rows).items()
    }
    if len(streams) == 1:
        return streams[rows[0][0]]
    entries = {state: itertools.chain.from_iterable(pages) for state, pages in streams.items()}
    return paging.in_pages((next(entries[row[0]]) for row in rows), lambda entry: len(entry.payload or b""))


def by_state(rows: Sequence[paging.Item]) -> dict[StateSpec, list[paging.Item]]:
    """Rows or entries, sorted into their states."""
    states = list(map(itemgetter(0), rows))  # type: ignore[arg-type]
    if len(set(states)) == 1:
        return {states[0]: list(rows)}
    found: dict[StateSpec, list[paging.Item]] = {}
    for state, row in zip(states, rows, strict=True):
        found.setdefault(state, []).append(row)
    return found


def decode_each(codecs: dict[StateSpec, Codec], entries: Sequence[Entry]) -> list[Value]:
    """A value or a DecodeError for each entry, with a state's entries parsed together."""
    values = {state: iter(state.decode_each(codecs[state], own)) for state, own in by_state(entries).items()}
    return [next(values[entry.state]) for entry in entries]


def _whole_keys(pages: Iterator[list[Entry]]) -> Iterator[list[Entry]]:
    """The same entries, with no key parted between two pages."""
    carried: list[Entry] = []
    for page in filter(None, pages):
        page = carried + page
        cut, last = len(page) - 1, by_key(page[-1])
        while cut and by_key(page[cut - 1]) == last:
            cut -= 1
        carried = page[cut:]
        yield page[:cut]
    yield carried
