"""Where the rows of a scope lie, and reading those that some criteria may select.

A source is a state that is read from one stretch of one table. The wildcard state `computation/*` is the
source of all that a computation keeps in `states`, so each table is read once however many states it holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from flowstate.flow import order, tables, yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.text import printable_name
from flowstate.flow.yson import Value
from flowstate.selecting.criteria import Criteria
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.store import Row, Span

# A row with its state and key. The row is None for a named key that has none.
KeyedRow = tuple[StateSpec, StoredKey, Row | None]

# How many keys are read one by one before we try whether a page holds several.
_READ_SINGLY = 8


def sources_of(catalog: Catalog, scope: Scope) -> list[list[StateSpec]]:
    """The sources of a scope. Those of one computation that are keyed alike are in one list."""
    labelled = names.labelled(catalog, scope)
    whole = [*_stored_computations(catalog), ""] if scope.whole else scope.computations
    found = {printable_name(name): catalog.stored(name, ANY_NAME) for name in whole}
    for state in labelled:
        if not state.owns_table:
            is_alone = state.computation not in found
            found[state.computation] = state if is_alone else catalog.stored(state.computation, ANY_NAME)
    external = {state.address: state for state in reversed(labelled) if state.owns_table}
    alike: dict[tuple[str, KeySchema], list[StateSpec]] = {}
    for source in [*found.values(), *map(catalog.usable, reversed(external.values()))]:
        alike.setdefault((source.computation, source.key), []).append(source)
    return sorted(alike.values(), key=lambda sources: (not sources[0].computation, sources[0].computation))


def _stored_computations(catalog: Catalog) -> Iterator[Value]:
    """The computations that have rows, removed ones too. It reads one row of each."""
    table, lower = tables.states(catalog.spec.path), "\0"
    while rows := catalog.store.read(table, Span(lower=lower), 1, keys_only=True).rows:
        yield (name := rows[0]["computation_id"])
        lower = yson.from_bytes(yson.to_bytes(name) + b"\0")


def read(
    catalog: Catalog, source: StateSpec, scope: Scope | None, criteria: Criteria, stamped: bool
) -> Iterator[list[KeyedRow]]:
    """A source's rows that may be selected, in key order. `criteria.key_tests` decides. A page may be empty."""
    if criteria.keys is not None and not source.is_wildcard:
        keys = criteria.keys.in_order(source)
        return _look_up(catalog, source, filter(source.can_hold, keys) if scope else keys, stamped)
    if criteria.keys is not None:
        pages = _skip_scan(catalog, source, filter(source.can_hold, criteria.keys.in_order(source)), stamped)
    else:
        pages = paging.scan(catalog.store, source.table, criteria.span(source), stamped)
    return (_keyed(catalog, source, scope, rows) for rows in pages)


def _keyed(catalog: Catalog, source: StateSpec, scope: Scope | None, rows: list[Row]) -> list[KeyedRow]:
    if scope is None or not source.is_wildcard:
        return list(zip(itertools.repeat(source), map(source.key_of, rows), rows, strict=False))
    states = {
        name: state
        for name in {row.get("name") for row in rows}
        if (state := catalog.stored(rows[0].get("computation_id", ""), name)).is_in(scope)
    }
    return [(own, source.key_of(row), row) for row in rows if (own := states.get(row.get("name")))]


def _look_up(
    catalog: Catalog, state: StateSpec, keys: Iterator[StoredKey], stamped: bool
) -> Iterator[list[KeyedRow]]:
    for page in paging.in_pages(keys, lambda _: 0):
        waiting = iter(page)
        for rows in catalog.look_up_rows(state, page, stamped=stamped):
            yield [(state, next(waiting), row) for row in rows]


def _skip_scan(
    catalog: Catalog, source: StateSpec, keys: Iterator[StoredKey], stamped: bool
) -> Iterator[list[Row]]:
    """At least the rows of some sorted keys, where lookups cannot find them since their names are unknown.

    Keys that lie far apart are read one by one. Where a page holds several, we read on from the next
    wanted key, so it never takes many more requests than a scan.
    """
    size, singly, after = paging.PageSize(), _READ_SINGLY, None
    waiting = ([key] for key in keys)  # In lists, since a stray key may be None.
    wanted = next(waiting, None)
    while wanted:
        (key,) = wanted
        is_single = singly > 0 or type(key) is not list or not key
        span = source.span_of_key(key) if is_single else source.span(lower=key[0])
        asked = size.rows
        page, more = paging.read_page(
            catalog.store, source.table, replace(span, after=after), size, stamped=stamped
        )
        yield page.rows
        after = paging.row_key(source.table, page.rows[-1]) if page.rows else after
        if is_single:
            if more is None:
                wanted, singly = next(waiting, None), singly - 1
            continue
        if more is None:
            return
        last, passed = order.encode(source.key_of(page.rows[-1])), 0
        while wanted and order.encode_prefix_end(wanted[0]) <= last:
            wanted, passed = next(waiting, None), passed + 1
        if passed == 1 and size.rows <= asked:
            singly = _READ_SINGLY
