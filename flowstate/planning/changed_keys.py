"""Finding the keys of a part that must be planned again, by the write times of the rows that it depends on."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter

from flowstate import cancelling
from flowstate.flow import order
from flowstate.runs.change import digest
from flowstate.runs.part import LOOKED
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import read_ranges
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.storage.store import IS_NEWER

_ROWS = "(state integer, key blob, primary key (state, key)) without rowid"
_TABLES = {
    "listed": _ROWS,  # Rows that the scan has met.
    "touched": _ROWS,  # Rows that were written, added or deleted.
    "touched_keys": _ROWS,  # Keys for which a state has gained or rewritten a row.
    "dirty": "(key blob primary key) without rowid",
}
# Each row that the part depends on and the scan did not meet, with whether it was there, and any digest of it.
_UNLISTED = f"""
    select state, key, max(was_there), max(digest) from (
        select state, key, before is not null was_there, null digest from changes
        union all select state, key, length(digest) > 0, digest from reads
        union all select state, key, 1, null from depends where kind < {LOOKED}
    ) known where not exists (select 1 from listed where state = known.state and key = known.key)
    group by state, key order by state, key
"""
# The keys whose groups depend on what was touched. A group that kept to its own key has no source.
_DEPENDENT = f"""
    select ifnull(sources.key, changes.key) from changes left join sources using (grp)
        where (state, changes.key) in touched
    union select ifnull(sources.key, reads.key) from reads left join sources using (grp)
        where (state, reads.key) in touched
    union select owner from depends where kind < {LOOKED} and (state, key) in touched
    union select owner from depends where kind >= {LOOKED} and (state, key) in touched_keys
"""


class ChangedKeys:
    """One search for what has changed `since` a part was planned. It works in temporary tables of a `copy` of it."""

    def __init__(self, copy: Database, states: dict[int, StateSpec], catalog: Catalog, since: int) -> None:
        self._copy = copy
        self._states = states
        self._numbers = {state.address: number for number, state in states.items()}
        self._catalog = catalog
        self._since = since
        self._times = catalog.written_since(since)

    def find(self, scan: Scan | None) -> None:
        """Fill the table `dirty` with the keys to plan again. It reads no value but those on another cluster."""
        for name, columns in _TABLES.items():
            self._copy.execute(f"create temp table {name} {columns}")
        if scan:
            self._list(scan)
        for number, rows in itertools.groupby(self._copy.stream(_UNLISTED), itemgetter(0)):
            self._add("touched", number, self._look_up(self._states[number], rows))
        for (number,) in self._copy.execute(f"select distinct state from depends where kind >= {LOOKED}"):
            self._add("touched_keys", number, self._keys_with_newer_rows(number))
        self._copy.execute(f"insert or ignore into dirty {_DEPENDENT}")

    def _list(self, scan: Scan) -> None:
        for rows in scan.write_times(self._since):
            for state, own in itertools.groupby(sorted(rows, key=lambda row: id(row[0])), itemgetter(0)):
                found = [(key, row) for _, key, row in own if row]
                newer = [key for key, row in found if IS_NEWER in row]
                owners = ((order.encode(state.owner(key)),) for key in newer)
                self._copy.execute_many("insert or ignore into dirty values (?)", owners)
                if number := self._numbers.get(state.address):
                    self._add("listed", number, map(order.encode, map(itemgetter(0), found)))
                    self._add("touched", number, map(order.encode, newer))

    def _look_up(self, state: StateSpec, known: Iterable[tuple[int, bytes, bool, bytes]]) -> Iterator[bytes]:
        """The rows that have changed. Another cluster has a clock of its own, so there it goes by value."""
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
        """sqlite3 binds a bytearray several times as fast as bytes."""
        self._copy.execute_many(
            f"insert or ignore into {table} values ({state}, ?)", zip(map(bytearray, keys))
        )
