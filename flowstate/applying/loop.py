"""The loop that compares and writes rows in transactions, alike for a first attempt, a retry, a resume and an undo."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from flowstate.applying.comparison import Compared, Comparison, changes_of
from flowstate.applying.options import WriteOptions
from flowstate.flow.tables import Table
from flowstate.runs.change import DONE, FENCING, KEPT, SENT, Change, Verdict
from flowstate.runs.journal import Journal
from flowstate.runs.lease import Lease
from flowstate.runs.standing import Marking
from flowstate.states.rows import StateRows
from flowstate.storage.retry import retry
from flowstate.storage.store import CommitFailedError, Row, RowKey, Transaction, TransactionLostError

# This many lost transactions in a row mean that the address is a load balancer, not a proxy that restarted.
_LOST_IN_A_ROW = 3


class Applier:
    """The writer of planned changes to a pipeline's tables, which compares each row first and records its progress.

    It writes one key range of a run, a transaction at a time, and leaves conflicts in `comparison.conflicts`.
    """

    def __init__(
        self, journal: Journal, lease: Lease, comparison: Comparison, rows: StateRows, options: WriteOptions
    ) -> None:
        self._journal = journal
        self._lease = lease
        self._comparison = comparison
        self._conflicts = comparison.conflicts
        self._rows = rows
        self._options = options
        self._is_atomic = True
        self._lost = 0

    @property
    def must_stop(self) -> bool:
        """Whether writing must stop, because a conflict was found and the user did not ask to skip conflicts."""
        return bool(self._conflicts) and not self._options.skip_conflicts

    def write(self, batch: list[Change]) -> None:
        """Check some changes' rows for conflicts and write them, in one transaction. A transient fault is retried."""
        retry(partial(self._attempt, batch))

    def _attempt(self, batch: list[Change]) -> None:
        changes, store = [change for change in batch if change.status not in (DONE, KEPT)], self._rows.store
        if self.must_stop or not changes:
            return
        try:
            with store.transaction(self._is_atomic) as transaction:
                self._compare_and_write(changes, transaction)
        except TransactionLostError:
            self._lost += 1
            if self._lost >= _LOST_IN_A_ROW:
                self._options.allow.require(
                    "no-transaction",
                    f"{store.location.cluster} keeps losing our transaction: it seems to be a balancer over "
                    "several proxies. Name one proxy instead. Without a transaction, a write that races ours is lost.",
                )
                self._is_atomic = False
            raise
        self._lost = 0

    def _compare_and_write(self, changes: list[Change], transaction: Transaction) -> None:
        """Read the changes' rows, write the changes that are still needed, and record what became of each."""
        judged = self._comparison.judge(changes, transaction)
        due, landed = (changes_of(judged[verdict]) for verdict in (Verdict.WRITE, Verdict.LANDED))
        if groups := {change.group for change in due} - {change.group for change in landed}:
            self._comparison.check_reads(self._journal.part.reads_of(groups), transaction)
        write, fence, keep = (
            self._clear_to_go(judged[one]) for one in (Verdict.WRITE, Verdict.FENCE, Verdict.KEEP)
        )
        # A landed change in a skipped group stays sent. Once done, it would no longer show that the group was written.
        if self._conflicts:
            landed = [change for change in landed if not self._conflicts.blocks(change.group)]
        writing, fencing = changes_of(write), changes_of(fence)
        settled = [(DONE, landed), (KEPT, changes_of(keep))]
        sent = [(SENT, writing), (FENCING, fencing), *settled]
        if not (write or fence):
            self._mark(settled)
        elif self._is_atomic:
            self._send(write + fence, transaction)
            self._commit(transaction, sent, writing + fencing)
        else:
            self._mark(sent)
            self._send(write + fence, transaction)
            writing = self._read_back(writing, transaction)
        self._mark([(DONE, writing), (KEPT, fencing)])

    def _mark(self, marking: Marking) -> None:
        self._journal.mark(marking, self._lease)

    def _clear_to_go(self, compared: list[Compared]) -> list[Compared]:
        """Drop the changes that conflicts forbid: all of them, or with `skip_conflicts` those of the affected keys."""
        if not self._conflicts:
            return compared
        skips = self._options.skip_conflicts
        return [
            (change, entry)
            for change, entry in compared
            if skips and not self._conflicts.blocks(change.group)
        ]

    def _commit(self, transaction: Transaction, sent: Marking, sending: list[Change]) -> None:
        """Record in the journal that the changes are sent, and then commit the transaction that writes them.

        The record must come after the transaction's start. Then a writer that takes over sees it and writes the same
        rows, which makes a late commit of ours fail. See "The fence" in docs/architecture.md.
        """
        earlier = [(change.status, change) for change in sending]
        self._mark(sent)
        try:
            transaction.commit(next(iter(self._lease.ids), None))
        except CommitFailedError:
            # This commit certainly failed. One that was sent before still may have landed, and stays sent.
            self._mark([(old, [change for own, change in earlier if own == old]) for old in dict(earlier)])
            raise

    def _send(self, changes: Sequence[Compared], transaction: Transaction) -> None:
        """Send the changes' row writes and deletions to the cluster, without committing.

        Deletions go last: without a transaction, a failure must not lose a moved value.
        """
        rows: dict[tuple[Table, bool], list[Row]] = defaultdict(list)
        deletions: dict[Table, list[RowKey]] = defaultdict(list)
        for number, group in itertools.groupby(changes, lambda found: found[0].state):
            state, replaced, deleted = self._comparison.states[number], [], []
            for change, entry in group:
                if change.after is None:
                    deleted.append(state.row_key(entry.key))
                else:
                    was_packed = change.packed if entry.payload is None else entry.packed
                    replaced.append((entry, change.after, self._rows.packs(state, was_packed)))
            rows[state.table, state.updates_rows] += state.rows(replaced)
            deletions[state.table] += deleted
        for (table, update), written in rows.items():
            if written:
                transaction.write(table, written, update)
        for table, keys in deletions.items():
            if keys:
                transaction.delete(table, keys)

    def _read_back(self, changes: list[Change], transaction: Transaction) -> list[Change]:
        """Verify a non-atomic write: return the changes whose rows hold the new value. The rest become conflicts."""
        confirmed = []
        for change, entry in self._comparison.look_up(changes, transaction):
            if entry.state.holds(entry.payload, change.after):
                confirmed.append(change)
            else:
                self._conflicts.add(change.group, change.state, change.key)
        return confirmed
