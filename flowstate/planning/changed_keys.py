"""Finding the keys that must be planned again because rows that a plan depends on were written after it was made."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter

from flowstate import cancelling
from flowstate.flow import order
from flowstate.runs.change import digest
from flowstate.runs.part import LOOKED
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import read_ranges
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.storage.store import IS_NEWER

_ROWS = "(state integer, key blob, primary key (state, key)) without rowid"
_TABLES = {
    "unlisted": _ROWS,  # Rows that the part depends on, and the scan has not met.
    "touched": _ROWS,  # Rows that were written, added or deleted.
    "touched_keys": _ROWS,  # Keys for which a state has gained or rewritten a row.
    "dirty": "(key blob primary key) without rowid",
}
# Each row that the part depends on, with whether it was there, and any digest of it.
_KNOWN = f"""(
    select state, key, before is not null was_there, null digest from changes
    union all select state, key, length(digest) > 0, digest from reads
    union all select state, key, 1, null from depends where kind < {LOOKED}
)"""
_UNLISTED = f"""
    select state, key, max(was_there), max(digest) from {_KNOWN} where (state, key) in unlisted
    group by state, key order by state, key
"""
# The keys whose groups depend on a changed row. A group that used only its own key has no row in `sources`.
_DEPENDENT = f"""
    select ifnull(sources.key, changes.key) from changes left join sources using (grp)
        where (state, changes.key) in touched
    union select ifnull(sources.key, reads.key) from reads left join sources using (grp)
        where (state, reads.key) in touched
    union select owner from depends where kind < {LOOKED} and (state, key) in touched
    union select owner from depends where kind >= {LOOKED} and (state, key) in touched_keys
"""


class _Unlisted:
    """Finds the keys of one state that a plan depends on but a fresh scan does not list, such as deleted ones.

    Both sets of keys come in order. Walking the two together takes half the time of storing the listed keys and joining
    them.
    """

    def __init__(self, copy: Database, state: int) -> None:
        statement = f"select key from {_KNOWN} where state = ? order by key"
        self._known = map(itemgetter(0), copy.stream(statement, state))
        self._page: list[bytes] = []

    def up_to(self, listed: list[bytes]) -> Iterator[bytes]:
        """The plan's keys that a scan has skipped, up to the last of the sorted keys that it has just `listed`."""
        met = set(listed)
        while page := self._page or list(itertools.islice(self._known, paging.PAGE_ROWS)):
            passed = bisect.bisect_right(page, listed[-1])
            self._page = page[passed:]
            yield from itertools.filterfalse(met.__contains__, page[:passed])
            if self._page:
                return

    def rest(self) -> Iterator[bytes]:
        return itertools.chain(self._page, self._known)


class ChangedKeys:
    """A search for the keys of a plan whose rows have changed `since` the timestamp at which it was made.

    It works in temporary tables of a `copy` of the plan's file.
    """

    def __init__(self, copy: Database, states: dict[int, StateSpec], catalog: Catalog, since: int) -> None:
        self._copy = copy
        self._states = states
        self._numbers = {state.address: number for number, state in states.items()}
        self._catalog = catalog
        self._since = since
        self._times = catalog.written_since(since)

    def find(self, scan: Scan | None) -> None:
        """Find the keys that must be planned again, and put them in the temporary SQLite table `dirty`.

        It goes by write times, and reads no values but those on another cluster.
        """
        for name, columns in _TABLES.items():
            self._copy.execute(f"create temp table {name} {columns}")
        unlisted = {number: _Unlisted(self._copy, number) for number in self._states}
        if scan:
            self._list(scan, unlisted)
        for number, keys in unlisted.items():
            self._add("unlisted", number, keys.rest())
        known = self._copy.stream(_UNLISTED) if self._copy.execute("select 1 from unlisted limit 1") else ()
        for number, rows in itertools.groupby(known, itemgetter(0)):
            self._add("touched", number, self._look_up(self._states[number], rows))
        for (number,) in self._copy.execute(f"select distinct state from depends where kind >= {LOOKED}"):
            self._add("touched_keys", number, self._keys_with_newer_rows(number))
        self._copy.execute(f"insert or ignore into dirty {_DEPENDENT}")

    def _list(self, scan: Scan, unlisted: dict[int, _Unlisted]) -> None:
        for page in scan.write_times(self._since):
            for state, rows in by_state(list(filter(itemgetter(2), page))).items():
                newer = [key for _, key, row in rows if row and IS_NEWER in row]
                owners = ((order.encode(state.owner(key)),) for key in newer)
                self._copy.execute_many("insert or ignore into dirty values (?)", owners)
                if number := self._numbers.get(state.address):
                    listed = list(map(order.encode, map(itemgetter(1), rows)))
                    self._add("unlisted", number, unlisted[number].up_to(listed))
                    self._add("touched", number, map(order.encode, newer))

    def _look_up(self, state: StateSpec, known: Iterable[tuple[int, bytes, bool, bytes]]) -> Iterator[bytes]:
        """Look up rows that a plan depends on, and yield the keys of those written or deleted since it was made.

        Another cluster has a clock of its own, so a row there is compared by its value's digest.
        """
        for page in paging.in_pages(known, lambda row: len(row[1])):
            cancelling.check_current()
            keys = [order.decode(key) for _, key, _, _ in page]
            if state.table.cluster:
                entries = itertools.chain.from_iterable(self._catalog.rows.look_up(state, keys))
                pairs = zip(page, entries, strict=True)
                yield from (key for (_, key, _, was), entry in pairs if digest(entry.payload) != was)
            else:
                rows = zip(
                    page,
                    itertools.chain.from_iterable(self._times.rows.look_up_rows(state, keys)),
                    strict=True,
                )
                yield from (
                    key for (_, key, was_there, _), row in rows if (IS_NEWER in row if row else was_there)
                )

    def _keys_with_newer_rows(self, number: int) -> Iterator[bytes]:
        state = self._states[number]
        statement = f"select distinct key from depends where state = ? and kind >= {LOOKED} order by key"
        keys = filter(state.can_hold, (order.decode(key) for (key,) in self._copy.stream(statement, number)))
        for rows in read_ranges(self._times, state, keys, are_whole=True):
            cancelling.check_current()
            yield from (order.encode(state.owner(state.key_of(row))) for row in rows if IS_NEWER in row)

    def _add(self, table: str, state: int, keys: Iterable[bytes]) -> None:
        """Insert a state's encoded keys into a temporary table, as bytearrays: sqlite3 binds those much faster."""
        self._copy.execute_many(
            f"insert or ignore into {table} values ({state}, ?)", zip(map(bytearray, keys))
        )
