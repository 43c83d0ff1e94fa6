"""`diff`: the keys whose values differ between two pipelines, found in one ordered pass."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import order
from flowstate.flow.scope import Scope
from flowstate.reading.coverage import Coverage
from flowstate.reading.difference import Difference, difference
from flowstate.reporting import BadRows, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_key, by_state
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import KeyedRow
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import stored_counterpart
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.values import codecs
from flowstate.values.codec import same_payload

# One key of one state, on both sides.
Pair = tuple[Entry, Entry]


def diff(
    first: Catalog, second: Catalog, states: Sequence[str], criteria: Criteria, with_timers: bool
) -> Iterator[Difference]:
    scope = _common_scope(first, second, states)
    if with_timers:
        scope = replace(
            scope, timers=names.with_timers(first, scope).timers | names.with_timers(second, scope).timers
        )
    _warn_of_other_keys(first, second, scope)
    return _differences(first, second, scope, criteria)


def _warn_of_other_keys(first: Catalog, second: Catalog, scope: Scope) -> None:
    for name in sorted(
        names.computations_in(first, scope) & first.spec.computations.keys() & second.spec.computations.keys()
    ):
        ours, theirs = (side.spec.computations[name].key for side in (first, second))
        if ours != theirs:
            warn(
                f"{name} is keyed differently on the two sides: {ours} and {theirs}. Keys are compared as they "
                "are stored, so a moved one shows as removed and added."
            )


def _differences(first: Catalog, second: Catalog, scope: Scope, criteria: Criteria) -> Iterator[Difference]:
    bad_rows = BadRows()
    for page in pairs(first, second, scope, criteria, writes=False):
        named = page[0][0].state.named_codec(first.choices)
        for old, new in page:
            if same_payload(named or codecs.UNNAMED, old.payload, new.payload):
                continue
            values = [entry.state.decode_each(named or codecs.RAW, [entry])[0] for entry in (old, new)]
            if errors := [value for value in values if isinstance(value, DecodeError)]:
                bad_rows.add(errors[0])
            else:
                yield difference(old.state, old.key, old.payload, new.payload, named)
    bad_rows.raise_if_any()


def _common_scope(first: Catalog, second: Catalog, states: Sequence[str]) -> Scope:
    """The states to compare: the named ones, each of which may be new or gone on one side.

    With no names, all that both sides hold.
    """
    scope = (
        names.on_either(first, second, states)
        if states
        else names.scope(first, ()).union(names.scope(second, ()))
    )
    labels, computations = scope.labels, scope.computations
    for catalog in (first, second):
        if (held := catalog.scope) is None:
            continue
        missing = {state.label for state in names.labelled(catalog, Scope(labels)) if not state.is_in(held)}
        partial = {name for name in computations if not held.includes_all_of(name)}
        if (missing or partial) and states and names.EVERY_STATE not in states:
            raise catalog.not_covered(
                ", ".join(sorted(missing) or [f"all of {name}" for name in sorted(partial)])
            )
        labels, computations = labels - missing, computations - partial
    if not (labels or computations or scope.whole):
        raise UsageError("These two hold no state in common, so there is nothing to compare.")
    return replace(scope, labels=labels, computations=computations)


def pairs(
    first: Catalog, second: Catalog, scope: Scope, criteria: Criteria, writes: bool
) -> Iterator[list[Pair]]:
    """Read two pipelines side by side, and pair up what each holds for every selected key that has a value in either.

    Each page is of one state. A key that a partial snapshot lacks altogether may just not have been copied, so it is
    left out: unless that snapshot is the side that is written, or the other side is a copy of its file. A write never
    takes a row that a partial snapshot lacks for deleted.
    """
    scans = [Scan(catalog, scope, criteria, writes=writes) for catalog in (first, second.quietly())]
    scans[0].check_looks_only_at_keys("A comparison")
    sides = [
        {source.source_name: source for alike in scan.sources(scan is scans[0]) for source in alike}
        for scan in scans
    ]
    is_copy = first.store.location.snapshot_id == second.store.location.snapshot_id
    is_silent = (
        first.store.is_partial and not writes and not is_copy,
        second.store.is_partial and (writes or not is_copy),
    )
    coverages = [
        Coverage(catalog, speaks_for_keys=not writes) if silent else None
        for catalog, silent in zip((first, second), is_silent, strict=True)
    ]
    for name in sides[0] | sides[1]:
        sources = [side.get(name) for side in sides]
        streams = [
            scan.selected_rows(source) if source else iter([])
            for scan, source in zip(scans, sources, strict=True)
        ]
        for left, right in paging.aligned(streams, _by_row):
            yield from _pair_up((left, right), (first, second), sources, coverages)
    scans[0].finish("Nothing was written." if writes else "")
    scans[1].finish("Nothing was written." if writes else "")


def _by_row(row: KeyedRow) -> bytes:
    """A sort key that gives a table's order of rows: by key, and then by a state's name or a timer's id."""
    return by_key(row) + order.encode((row[2] or {}).get(row[0].table.keys[-1].name))


def _pair_up(
    sides: Sequence[list[KeyedRow]],
    catalogs: Sequence[Catalog],
    sources: Sequence[StateSpec | None],
    coverages: Sequence[Coverage | None],
) -> Iterator[list[Pair]]:
    found = [{state.label: rows for state, rows in by_state(side).items()} for side in sides]
    for label, (example, *_) in (found[1] | found[0]).items():
        rows = [{order.encode(row[1]): row for row in side.get(label, ())} for side in found]
        states = [_on_side(example[0], *side) for side in zip(catalogs, sources, strict=True)]
        keys = {place: key for place, (_, key, _) in sorted((rows[1] | rows[0]).items())}
        for coverage, state, side in zip(coverages, states, rows, strict=True):
            if coverage:
                covered = coverage.among(state, [key for place, key in keys.items() if place not in side])
                keys = {place: key for place, key in keys.items() if place in side or place in covered}
        entries = [
            itertools.chain.from_iterable(
                state.entries(
                    list(keys.values()), [side[place][2] if place in side else None for place in keys]
                )
            )
            for state, side in zip(states, rows, strict=True)
        ]
        needs_old, needs_new = (
            coverage is not None and not coverage.speaks_for_keys for coverage in coverages
        )
        held = (
            (old, new)
            for old, new in zip(*entries, strict=True)
            if (old.payload or new.payload)
            and (old.payload or not needs_old)
            and (new.payload or not needs_new)
        )
        yield from paging.in_pages(held, lambda pair: sum(len(entry.payload or b"") for entry in pair))


def _on_side(state: StateSpec, catalog: Catalog, source: StateSpec | None) -> StateSpec:
    return (source or state) if state.owns_table else stored_counterpart(state, catalog)
