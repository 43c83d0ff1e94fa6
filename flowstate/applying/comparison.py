"""Finding conflicts, by comparing the values that changes were planned from with the rows as they are now."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from flowstate.applying.conflicts import Conflicts
from flowstate.applying.options import WriteOptions
from flowstate.flow import order
from flowstate.limits import MIB
from flowstate.runs.change import SENT, Change, Verdict, digest
from flowstate.runs.journal import Journal
from flowstate.runs.part import PHASES, WHOLE, Read
from flowstate.states.rows import StateRows
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.storage.store import Transaction

Keyed = TypeVar("Keyed", Change, Read)
# A change, and what its row holds now.
Compared = tuple[Change, Entry]

BATCH_ROWS = 5_000
BATCH_BYTES = 8 * MIB


def batches(journal: Journal, scale: int = 1) -> Iterator[list[Change]]:
    """Split the changes that are still to be written into one list for each transaction.

    A list has up to `scale` times BATCH_ROWS. The changes of one key or call stay together, unless they are outside the
    WHOLE phase.
    """
    batch: list[Change] = []
    most_rows = scale * BATCH_ROWS
    size = group = group_start = size_before_group = 0
    for phase in PHASES:
        for change in journal.pending(phase):
            if change.group != group or phase != WHOLE:
                group, group_start, size_before_group = change.group, len(batch), size
            batch.append(change)
            size += change.size
            if group_start and (len(batch) > most_rows or size > BATCH_BYTES):
                yield batch[:group_start]
                batch, size, group_start = batch[group_start:], size - size_before_group, 0
    if batch:
        yield batch


class Comparison:
    """A check of planned changes against the present rows, which says what to do with each and gathers `conflicts`.

    It makes one pass over one key range of a run, and writes nothing.
    """

    def __init__(self, journal: Journal, rows: StateRows, options: WriteOptions) -> None:
        self._journal = journal
        self._part = journal.part
        self._rows = rows
        self._options = options
        self.states = {number: self._as_it_is_now(state) for number, state in self._part.states.items()}
        self.conflicts = Conflicts(journal)

    def _as_it_is_now(self, state: StateSpec) -> StateSpec:
        """Refresh a state's description with its table's present columns, so that no deletion loses a newer one."""
        return replace(state, table=self._rows.store.actual_table(state.table)) if state.owns_table else state

    def judge(self, changes: list[Change], transaction: Transaction | None) -> dict[Verdict, list[Compared]]:
        """Read the changes' rows, and sort the changes by what to do with them. Conflicts are also recorded."""
        judged: dict[Verdict, list[Compared]] = {verdict: [] for verdict in Verdict}
        for found in self.look_up(changes, transaction):
            change, entry = found
            judged[change.judge(entry.payload, entry.state.holds)].append(found)
        for verdict in (Verdict.CONFLICT, Verdict.ALREADY_THERE):
            for change, _ in judged[verdict]:
                self.conflicts.add(change.group, change.state, change.key, verdict is Verdict.ALREADY_THERE)
        for change in self._torn(judged):
            self.conflicts.add(change.group, change.state, change.key)
        return judged

    def _torn(self, judged: dict[Verdict, list[Compared]]) -> Iterator[Change]:
        """Find the conflicts where rows that change together now disagree: some hold the old value, and some the new.

        Someone has set some of them back since they were written. Going by each row alone would bring back a moved
        value that has been cleared, or a timer that has fired.
        """
        landed, kept, fenced = (
            changes_of(judged[one]) for one in (Verdict.LANDED, Verdict.KEEP, Verdict.FENCE)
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
        is_split = self._part.is_split
        resent = (change for change in due if change.status == SENT)
        yield from (change for change in resent if change.group in landed_groups and not is_split(change))
        yield from (change for change in fenced if change.group in due_groups and not is_split(change))
        for change in kept:
            stands_alone = not (self._part.shares_rows or is_split(change))
            if change.group in due_groups if stands_alone else not self._is_all_back:
                yield change

    @cached_property
    def _is_all_back(self) -> bool:
        """Whether an undo has sent nothing, and yet every row already holds the value that it would put back.

        It is asked where the undo's changes depend on each other, and so cannot be judged a key at a time.
        """
        found = itertools.chain.from_iterable(self.look_up(batch, None) for batch in batches(self._journal))
        return not self._journal.standing.sent and all(
            entry.state.holds(entry.payload, change.after) for change, entry in found
        )

    def check_reads(self, reads: Iterable[Read], transaction: Transaction | None) -> None:
        """Record a conflict for each row that the plan only read, and whose value has changed since."""
        for page in paging.in_pages(reads, lambda read: len(read.key)):
            for read, entry in self.look_up(page, transaction):
                if digest(entry.payload) != read.digest:
                    self.conflicts.add(read.group, read.state, read.key)

    def look_up(
        self, items: Sequence[Keyed], transaction: Transaction | None
    ) -> Iterator[tuple[Keyed, Entry]]:
        """Fetch the present row of each planned change or recorded read, and yield the pairs.

        A table on another cluster is read outside the transaction.
        """
        by_state = attrgetter("state")
        for number, group in itertools.groupby(sorted(items, key=by_state), by_state):
            state, members = self.states[number], list(group)
            keys = [order.decode(item.key) for item in members]
            pages = self._rows.look_up(state, keys, None if state.table.cluster else transaction)
            yield from zip(members, itertools.chain.from_iterable(pages), strict=True)

    def close(self) -> None:
        self.conflicts.close()


def changes_of(compared: Iterable[Compared]) -> list[Change]:
    return [change for change, _ in compared]
