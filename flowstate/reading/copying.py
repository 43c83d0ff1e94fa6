"""Copying the rows of one key range into one snapshot file, and catching that copy up with later writes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from flowstate import cancelling, reporting
from flowstate.flow import order, tables
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.selecting.only_keys import OnlyKeys
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import KeyedRow
from flowstate.states import names
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.snapshot_writer import SnapshotWriter
from flowstate.storage.store import IS_NEWER, Row, RowKey

# A moment on each cluster that holds some of the tables, by a table's `cluster`. Each has a clock of its own.
Timestamps = Mapping[str, int]

_NO_SNAPSHOT = "No snapshot was made."
_SHORT_STRETCH = 16


@dataclass
class Copied:
    """Counts of what was copied into a snapshot file: the states' names (`labels`), and their `rows`, timers excluded.

    `caught_up` counts the keys that changed after the first copy, and so were copied again or dropped.

    `unrest` is what the pipeline was doing, if it was not at rest when the copy of some key range began or ended.
    """

    labels: set[str] = field(default_factory=set)
    rows: int = 0
    caught_up: int = 0
    unrest: RunState | None = None

    def __add__(self, other: Copied) -> Copied:
        counts = self.rows + other.rows, self.caught_up + other.caught_up
        return Copied(self.labels | other.labels, *counts, self.unrest or other.unrest)

    def count(self, page: Sequence[KeyedRow]) -> None:
        """Add a page of copied rows, all from one table, to the tally."""
        if page and not page[0][0].is_timers:
            self.labels.update(state.label for state in set(map(itemgetter(0), page)))
            self.rows += len(page)


def timestamps(scan: Scan) -> Timestamps:
    """The current timestamp of each cluster that a scan reads, by which to find later the rows written since a copy."""
    by_cluster = {table.cluster: table for table in tables_of(scan)}
    return {cluster: scan.catalog.store.timestamp(table) for cluster, table in by_cluster.items()}


def copy_rows(scan: Scan, file: SnapshotWriter) -> Copied:
    """Copy a scan's rows into an empty snapshot file."""
    copied = Copied()
    for table in tables_of(scan):
        file.add(table)
    for page in scan.all_rows():
        copied.count(page)
        for state, rows in by_state(page).items():
            file.add(state.table, [row for _, _, row in rows if row])
    scan.finish(_NO_SNAPSHOT)
    return copied


def catch_up_rows(scan: Scan, file: SnapshotWriter, since: Timestamps) -> Copied:
    """Bring a snapshot file up to date with a scan's rows. It reads only the values that were written `since`."""
    with reporting.gathering_warnings([]):  # The copy has given them.
        sources = list(itertools.chain(*scan.sources()))
    copied, changed = Copied(), []
    for table in tables_of(scan):
        file.renew(table)
        own = [source for source in sources if _place(source.table) == _place(table)]
        own.sort(key=lambda source: order.encode(list(source.span().equal)))
        if own:
            rows = _catch_up_table(scan, own, file, since[table.cluster], copied)
            changed.append(map(partial(_owner, own[0]), rows))
    copied.caught_up = len(OnlyKeys(itertools.chain(*changed)))
    scan.finish(_NO_SNAPSHOT)
    return copied


def tables_of(scan: Scan) -> list[Table]:
    """The tables whose schemas a snapshot of this scan must record, even if it copies none of their rows."""
    catalog, scope = scan.catalog, scan.scope or Scope()
    flows = tables.states(catalog.spec.path), tables.partition_states(catalog.spec.path)
    found = {_place(table): catalog.store.actual_table(table) for table in flows}
    for state in (*map(catalog.usable, names.labelled(catalog, scope)), *map(catalog.timers, scope.timers)):
        found.setdefault(_place(state.table), state.table)
    return list(found.values())


def _catch_up_table(
    scan: Scan, sources: Sequence[StateSpec], file: SnapshotWriter, since: int, copied: Copied
) -> Iterator[RowKey]:
    """Bring one table of a snapshot file up to date, and yield the key of each row that is fetched or removed.

    It walks the table's write times and the file's rows together.
    """
    table, size, after = sources[0].table, paging.PageSize(), b""

    def fetch(rows: Sequence[Row]) -> list[RowKey]:
        keys = [paging.row_key(table, row) for row in rows]
        for found in paging.look_up(partial(scan.catalog.store.lookup, table, stamped=True), keys, size):
            cancelling.check_current()
            file.add(table, list(filter(None, found)))
        return keys

    for source in sources:
        for page in filter(None, scan.selected_write_times(source, since)):
            copied.count(page)
            listed: list[Row] = list(filter(None, map(itemgetter(2), page)))
            yield from fetch([row for row in listed if IS_NEWER in row])
            lacking: list[Row] = []
            for rows, start, end in _uneven_stretches(file, table, listed, after):
                unmet = {_encoded_key(table, row): row for row in rows}
                for held in file.keys(table, start, end):
                    yield from _drop(file, table, [key for key in held if unmet.pop(key, None) is None])
                lacking += unmet.values()
            yield from fetch(lacking)
            after = _encoded_key(table, listed[-1])
    for held in file.keys(table, after):
        yield from _drop(file, table, held)


def _uneven_stretches(
    file: SnapshotWriter, table: Table, listed: list[Row], after: bytes
) -> Iterator[tuple[list[Row], bytes, bytes]]:
    """Find short stretches of `listed` rows, with their bounds, in which the snapshot file has another count.

    The file has every listed row that is not newer, so where the numbers agree nothing was deleted. Comparing
    every key instead took a quarter of the CPU in the stop.
    """
    last = _encoded_key(table, listed[-1])
    if file.count(table, after, last) == len(listed):
        return
    if len(listed) <= _SHORT_STRETCH:
        yield listed, after, last
        return
    half = len(listed) // 2
    yield from _uneven_stretches(file, table, listed[:half], after)
    yield from _uneven_stretches(file, table, listed[half:], _encoded_key(table, listed[half - 1]))


def _drop(file: SnapshotWriter, table: Table, keys: Sequence[bytes]) -> Iterator[RowKey]:
    file.remove(table, keys)
    return map(order.decode, keys)


def _encoded_key(table: Table, row: Row) -> bytes:
    return order.encode(paging.row_key(table, row))


def _owner(source: StateSpec, key: RowKey) -> bytes:
    """Bytes that identify the computation and the key that a table's row belongs to.

    `source` is any state in the row's table.
    """
    row = dict(zip(source.table.key_names, key, strict=True))
    is_in_row = source.is_timers or not source.owns_table
    computation = row.get("computation_id") if is_in_row else source.computation
    return order.encode([computation, source.owner(source.key_of(row))])


def _place(table: Table) -> tuple[str, str]:
    return table.cluster, table.path
