"""Bugs to plant in the product, each against one rule of the architecture page. The simulation must find them all."""

import contextlib
from unittest.mock import patch

from flowstate.applying import gate, windowed
from flowstate.applying.comparison import Comparison
from flowstate.applying.window import Stop
from flowstate.applying.window_record import WindowRecord
from flowstate.runs.change import Change, Verdict
from flowstate.runs.header import Reversal
from flowstate.runs.history import History
from flowstate.runs.record import RunRecord
from flowstate.storage import cluster
from flowstate.storage.cypress import Cypress
from flowstate.storage.store import CommitFailedError, TransientError

BUGS = {}


def bug(plant):
    """Add a function that gives a patch."""
    BUGS[plant.__name__] = plant
    return plant


@bug
def a_batch_is_marked_sent_before_its_transaction_starts():
    start = cluster.ClusterStore.transaction

    class LateTransaction:
        """It starts only at its commit, which follows the mark. It still compares before it writes."""

        def __init__(self, store):
            self._store, self._read, self._writes = store, [], []

        def lookup(self, table, keys):
            with start(self._store) as transaction:
                page = transaction.lookup(table, keys)
            self._read.append((table, keys, repr(page.rows)))
            return page

        def write(self, *arguments):
            self._writes.append(lambda transaction: transaction.write(*arguments))

        def delete(self, *arguments):
            self._writes.append(lambda transaction: transaction.delete(*arguments))

        def commit(self, *lease):
            with start(self._store) as transaction:
                if any(
                    repr(transaction.lookup(table, keys).rows) != rows for table, keys, rows in self._read
                ):
                    raise CommitFailedError("A row has changed.")
                for write in self._writes:
                    write(transaction)
                transaction.commit(*lease)

    return patch.object(
        cluster.ClusterStore, "transaction", lambda store, *_: contextlib.nullcontext(LateTransaction(store))
    )


@bug
def a_mark_has_no_prerequisite():
    set_attribute = Cypress.set
    return patch.object(Cypress, "set", lambda self, path, value, *_: set_attribute(self, path, value))


@bug
def after_counts_as_done_for_a_waiting_change():
    return _misjudging(Verdict.ALREADY_THERE, Verdict.LANDED)


@bug
def an_undo_leaves_a_sent_change_that_has_not_landed():
    return _misjudging(Verdict.FENCE, Verdict.KEEP)


@bug
def a_commit_in_doubt_counts_as_failed():
    commit = cluster._ClusterTransaction.commit

    def commit_or_fail(*arguments):
        try:
            commit(*arguments)
        except TransientError as error:
            raise CommitFailedError(str(error)) from None

    return patch.object(cluster._ClusterTransaction, "commit", commit_or_fail)


@bug
def the_run_state_is_not_checked_between_batches():
    check = gate.check_run_state
    return patch.object(gate, "check_run_state", lambda *given, midway=False: midway or check(*given))


@bug
def a_group_is_undone_row_by_row():
    return patch.object(Comparison, "_torn", lambda *_: ())


@bug
def a_migration_that_is_partly_brought_back_may_run_again():
    return patch.object(
        History, "may_be_in_place", lambda self, run_id: self.status(run_id) in ("applied", "unfinished")
    )


@bug
@contextlib.contextmanager
def a_saved_undo_of_a_forgotten_run_is_never_stale():
    is_of, sent_by_part = Reversal.is_of, RunRecord.sent_by_part
    with (
        patch.object(RunRecord, "sent_by_part", lambda run: [] if run.is_forgotten else sent_by_part(run)),
        patch.object(Reversal, "is_of", lambda reversal, sent: not sent or is_of(reversal, sent)),
    ):
        yield


@bug
def a_window_is_called_off_on_half_a_run():
    return patch.object(windowed, "_has_not_moved", lambda *_: True)


@bug
def a_window_is_recorded_only_after_the_stop():
    write = Stop._write

    def write_late(stop, record):
        stop._record = record
        if record.phase != "stopping":
            write(stop, record)

    return patch.object(Stop, "_write", write_late)


@bug
def a_window_outlasts_another_s_change():
    return patch.object(WindowRecord, "is_open", lambda *_: True)


def _misjudging(right, wrong):
    judge = Change.judge
    return patch.object(Change, "judge", lambda *given: wrong if (found := judge(*given)) is right else found)
