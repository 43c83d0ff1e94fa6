"""The first step of reading a selection: fetching the rows whose keys pass its filters, with no value decoded."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from flowstate import cancelling
from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.reporting import spelled, warn
from flowstate.selecting import key_filter, sources
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_filter import KeyFilter
from flowstate.selecting.pages import by_key
from flowstate.selecting.sources import KeyedRow
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec
from flowstate.storage import paging

if TYPE_CHECKING:
    from flowstate.selecting.named_keys import KeySet


class RowScan:
    """Reads the stored rows of one or more states whose keys pass the user's filters, without unpacking values.

    `context` is a wider set of states, whose rows for the same keys are read too. With `stamped`, rows have their write
    times. A scan that `writes` refuses what a reader is only warned of.
    """

    def __init__(
        self,
        catalog: Catalog,
        states: StateSpec | Scope,
        criteria: Criteria,
        context: Scope | None,
        stamped: bool,
        writes: bool,
    ) -> None:
        if writes:
            criteria.check_is_for_writing()
        self.catalog = catalog
        self.criteria = criteria
        self.state = states if isinstance(states, StateSpec) else None
        self.scope = states if isinstance(states, Scope) else None
        self.context = context or self.scope
        self._stamped = stamped or criteria.needs_write_times
        self._writes = writes

    @cached_property
    def every_source(self) -> list[list[StateSpec]]:
        return [[self.state]] if self.state else sources.sources_of(self.catalog, self.context or Scope())

    @property
    def key_columns(self) -> list[str]:
        """The names of the key columns in any of the states being read, each once."""
        return list(dict.fromkeys(name for alike in self.every_source for name in alike[0].key.names))

    @cached_property
    def key_sets(self) -> list[KeySet]:
        """The lists of keys that the user has given, parsed for the states being read.

        A selected key must be in them all.
        """
        needs_names = self.scope is not None and (
            self.scope.any_computation or len({alike[0].computation for alike in self.every_source}) > 1
        )
        if needs_names:
            key_filter.check_is_keyed_alike(self.criteria)
        named = filter(None, (self.criteria.keys, *self.criteria.more_keys))
        return [keys.read_for(list(itertools.chain(*self.every_source)), needs_names) for keys in named]

    @property
    def named_keys(self) -> KeySet | None:
        """The user's first list of keys, which decides which rows are fetched. None if no keys were listed."""
        return self.key_sets[0] if self.key_sets else None

    @cached_property
    def looks_only_at_keys(self) -> bool:
        where = self.criteria.where
        needs_rows = where is not None and any(where.needs_row(alike[0].key) for alike in self.every_source)
        return not self.criteria.is_by_age and not needs_rows

    def check_looks_only_at_keys(self, job: str) -> None:
        if not self.looks_only_at_keys or self.criteria.limit is not None:
            raise UsageError(
                f"{job} selects by the key alone: not by age or by a limit, and not by "
                f"{spelled('a where', '--where')} that uses value, size or written_at."
            )

    def sources(self, names_left_out: bool = True) -> list[list[StateSpec]]:
        """The states to read, grouped by computation and key schema.

        It warns of those that the criteria leave out, and of timers that cannot be seen.
        """
        reasons = key_filter.left_out(
            self.criteria, [alike[0] for alike in self.every_source], self.named_keys
        )
        kept = [alike for alike in self.every_source if alike[0] not in reasons]
        for reason in dict.fromkeys(reasons.values()) if names_left_out else ():
            left = [
                source for alike in self.every_source if reasons.get(alike[0]) == reason for source in alike
            ]
            if labels := ", ".join(self._labels(left)):
                warn(f"Left out, since {reason}: {labels}.")
        computations = [alike[0].computation for alike in kept]
        if (self.criteria.is_by_age or self.context != self.scope) and len(set(computations)) < len(kept):
            raise UsageError(
                "An external table here is keyed otherwise than its computation, so a key's states cannot be "
                "judged together. Name one state at a time, and clear timers by themselves."
            )
        for source in itertools.chain(*kept):
            if source.is_timers:
                self.catalog.sees_timers(source.computation, self._writes)
        return kept

    def _labels(self, left: Sequence[StateSpec]) -> Iterator[str]:
        for source in left:
            declared = self.catalog.spec.computations.get(source.computation)
            if declared and declared.internal_states and source.name == ANY_NAME:
                yield from (source.computation + name for name in declared.internal_states)
            elif not source.is_timers or self.catalog.timer_streams(source.computation):
                yield source.label if source.computation or not source.is_wildcard else "partition states"

    def rows(self, alike: Sequence[StateSpec]) -> Iterator[list[KeyedRow]]:
        """Read the rows whose keys pass the filters, from states with the same key columns, merged in key order.

        They come in pages, with their values still packed.
        """
        streams = [self._rows_of(source) for source in alike]
        if len(streams) == 1:
            return streams[0]
        return (sorted(itertools.chain(*pieces), key=by_key) for pieces in paging.aligned(streams, by_key))

    def write_times(self, since: int) -> Iterator[list[KeyedRow]]:
        """List the rows that this scan would read, without values and in no order, to find those written after `since`.

        Such a row has the flag IS_NEWER.
        """
        catalog = self.catalog.written_since(since)
        for source in itertools.chain(*self.sources(names_left_out=False)):
            yield from self._rows_of(source, catalog)

    def _rows_of(self, source: StateSpec, catalog: Catalog | None = None) -> Iterator[list[KeyedRow]]:
        if (bounds := self.criteria.bounds(source.key)) is None:
            return
        keys = KeyFilter(self.criteria, source, self.named_keys)
        tests, count = keys.tests(), 0
        pages = sources.read(catalog or self.catalog, source, self.context, keys, bounds, self._stamped)
        for rows in pages:
            cancelling.check_current()
            count += len(rows)
            self.catalog.report(f"Reading {source.label}", count, self._fraction(source, bounds, rows))
            for test in tests:
                rows = [row for row in rows if test(source.owner(row[1]))]
            yield [row for row in rows if row[2] is not None] if self.scope else rows

    def _fraction(self, source: StateSpec, bounds: tuple[Value, Value], rows: list[KeyedRow]) -> float | None:
        """Estimate a scan's progress, from 0 to 1, by the hash of the last key read. None if it cannot be told.

        This works because hashes are spread evenly.
        """
        last = source.owner(rows[-1][1]) if rows else []
        if 0 not in source.key.hashes or self.criteria.prefix or not source.key.fits(last):
            return None
        lower, upper = bounds
        return min(max(float((last[0] - (lower or 0)) / ((upper or 2**64) - (lower or 0))), 0.0), 1.0)
