"""Scanning a table, and looking up any number of keys, in pages that are bounded in rows and in bytes."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from flowstate import clock
from flowstate.flow import yson
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.storage.store import Page, ReadLimitError, Row, RowKey, Span, Store

Item = TypeVar("Item")

PAGE_ROWS = 5_000
PAGE_BYTES = 4 * MIB
_FIRST_ROWS, _GROWTH = 4, 16
_FIRST_KEYS = 32
# A state that has less than this share of a table's rows is read by lookups, and not by a query's filter.
_RARE = 1 / 16
_ROWS_READ = 10_000
_JOIN_SECONDS = 2


class PageSize:
    """The number of rows to ask a table for in the next request, adapted to the size of the rows seen so far.

    It starts small, since one value may be 16 MiB.
    """

    def __init__(self, rows: int = _FIRST_ROWS) -> None:
        self.rows = rows
        self._most = max(rows, PAGE_ROWS)

    def learn(self, page: Page) -> None:
        """Adjust the number of rows to ask for, so that rows like those of this page would fill about PAGE_BYTES."""
        if page.rows:
            fitting = len(page.rows) * PAGE_BYTES // page.size
            self.rows = max(1, min(self._most, self.rows * _GROWTH, fitting))

    def halve(self) -> None:
        """Halve the number of rows to ask for, and never grow past that again."""
        self._most = self.rows = self.rows // 2


def look_up(
    fetch: Callable[[Sequence[RowKey]], Page], keys: Sequence[RowKey], size: PageSize
) -> Iterator[list[Any]]:
    """Look up any number of keys by calling `fetch` on a page of them at a time.

    Gives pages with a row or None for each key, in order.
    """
    at = 0
    while at < len(keys):
        page = fetch(keys[at : at + size.rows])
        size.learn(page)
        at += len(page.rows)
        yield page.rows


def scan(store: Store, table: Table, span: Span, stamped: bool = False) -> Iterator[list[Row]]:
    """Read all the rows in a key range of a table, as pages in key order. With `stamped`, rows have their write times.

    For a live pipeline, the next page is fetched while this one is used.
    """
    pages = _scan(store, table, span, stamped)
    return _one_ahead(pages) if store.location.is_live else pages


def computations(store: Store, table: Table) -> Iterator[Value]:
    """The names of the computations that have rows in one of Flow's tables. It reads one row of each."""
    lower = "\0"
    while rows := store.read(table, Span(lower=lower), 1, keys_only=True).rows:
        yield (name := rows[0]["computation_id"])
        lower = yson.from_bytes(yson.to_bytes(name) + b"\0")


def walk_keys(store: Store, table: Table, span: Span) -> Iterator[list[Row]]:
    """Read only the key columns of all the rows in a key range of a table, as pages in key order."""
    size, after = PageSize(_FIRST_KEYS), span.after
    while True:
        page, after = read_page(store, table, replace(span, after=after), size, keys_only=True)
        yield page.rows
        if after is None:
            return


def _scan(store: Store, table: Table, span: Span, stamped: bool) -> Iterator[list[Row]]:
    """Read all the rows in a key range of a table, as pages, keeping only those of the state `span.name` if it is set.

    Rows that a query's filter drops count against the cluster's limit on rows read, so a filter suits only a common
    name. For a rare one, and until we know which it is, we read keys and look up those that have the name.
    """
    size, key_size = PageSize(), PageSize(_FIRST_KEYS)
    share = 0.0 if span.name is not None and store.location.is_live else 1.0
    while True:
        if share >= _RARE:
            size.rows = min(size.rows, int(_ROWS_READ * share))
            try:
                page, after = read_page(store, table, span, size, stamped=stamped)
            except ReadLimitError:
                if span.name is None:
                    raise
                share = 0.0
                continue
            yield page.rows
        else:
            page, after = read_page(store, table, replace(span, name=None), key_size, keys_only=True)
            keys = [key for row in page.rows if (key := row_key(table, row))[-1] == span.name]
            share = len(keys) / max(len(page.rows), 1)
            if not keys:
                yield []  # An empty page lets the caller report progress.
            for rows in look_up(partial(store.lookup, table, stamped=stamped), keys, size):
                yield list(filter(None, rows))
        if after is None:
            return
        span = replace(span, after=after)


def read_page(
    store: Store, table: Table, span: Span, size: PageSize, **options: bool
) -> tuple[Page, RowKey | None]:
    """Read the first page of a key range of a table, and give it with the key to go on from, or None at the end.

    If the cluster's limit on rows is hit, the page's `size` is halved.
    """
    while True:
        try:
            page = store.read(table, span, size.rows, **options)
        except ReadLimitError:
            if size.rows == 1:
                raise
            size.halve()
            if span.name is not None:
                raise  # The filter may be the cause, and the scan can do without it.
        else:
            has_more = page.is_cut or len(page.rows) == size.rows
            size.learn(page)
            return page, row_key(table, page.rows[-1]) if has_more else None


def row_key(table: Table, row: Row) -> RowKey:
    return [row.get(column.name) for column in table.keys]


def _one_ahead(pages: Iterator[Item]) -> Generator[Item, None, None]:
    """Pass on the same pages, fetching each next one in the background while the caller uses the current one."""
    outcome: list[Any] = []

    def fetch() -> None:
        try:
            outcome.append(next(pages, None))
        except Exception as error:
            outcome.append(error)

    page = next(pages, None)
    while page is not None:
        worker = clock.in_background(fetch)
        try:
            yield page
        finally:
            worker.join(_JOIN_SECONDS)
        worker.join()
        page = outcome.pop()
        if isinstance(page, Exception):
            raise page


def in_pages(items: Iterable[Item], weigh: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group items into lists, each ending at PAGE_ROWS items, or once their sizes by `weigh` reach PAGE_BYTES."""
    page: list[Item] = []
    weight = 0
    for item in items:
        page.append(item)
        weight += weigh(item)
        if len(page) == PAGE_ROWS or weight >= PAGE_BYTES:
            yield page
            page, weight = [], 0
    if page:
        yield page


def aligned(
    streams: Sequence[Iterator[list[Item]]], order: Callable[[Item], bytes]
) -> Iterator[list[list[Item]]]:
    """Walk several sorted streams of pages side by side. Each step gives every stream's items up to the same key.

    `order` gives an item's key.
    """
    pages: list[list[Item]] = [[] for _ in streams]
    while any(
        pages := [page or next(filter(None, stream), []) for page, stream in zip(pages, streams, strict=True)]
    ):
        horizon = min(order(page[-1]) for page in pages if page)
        cuts = [bisect.bisect_right(page, horizon, key=order) for page in pages]
        yield [page[:cut] for page, cut in zip(pages, cuts, strict=True)]
        pages = [page[cut:] for page, cut in zip(pages, cuts, strict=True)]
