"""Reading the keys and values that a user has selected, a page at a time. Every command over many keys uses it."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from flowstate import cancelling
from flowstate.errors import DecodeError, UserCodeError
from flowstate.flow.keys import StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.reporting import BadRows, counted, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_filter import further_tests
from flowstate.selecting.pages import Keyed, by_key, decode_each, unpack, whole_keys
from flowstate.selecting.row_scan import RowScan
from flowstate.selecting.sources import KeyedRow
from flowstate.selecting.where import AllOf, Where
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.store import WRITTEN_AT
from flowstate.values.codec import Codec

# An expression that raises on this many keys, and has worked on none, is itself wrong.
_HOPELESS = 20


class Page(NamedTuple):
    """One batch of a scan's results: all the rows that were `read`, those `selected`, and those `rejected` by `where`.

    `bystanders` are unselected rows whose mere existence decides whether their key is selected, so a write depends on
    them.
    """

    selected: list[Entry]
    rejected: Sequence[Entry]
    read: list[Entry]
    bystanders: Sequence[Entry] = ()


@dataclass(frozen=True)
class Seen:
    """A scan's counts: the entries `found`, and the keys that the user listed and that have no value (`absent`).

    `first_absent` is the first of those keys, for a warning.
    """

    found: int
    absent: int
    first_absent: StoredKey


class Scan(RowScan):
    """Reads the keys and values that a user has selected: it unpacks rows, and applies the filters on age and value.

    For a write that `creates` keys, a listed key with no value counts against the limit. Call `finish` afterwards.
    """

    def __init__(
        self,
        catalog: Catalog,
        states: StateSpec | Scope,
        criteria: Criteria,
        *,
        context: Scope | None = None,
        stamped: bool = False,
        writes: bool = False,
        creates: bool = False,
    ) -> None:
        super().__init__(catalog, states, criteria, context, stamped, writes)
        self.bad_rows = BadRows()
        self._creates = creates
        self._room = sys.maxsize if criteria.limit is None else criteria.limit
        self._found = self._absent = self._failures = self._successes = 0
        self._first_absent: StoredKey = None
        self._further_tests: dict[StateSpec, list[Callable[[StoredKey], object]]] = {}

    def codec(self, state: StateSpec) -> Codec:
        """The codec that decodes a state's values.

        Among several states, the user's is only for those that it can read.
        """
        if self.scope is None:
            return self.catalog.codec(state)
        return state.named_codec(self.catalog.choices) or state.own_codec

    def pages(self) -> Iterator[Page]:
        """Read the selected keys with their values, in key order, in pages that never split one key's rows.

        In a scan of one state, a key that the user listed and that has no value is an entry with no payload.
        """
        where = self.criteria.where
        for alike in self.sources() if self._room else ():
            pages = (entries for rows in self.rows(alike) for entries in unpack(rows))
            for read in whole_keys(pages) if self.scope else pages:
                entries = read = self._without_empty_rows(read)
                if self.scope is not None:
                    entries = self._in_scope(self.scope, entries)
                if self.criteria.is_by_age:
                    entries = self._of_the_age(entries)
                entries = self._named(entries)
                selected, rejected = (
                    self._filter(where, entries) if where else (self._within_limit(entries), [])
                )
                self._found += len(selected)
                yield Page(selected, rejected, read, self._bystanders(read, selected))
                if not self._room:
                    return

    def _bystanders(self, read: list[Entry], selected: list[Entry]) -> list[Entry]:
        if not (self._writes and self.scope and (self.criteria.is_by_age or self.context != self.scope)):
            return []
        chosen = set(map(id, selected))
        return [entry for entry in read if id(entry) not in chosen and not entry.state.is_timers]

    def all_rows(self) -> Iterator[Sequence[KeyedRow]]:
        """Read the selected rows as stored, in pages, for a command that need not unpack or merge them."""
        if not self.looks_only_at_keys or self.criteria.limit is not None:
            return ([(entry.state, entry.key, entry.row) for entry in page.selected] for page in self.pages())
        return (rows for alike in self.sources() for source in alike for rows in self.selected_rows(source))

    def selected_rows(self, source: StateSpec) -> Iterator[list[KeyedRow]]:
        """Read one state's selected rows as stored, in pages.

        The filters must look only at keys, not at ages or values.
        """
        return self._selected(self.rows([source]))

    def selected_write_times(self, source: StateSpec, since: int) -> Iterator[list[KeyedRow]]:
        """List one state's selected rows without values, in pages, with IS_NEWER set on those written after `since`."""
        return self._selected(self._rows_of(source, self.catalog.written_since(since)))

    def _selected(self, pages: Iterator[list[KeyedRow]]) -> Iterator[list[KeyedRow]]:
        where = self.criteria.where
        for read in pages:
            rows = self._named(read)
            if where:
                rows = [
                    row for row in rows if self._evaluate(where, Entry(row[0], row[1], None, row[2]), None)
                ]
            yield rows

    def _named(self, rows: list[Keyed]) -> list[Keyed]:
        """Drop the rows that a key file lists only for other states, or that a narrowed selection's filters reject.

        These tests come after the reading, so that a move counts the rows that they reject as seen, and not as late.
        """
        for keys in self.key_sets:
            if keys.names_states:
                rows = [row for row in rows if keys.names(row[0], row[1])]
        if self.criteria.more_keys or self.criteria.more_prefixes or self.criteria.more_shards:
            rows = [row for row in rows if self._passes_further_tests(row[0], row[1])]
        return rows

    def _passes_further_tests(self, state: StateSpec, key: StoredKey) -> bool:
        if state not in self._further_tests:
            self._further_tests[state] = further_tests(self.criteria, state, self.key_sets[1:])
        return all(test(state.owner(key)) for test in self._further_tests[state])

    def _without_empty_rows(self, entries: list[Entry]) -> list[Entry]:
        if None not in map(itemgetter(2), entries):
            return entries
        if not (self.state and self.named_keys and self.named_keys.is_whole(self.state)):
            return [entry for entry in entries if entry.payload is not None]
        for entry in entries:
            if entry.payload is None and self._passes_further_tests(entry.state, entry.key):
                self._first_absent = self._first_absent if self._absent else entry.key
                self._absent += 1
        if self.criteria.needs_a_value:
            return [entry for entry in entries if entry.payload is not None]
        return entries

    def _in_scope(self, scope: Scope, entries: list[Entry]) -> list[Entry]:
        """Keep the entries of the states that the user asked for, and drop those of states that were read alongside.

        Timers are left out of a selection by value or age, since they have neither.
        """
        takes_timers = self.looks_only_at_keys
        states = {state for state in set(map(itemgetter(0), entries)) if state.is_in(scope)}
        return [
            entry
            for entry in entries
            if entry.state in states and (takes_timers or not entry.state.is_timers)
        ]

    def _of_the_age(self, entries: list[Entry]) -> list[Entry]:
        """Keep the entries of the keys whose last write passes `older_than` and `newer_than`.

        A key with no write time has no age, and is dropped.
        """
        before, after, kept = self.criteria.written_before, self.criteria.written_after, []
        for _, group in itertools.groupby(entries, by_key if self.scope else id):
            own = list(group)
            newest = max(entry.row.get(WRITTEN_AT, math.inf) if entry.row else math.inf for entry in own)
            if (
                newest < math.inf
                and (before is None or newest < before)
                and (after is None or newest >= after)
            ):
                kept += own
        return kept

    def _within_limit(self, entries: list[Entry]) -> list[Entry]:
        if self.criteria.limit is None:
            return entries
        kept = []
        for entry in entries:
            if self._room:
                kept.append(entry)
                self._room -= self._creates or entry.payload is not None
        return kept

    def _filter(self, where: Where | AllOf, entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        values = decode_each(self.codec, entries) if where.needs_value else [None] * len(entries)
        selected, rejected = [], []
        for entry, value in zip(entries, values, strict=True):
            if not self._room:
                break
            matches = (
                False
                if entry.payload is None and not self.looks_only_at_keys
                else self._evaluate(where, entry, value)
            )
            if matches:
                selected.append(entry)
            elif matches is False and where.needs_value:
                rejected.append(entry)
            self._room -= matches is not False and (self._creates or entry.payload is not None)
        return selected, rejected

    def selects_key_of(self, entry: Entry) -> bool:
        """Whether the user's filters select a fetched row's key by the key alone, as for a key that has only timers.

        It is false if a filter looks at values or ages.
        """
        where = self.criteria.where
        return (
            self.looks_only_at_keys
            and self._passes_further_tests(entry.state, entry.key)
            and (where is None or bool(self._evaluate(where, entry, None)))
        )

    def _evaluate(self, where: Where | AllOf, entry: Entry, value: Value) -> bool | None:
        """Whether an entry passes the user's `where`. None if it does not decode, or the test raises on it."""
        cancelling.check_current()
        codec, matches = self.codec(entry.state), True
        try:
            for condition in where.conditions:
                if condition.needs_value and isinstance(value, DecodeError):
                    self.bad_rows.add(value)
                    return None
                if not (matches := condition.evaluate(entry, codec, value, bool)):
                    break
        except UserCodeError as error:
            self._failures += 1
            if self._failures >= _HOPELESS and not self._successes:
                raise error.wrapped(after="\nIt raised on every key so far. Fix it.") from error.__cause__
            self.bad_rows.add(error)
            return None
        self._successes += 1
        return matches

    @property
    def seen(self) -> Seen:
        return Seen(self._found, self._absent, self._first_absent)

    def add(self, seen: Seen) -> None:
        """Add a worker's counts of found and absent keys to this scan's, so that its warnings cover all ranges."""
        self._first_absent = self._first_absent if self._absent else seen.first_absent
        self._found += seen.found
        self._absent += seen.absent

    def finish(self, consequence: str = "", expects_values: bool = True) -> None:
        """End a scan: warn of listed keys with no value, or of a state's name that may be a typo.

        It raises DecodeError or UserCodeError if some rows could not be read or tested.
        """
        if self.state is not None:
            if self._absent and (
                expects_values or self.criteria.needs_a_value or not self.looks_only_at_keys
            ):
                others = f", and nor have {counted(self._absent - 1, 'other named key')}"
                warn(
                    f"{self.state.name_key(self._first_absent)} has no value{others if self._absent > 1 else ''}."
                )
            if self._room and self._found <= (self._absent if expects_values else 0):
                names.warn_if_unused(self.catalog, self.state)
        self.bad_rows.raise_if_any(consequence)
