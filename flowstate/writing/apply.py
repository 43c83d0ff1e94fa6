"""The one loop that writes. It serves a first attempt, a retry, a resumed run and an undo alike."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import TypeVar

from flowstate.flow import order
from flowstate.flow.tables import Table
from flowstate.limits import MIB
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.storage.retry import retry
from flowstate.storage.store import CommitFailedError, Row, RowKey, Transaction, TransactionLostError
from flowstate.writing import gate, run_file
from flowstate.writing.change import DONE, FENCING, KEPT, SENT, Change, Verdict, digest
from flowstate.writing.conflicts import Conflicts
from flowstate.writing.latecomers import latecomers
from flowstate.writing.options import WriteOptions
from flowstate.writing.run_file import Read, RunFile

Keyed = TypeVar("Keyed", Change, Read)

BATCH_ROWS = 5_000
BATCH_BYTES = 8 * MIB
# This many lost transactions in a row mean a balancer, not a proxy that restarted.
_LOST_IN_A_ROW = 3

# A change, and what its row holds now.
_Found = tuple[Change, Entry]


class Applier:
    """One attempt at the pending changes of a run's part. It records what it cannot write in `conflicts`."""

    def __init__(self, run: RunFile, catalog: Catalog, options: WriteOptions, conflicts: Conflicts) -> None:
        self._run = run
        self._catalog = catalog
        self._store = catalog.store
        self._states = {number: self._as_it_is_now(state) for number, state in run.states.items()}
        self._options = options
        self._conflicts = conflicts
        self._is_atomic = True
        self._lost = 0

    def _as_it_is_now(self, state: StateSpec) -> StateSpec:
        """A recorded state with any column added since, or deleting a row would lose that unseen."""
        return replace(state, table=self._store.actual_table(state.table)) if state.owns_table else state

    def find_conflicts(self) -> None:
        """Check every pending change, and every value that the run only read. Writes nothing."""
        landed: set[int] = set()
        seen = 0
        for batch in self._batches():
            landed.update(change.group for change, _ in self._judge(batch, None)[Verdict.LANDED])
            seen += len(batch)
            self._catalog.report("Checking", seen, seen / self._run.size)
        self._check_all(read for read in self._run.pending_reads() if read.group not in landed)
        self.check_left_alone()

    def check_left_alone(self) -> None:
        """Check what no transaction does: the keys that the plan passed over, and rows that a move would miss."""
        self._check_all(self._run.idle_reads())
        for group, state, key in latecomers(self._run, self._catalog):
            self._conflicts.add(group, state, key)

    def _check_all(self, reads: Iterable[Read]) -> None:
        seen = 0
        for page in paging.in_pages(reads, lambda read: len(read.key)):
            self._check_reads(page, None)
            seen += len(page)
            self._catalog.report("Checking", seen)

    def write(self) -> None:
        """Write the pending changes. Unless it is to skip them, it stops at the first batch with a conflict."""
        self._run.index_reads()
        done = self._run.counts().total(DONE, KEPT)
        for batch in self._batches():
            retry(partial(self._attempt, batch))
            if self._must_stop:
                return
            gate.check_run_state(self._store, self._options, midway=True)
            done += len(batch)
            self._catalog.report("Writing", done, done / self._run.size)

    def _batches(self) -> Iterator[list[Change]]:
        """The pending changes, a transaction's worth at a time. A group that is kept whole is never parted."""
        batch: list[Change] = []
        size = group = group_start = size_before_group = 0
        for phase in run_file.PHASES:
            for change in self._run.pending(phase):
                if change.group != group or phase != run_file.WHOLE:
                    group, group_start, size_before_group = change.group, len(batch), size
                batch.append(change)
                size += change.size
                if group_start and (len(batch) > BATCH_ROWS or size > BATCH_BYTES):
                    yield batch[:group_start]
                    batch, size, group_start = batch[group_start:], size - size_before_group, 0
        if batch:
            yield batch

    def _attempt(self, batch: list[Change]) -> None:
        changes = [change for change in batch if change.status not in (DONE, KEPT)]
        if self._must_stop or not changes:
            return
        try:
            with self._store.transaction(self._is_atomic) as transaction:
                self._compare_and_write(changes, transaction)
        except TransactionLostError:
            self._lost += 1
            if self._lost >= _LOST_IN_A_ROW:
                self._options.allow.require(
                    "no-transaction",
                    f"{self._store.location.cluster} keeps losing our transaction: it seems to be a balancer over "
                    "several proxies. Name one proxy instead. Without a transaction, a write that races ours is lost.",
                )
                self._is_atomic = False
            raise
        self._lost = 0

    def _compare_and_write(self, changes: list[Change], transaction: Transaction) -> None:
        judged = self._judge(changes, transaction)
        landed = judged[Verdict.LANDED]
        if groups := {change.group for change, _ in judged[Verdict.WRITE]} - {
            change.group for change, _ in landed
        }:
            for page in paging.in_pages(self._run.reads_of(groups), lambda read: len(read.key)):
                self._check_reads(page, transaction)
        write, fence, keep = (
            self._clear_to_go(judged[verdict]) for verdict in (Verdict.WRITE, Verdict.FENCE, Verdict.KEEP)
        )
        if self._conflicts:  # Once marked done, these would no longer show that their group was written.
            landed = [found for found in landed if not self._conflicts.blocks(found[0].group)]
        writing, fencing = _changes(write), _changes(fence)
        settled = [(DONE, _changes(landed)), (KEPT, _changes(keep))]
        sent = [(SENT, writing), (FENCING, fencing), *settled]
        if not (write or fence):
            self._run.mark(settled)
        elif self._is_atomic:
            self._send(write + fence, transaction)
            self._commit(transaction, sent, writing + fencing)
        else:
            self._run.mark(sent)
            self._send(write + fence, transaction)
            writing = self._read_back(writing, transaction)
        self._run.mark([(DONE, writing), (KEPT, fencing)])

    def _judge(self, changes: list[Change], transaction: Transaction | None) -> dict[Verdict, list[_Found]]:
        """Sort changes by what their rows hold, and record the conflicts."""
        judged: dict[Verdict, list[_Found]] = {verdict: [] for verdict in Verdict}
        for found in self._look_up(changes, transaction):
            change, entry = found
            judged[change.judge(entry.payload, entry.state.holds)].append(found)
        for verdict in (Verdict.CONFLICT, Verdict.ALREADY_THERE):
            for change, _ in judged[verdict]:
                self._conflicts.add(change.group, change.state, change.key, verdict is Verdict.ALREADY_THERE)
        for change in self._torn(judged):
            self._conflicts.add(change.group, change.state, change.key)
        return judged

    def _torn(self, judged: dict[Verdict, list[_Found]]) -> Iterator[Change]:
        """The changes whose rows someone has set back since their group was written, while its others stayed.

        Going by each row alone would bring back a moved value that has been cleared, or a timer that has fired.
        """
        landed, kept, fenced = (
            _changes(judged[one]) for one in (Verdict.LANDED, Verdict.KEEP, Verdict.FENCE)
        )
        if "no-transaction" in self._options.allow.names:  # Then a group may well have landed in part.
            landed = fenced = []
        if not (landed or kept or fenced):
            return
        due = [
            change
            for change, entry in judged[Verdict.WRITE]
            if not entry.state.holds(entry.payload, change.after)
        ]
        due_groups, landed_groups = ({change.group for change in some} for some in (due, landed))
        is_split = self._run.is_split
        resent = (change for change in due if change.status == SENT)
        yield from (change for change in resent if change.group in landed_groups and not is_split(change))
        yield from (change for change in fenced if change.group in due_groups and not is_split(change))
        for change in kept:
            stands_alone = not (self._run.notes.shares_rows or is_split(change))
            if change.group in due_groups if stands_alone else not self._is_all_back:
                yield change

    @cached_property
    def _is_all_back(self) -> bool:
        """For an undo whose groups hang together: whether every row has its old value without our doing."""
        found = itertools.chain.from_iterable(self._look_up(batch, None) for batch in self._batches())
        return not self._run.counts().sent and all(
            entry.state.holds(entry.payload, change.after) for change, entry in found
        )

    def _check_reads(self, reads: Sequence[Read], transaction: Transaction | None) -> None:
        for read, entry in self._look_up(reads, transaction):
            if digest(entry.payload) != read.digest:
                self._conflicts.add(read.group, read.state, read.key)

    def _clear_to_go(self, found: list[_Found]) -> list[_Found]:
        """The changes that may be written: after a conflict, none, or with `skip_conflicts` those of other groups."""
        if not self._conflicts:
            return found
        skips = self._options.skip_conflicts
        return [
            (change, entry) for change, entry in found if skips and not self._conflicts.blocks(change.group)
        ]

    def _commit(
        self, transaction: Transaction, marks: list[tuple[str, list[Change]]], sending: list[Change]
    ) -> None:
        earlier = [change.status for change in sending]
        self._run.mark(marks)
        try:
            transaction.commit(self._run.lease)
        except CommitFailedError:
            # This commit certainly failed. One that was sent before still may have landed, and stays sent.
            pairs = list(zip(sending, earlier, strict=True))
            self._run.mark(
                [(old, [change for change, status in pairs if status == old]) for old in set(earlier)]
            )
            raise

    def _send(self, changes: Sequence[_Found], transaction: Transaction) -> None:
        """Send the rows. Deletions go last: without a transaction, a failure must not lose a moved value."""
        rows: dict[tuple[Table, bool], list[Row]] = defaultdict(list)
        deletions: dict[Table, list[RowKey]] = defaultdict(list)
        for number, group in itertools.groupby(changes, lambda found: found[0].state):
            state, replaced, deleted = self._states[number], [], []
            for change, entry in group:
                if change.after is None:
                    deleted.append(state.row_key(entry.key))
                else:
                    was_packed = change.packed if entry.payload is None else entry.packed
                    replaced.append((entry, change.after, self._catalog.packs(state, was_packed)))
            rows[state.table, state.updates_rows] += state.rows(replaced)
            deletions[state.table] += deleted
        for (table, update), written in rows.items():
            if written:
                transaction.write(table, written, update)
        for table, keys in deletions.items():
            if keys:
                transaction.delete(table, keys)

    def _read_back(self, changes: list[Change], transaction: Transaction) -> list[Change]:
        confirmed = []
        for change, entry in self._look_up(changes, transaction):
            if entry.state.holds(entry.payload, change.after):
                confirmed.append(change)
            else:
                self._conflicts.add(change.group, change.state, change.key)
        return confirmed

    def _look_up(
        self, items: Sequence[Keyed], transaction: Transaction | None
    ) -> Iterator[tuple[Keyed, Entry]]:
        """Each item with what its row holds now. A table on another cluster is read outside the transaction."""
        by_state = attrgetter("state")
        for number, group in itertools.groupby(sorted(items, key=by_state), by_state):
            state, members = self._states[number], list(group)
            keys = [order.decode(item.key) for item in members]
            pages = self._catalog.look_up(state, keys, None if state.table.cluster else transaction)
            yield from zip(members, itertools.chain.from_iterable(pages), strict=True)

    @property
    def _must_stop(self) -> bool:
        return bool(self._conflicts) and not self._options.skip_conflicts


def _changes(found: Iterable[_Found]) -> list[Change]:
    return [change for change, _ in found]
