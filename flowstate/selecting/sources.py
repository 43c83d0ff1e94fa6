"""Fetching the rows of selected states from their tables: by a full scan, by key ranges or by lookups.

A source is a state that is read from one stretch of one table. The wildcard state `computation/*` is the
source of all that a computation keeps in `states`, so each table is read once however many states it holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from flowstate.flow import order, tables
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.scope import Scope
from flowstate.flow.text import printable_name
from flowstate.flow.yson import Value
from flowstate.selecting.key_filter import KeyFilter
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.store import Row

if TYPE_CHECKING:
    from flowstate.selecting.only_keys import OnlyKeys

# A row with its state and key. The row is None for a named key that has none.
KeyedRow = tuple[StateSpec, StoredKey, Row | None]

# Up to this many ranges are read one by one, and so are this many more after a page that held only one.
_READ_SINGLY = 8


def sources_of(catalog: Catalog, scope: Scope) -> list[list[StateSpec]]:
    """Work out what to read for a set of states, so that several that lie together in a table take only one pass.

    Each result stands for one range of a table's rows. Those with the same computation and key columns are in one list.
    """
    labelled, whole = names.labelled(catalog, scope), list(scope.computations)
    if scope.whole:
        stored = paging.computations(catalog.store, tables.states(catalog.spec.path))
        whole = [*catalog.spec.computations, *stored, ""]
    found = {printable_name(name): catalog.stored(name, ANY_NAME) for name in whole}
    for state in labelled:
        if not state.owns_table:
            is_alone = state.computation not in found
            found[state.computation] = state if is_alone else catalog.stored(state.computation, ANY_NAME)
    external = {state.address: state for state in reversed(labelled) if state.owns_table}
    alike: dict[tuple[str, KeySchema], list[StateSpec]] = {}
    for source in [
        *found.values(),
        *map(catalog.usable, reversed(external.values())),
        *map(catalog.timers, scope.timers),
    ]:
        alike.setdefault((source.computation, source.key), []).append(source)
    return sorted(alike.values(), key=lambda sources: (not sources[0].computation, sources[0].computation))


def read(
    catalog: Catalog,
    source: StateSpec,
    scope: Scope | None,
    keys: KeyFilter,
    bounds: tuple[Value, Value],
    stamped: bool,
) -> Iterator[list[KeyedRow]]:
    """Fetch the rows of a state that the key filter may select, in key order: by a scan, by ranges or by lookups.

    The caller must still apply the filter's tests. A page may be empty.
    """
    if (starts := keys.starts()) is None:
        pages = paging.scan(catalog.store, source.table, source.span((), *bounds), stamped)
    elif keys.is_by_lookup:
        return _look_up(catalog, source, filter(source.can_hold, starts) if scope else starts, stamped)
    elif keys.only is not None:
        pages = _look_up_ranges(catalog, source, filter(source.can_hold, starts), keys.only, stamped)
    else:
        starts = filter(source.can_hold, starts) if keys.are_whole_keys else starts
        pages = read_ranges(catalog, source, starts, keys.are_whole_keys, stamped)
    return (_keyed(catalog, source, scope, rows) for rows in pages)


def _keyed(catalog: Catalog, source: StateSpec, scope: Scope | None, rows: list[Row]) -> list[KeyedRow]:
    if scope is None or source.name != ANY_NAME:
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
        for rows in catalog.rows.look_up_rows(state, page, stamped=stamped):
            yield [(state, next(waiting), row) for row in rows]


def _look_up_ranges(
    catalog: Catalog, source: StateSpec, starts: Iterator[StoredKey], only: OnlyKeys, stamped: bool
) -> Iterator[list[Row]]:
    """Fetch all the rows of `only` a few keys, each of which may have several.

    It lists the rows' keys first and then looks them up, so that no other key's value is read.
    """
    listing = catalog.written_since(0)
    fetch, size = partial(catalog.store.lookup, source.table, stamped=stamped), paging.PageSize()
    for rows in read_ranges(listing, source, starts, are_whole=True):
        owners = (order.encode(source.owner(source.key_of(row))) for row in rows)
        wanted = [
            paging.row_key(source.table, row) for row, key in zip(rows, owners, strict=True) if only.has(key)
        ]
        yield from (list(filter(None, found)) for found in paging.look_up(fetch, wanted, size))


def read_ranges(
    catalog: Catalog, source: StateSpec, starts: Iterator[StoredKey], are_whole: bool, stamped: bool = False
) -> Iterator[list[Row]]:
    """Read a state's rows whose keys begin with one of some sorted `starts`, each once. Others may come too."""
    first = list(itertools.islice(starts, _READ_SINGLY + 1))
    if len(first) == 1:
        span = source.span_of_key(first[0]) if are_whole else source.span(first[0])
        return paging.scan(catalog.store, source.table, span, stamped)
    singly = _READ_SINGLY if len(first) <= _READ_SINGLY else 0
    pages = _skip_scan(catalog, source, itertools.chain(first, starts), are_whole, singly, stamped)
    name = source.span().name
    return pages if name is None else ([row for row in rows if row.get("name") == name] for rows in pages)


def _skip_scan(
    catalog: Catalog,
    source: StateSpec,
    starts: Iterator[StoredKey],
    are_whole: bool,
    singly: int,
    stamped: bool,
) -> Iterator[list[Row]]:
    """Fetch the rows under many sorted key prefixes (`starts`), by a scan that skips to the next after each page.

    So it takes no more requests than a full scan would. Where prefixes lie far apart, each is read by itself.
    """
    size, after = paging.PageSize(), None
    waiting = ([start] for start in starts)  # In lists, since a stray key may be None.
    wanted = next(waiting, None)
    while wanted:
        (start,) = wanted
        is_single = singly > 0 or type(start) is not list or not start
        if is_single:
            span = source.span_of_key(start) if are_whole else source.span(start)
        else:
            span = source.span(lower=start[0])
        asked, span = size.rows, replace(span, after=after, name=None)
        page, more = paging.read_page(catalog.store, source.table, span, size, stamped=stamped)
        yield page.rows
        after = paging.row_key(source.table, page.rows[-1]) if page.rows else after
        if is_single:
            if more is None:
                wanted, singly = next(waiting, None), singly - 1
            continue
        if more is None:
            return
        last, passed = order.encode(source.owner(source.key_of(page.rows[-1]))), 0
        while wanted and order.encode_prefix_end(wanted[0]) <= last:
            wanted, passed = next(waiting, None), passed + 1
        if passed == 1 and size.rows <= asked:
            singly = _READ_SINGLY
