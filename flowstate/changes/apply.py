"""The one loop that writes. It serves a first attempt, a retry, a resumed run and an undo alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

from flowstate.changes import gate
from flowstate.changes import run as runs
from flowstate.changes.change import DONE, FENCING, KEPT, SENT, Change, Verdict, digest
from flowstate.changes.conflicts import Conflicts
from flowstate.changes.options import WriteOptions
from flowstate.changes.run import Read, Run
from flowstate.errors import ConflictError
from flowstate.flow import order
from flowstate.flow.tables import Table
from flowstate.limits import MIB
from flowstate.reporting import Reporter
from flowstate.states.catalog import Catalog
from flowstate.states.content import Entry
from flowstate.states.state import Writes
from flowstate.storage import paging
from flowstate.storage.retry import retry
from flowstate.storage.store import CommitFailedError, Transaction, TransactionLostError

Keyed = TypeVar("Keyed", Change, Read)

BATCH_ROWS = 5_000
BATCH_BYTES = 8 * MIB
# This many lost transactions in a row mean a balancer, not a proxy that restarted.
_LOST_IN_A_ROW = 3


@dataclass
class _Judged:
    """A batch, sorted by what its rows hold."""

    by_verdict: dict[Verdict, list[Change]] = field(
        default_factory=lambda: {verdict: [] for verdict in Verdict}
    )
    to_send: list[tuple[Change, Entry]] = field(default_factory=list)


class Applier:
    def __init__(
        self, run: Run, catalog: Catalog, options: WriteOptions, conflicts: Conflicts, reporter: Reporter
    ):
        self._run = run
        self._store = catalog.store
        self._states = {number: catalog.recorded(spec) for number, spec in run.states.items()}
        self._options = options
        self._conflicts = conflicts
        self._reporter = reporter
        self._is_atomic = True
        self._lost = 0

    def find_conflicts(self) -> None:
        """Check every pending change, and every value that its group only read. Writes nothing."""
        landed: set[int] = set()
        seen = 0
        for batch in self._batches():
            for change, entry in self._look_up(batch):
                verdict = change.judge(entry.content, self._states[change.state].holds)
                if verdict is Verdict.CONFLICT:
                    self._conflicts.add(change.group, change.state, change.key)
                elif verdict is Verdict.LANDED:
                    landed.add(change.group)
            seen += len(batch)
            self._reporter.progress("Checking", seen, seen / self._run.size)
        reads = (read for read in self._run.reads(only_pending=True) if read.group not in landed)
        for page in paging.in_pages(reads, lambda read: len(read.key)):
            for read, entry in self._look_up(page):
                if digest(entry.content) != read.digest:
                    self._conflicts.add(read.group, read.state, read.key)
            seen += len(page)
            self._reporter.progress("Checking", seen, None)

    def write(self) -> None:
        done = self._run.reached()
        for batch in self._batches():
            retry(lambda: self._attempt(batch))  # noqa: B023 - it is called before the loop goes on.
            gate.check_run_state(self._store, self._options, midway=True)
            done += len(batch)
            self._reporter.progress("Writing", done, done / self._run.size)

    def _batches(self) -> Iterator[list[Change]]:
        """A full batch is cut before the group in hand, so a group that is kept whole is never parted."""
        batch: list[Change] = []
        size = group = group_start = size_before_group = 0
        for phase in runs.PHASES:
            for change in self._run.pending(phase):
                if change.group != group or phase != runs.WHOLE:
                    group, group_start, size_before_group = change.group, len(batch), size
                batch.append(change)
                size += change.size
                if group_start and (len(batch) > BATCH_ROWS or size > BATCH_BYTES):
                    yield batch[:group_start]
                    batch, size, group_start = batch[group_start:], size - size_before_group, 0
        if batch:
            yield batch

    def _attempt(self, batch: list[Change]) -> None:
        changes = self._unblocked([change for change in batch if change.status not in (DONE, KEPT)])
        if not changes:
            return
        try:
            with self._store.transaction(self._is_atomic) as transaction:
                self._compare_and_write(changes, transaction)
        except TransactionLostError:
            self._lost += 1
            if self._lost >= _LOST_IN_A_ROW:
                self._options.require(
                    "no-transaction",
                    f"{self._store.location.cluster} keeps losing our transaction: it seems to be a balancer over "
                    "several proxies. Name one proxy instead. Without a transaction, a write that races ours is lost.",
                )
                self._is_atomic = False
            raise
        self._lost = 0

    def _compare_and_write(self, changes: list[Change], transaction: Transaction) -> None:
        judged = self._judge(changes, transaction)
        writing, fencing = judged.by_verdict[Verdict.WRITE], judged.by_verdict[Verdict.FENCE]
        settled = [(DONE, judged.by_verdict[Verdict.LANDED]), (KEPT, judged.by_verdict[Verdict.KEEP])]
        sent = [(SENT, writing), (FENCING, fencing), *settled]
        if not judged.to_send:
            self._run.mark(settled)
        elif self._is_atomic:
            self._send(judged.to_send, transaction)
            self._commit(transaction, sent, writing + fencing)
        else:
            self._run.mark(sent)
            self._send(judged.to_send, transaction)
            writing = self._read_back(writing, transaction)
        self._run.mark([(DONE, writing), (KEPT, fencing)])
        self._stop_on_conflict()

    def _judge(self, changes: list[Change], transaction: Transaction) -> _Judged:
        verdicts = [
            (change, entry, change.judge(entry.content, self._states[change.state].holds))
            for change, entry in self._look_up(changes, transaction)
        ]
        blocked = set()
        for change, _, verdict in verdicts:
            if verdict is Verdict.CONFLICT:
                self._conflicts.add(change.group, change.state, change.key)
                blocked.add(change.group)
        stops = bool(blocked) and not self._options.skip_conflicts
        judged = _Judged()
        for change, entry, verdict in verdicts:
            if verdict is Verdict.LANDED or not (stops or change.group in blocked):
                judged.by_verdict[verdict].append(change)
                if verdict is Verdict.WRITE or verdict is Verdict.FENCE:
                    judged.to_send.append((change, entry))
        return judged

    def _commit(
        self, transaction: Transaction, marks: list[tuple[str, list[Change]]], sending: list[Change]
    ) -> None:
        earlier = [change.status for change in sending]
        self._run.mark(marks)
        try:
            transaction.commit()
        except CommitFailedError:
            # This commit certainly failed. One that was sent before still may have landed, and stays sent.
            pairs = list(zip(sending, earlier, strict=True))
            self._run.mark(
                [(old, [change for change, status in pairs if status == old]) for old in set(earlier)]
            )
            raise

    def _send(self, changes: Sequence[tuple[Change, Entry]], transaction: Transaction) -> None:
        """Deletions go last: without a transaction, a failure part-way must not lose a moved value."""
        tables: dict[Table, Writes] = {}
        for number, group in itertools.groupby(changes, lambda pair: pair[0].state):
            state, replacing = self._states[number], []
            writes = tables.setdefault(
                state.spec.table, Writes(state.spec.table, state.spec.layout == "columns")
            )
            for change, entry in group:
                if change.after is None:
                    writes.deletions.append(state.row_key(entry.key))
                else:
                    layout = entry if entry.content is not None else entry._replace(packed=change.packed)
                    replacing.append((layout, change.after))
            state.stage(writes, replacing)
        for writes in tables.values():
            if writes.rows:
                transaction.write(writes.table, writes.rows, writes.update)
        for writes in tables.values():
            if writes.deletions:
                transaction.delete(writes.table, writes.deletions)

    def _read_back(self, changes: list[Change], transaction: Transaction) -> list[Change]:
        confirmed = []
        for change, entry in self._look_up(changes, transaction):
            if self._states[change.state].holds(entry.content, change.after):
                confirmed.append(change)
            else:
                self._conflicts.add(change.group, change.state, change.key)
        return confirmed

    def _look_up(
        self, items: Sequence[Keyed], transaction: Transaction | None = None
    ) -> Iterator[tuple[Keyed, Entry]]:
        """Each item with what its row holds now, a state at a time."""
        by_state = attrgetter("state")
        for number, group in itertools.groupby(sorted(items, key=by_state), by_state):
            members = list(group)
            pages = self._states[number].lookup([order.decode(item.key) for item in members], transaction)
            yield from zip(members, itertools.chain.from_iterable(pages), strict=True)

    def _unblocked(self, changes: list[Change]) -> list[Change]:
        self._stop_on_conflict()
        return (
            [change for change in changes if not self._conflicts.blocks(change.group)]
            if self._conflicts
            else changes
        )

    def _stop_on_conflict(self) -> None:
        if self._conflicts and not self._options.skip_conflicts:
            raise conflict_error(self._run, self._conflicts)


def conflict_error(run: Run, conflicts: Conflicts) -> ConflictError:
    if run.header.undoes:
        return conflicts.error(
            run, "Undoing would overwrite later work. --skip-conflicts undoes the other keys."
        )
    if reached := run.reached():
        return conflicts.error(
            run, f"{reached:,} changes are already sent. Write the others with --skip-conflicts."
        )
    return conflicts.error(run, "Plan the change again, or write the other keys with --skip-conflicts.")
