"""The interface to a pipeline's tables, whether live or in a snapshot, and the errors that using them raises."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from flowstate.errors import StoreError
from flowstate.flow.run_state import RunState, Versions
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.limits import MIB

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress

# Cells by column name. A null cell is None or is missing.
Row = dict[str, Value]
# A value for every key column of a table, computed ones included.
RowKey = list[Value]

# The cell of a stamped row that holds its last write, in Unix seconds.
WRITTEN_AT = "$written_at"
# The cell that is true in a row read through `written_since`, if the row was written after that timestamp.
IS_NEWER = "$is_newer"
# A store stops a page near this size, however many rows were asked for.
MOST_PAGE_BYTES = 12 * MIB
# The attribute that makes a node on a cluster a snapshot.
SNAPSHOT_ATTRIBUTE = "flowstate_snapshot"


class TransientError(StoreError):
    """A request to the cluster failed in a way that may pass, so a retry may work.

    A commit that ends in this error may have landed.
    """

    # Set once retries have run out, so that a retry around them does not start over.
    is_given_up = False


class DeadAddressError(TransientError):
    """A cluster's address cannot be reached and has never answered. It may be wrong, so it is retried only briefly."""


class CommitFailedError(TransientError):
    """A transaction certainly did not commit: another wrote one of its rows first, or a tablet could not prepare."""


class TransactionLostError(TransientError):
    """The cluster does not know the transaction that a request named. If that was a commit, it may have landed."""


class LockedError(TransientError):
    """A Cypress node could not be locked or changed, because another transaction holds a lock on it."""


class LeaseLostError(StoreError):
    """A write was refused because this process's lease, the transaction that makes it the only writer, has ended.

    Another process may have taken over.
    """


class ReadLimitError(StoreError):
    """A query read or returned more rows than the cluster allows."""


class MissingError(StoreError):
    """The table, Cypress path or operation that a request named does not exist."""


@dataclass(frozen=True)
class Location:
    """Where a pipeline or a snapshot is: a Cypress path and its cluster, or the absolute path of a local file.

    Only a snapshot has a `snapshot_id`.
    """

    path: str
    cluster: str = ""
    snapshot_id: str = ""

    @property
    def is_live(self) -> bool:
        """Whether this is the location of a real pipeline, whose every read is a request, and not of a snapshot."""
        return not self.snapshot_id

    def __str__(self) -> str:
        return f"{self.cluster.removeprefix('http://')}:{self.path}" if self.cluster else self.path


@dataclass(frozen=True)
class Span:
    """A key range of a sorted table: the rows whose leading key columns have the values in `equal`.

    The next key column runs from `lower` to just before `upper`. `after` is a key to continue from. `name` keeps only
    the rows with that last key column, though the others still count as read.
    """

    equal: tuple[Value, ...] = ()
    lower: Value = None
    upper: Value = None
    after: RowKey | None = None
    name: str | None = None


class Page(NamedTuple):
    """The rows that one read or lookup of a table returned, and their size in bytes.

    `is_cut` means that the read stopped early, as at MOST_PAGE_BYTES, and more rows may follow. A page that is cut
    still holds at least one.
    """

    rows: list[Any]
    size: int
    is_cut: bool


class Transaction(Protocol):
    """A transaction on a pipeline's tables, whose writes land together or not at all."""

    def lookup(self, table: Table, keys: Sequence[RowKey]) -> Page:
        """Look up rows by key in this transaction: a row or None for each key, in order.

        A row may lack its key columns.
        """

    def write(self, table: Table, rows: Sequence[Row], update: bool) -> None:
        """Insert or replace rows in a table. Columns that a row leaves out become null, or with `update` are kept."""

    def delete(self, table: Table, keys: Sequence[RowKey]) -> None: ...

    def commit(self, lease: str | None = None) -> None:
        """Commit the transaction's writes. `lease` is the id of a master transaction that should still be alive.

        A newer cluster refuses the commit if the lease has ended, unless it writes to a chaos table.
        """


class Store(Protocol):
    """Access to the tables, specs and run state of one pipeline, whether live on a cluster or saved in a snapshot."""

    location: Location
    # The pipeline on a cluster that these rows are from.
    origin: Location
    # The states that a snapshot holds. A cluster holds them all.
    scope: Scope | None
    # Whether a snapshot holds only some keys of those states, and whether they are a random sample.
    is_partial: bool
    is_sample: bool

    @property
    def cypress(self) -> Cypress | None:
        """Access to Cypress, the tree of nodes, on the pipeline's cluster. None for a local snapshot file."""

    def spec(self) -> Value:
        """The pipeline's spec, which declares its computations and their states, as raw YSON."""

    def dynamic_spec(self) -> Value:
        """The pipeline's dynamic spec, the settings that may change while it runs, as raw YSON."""

    def run_state(self) -> RunState:
        """Whether the pipeline is working, stopped or in between. A snapshot gives the state that it was taken in."""

    def versions(self) -> Versions:
        """The version numbers of the pipeline's spec and dynamic spec, and its target state.

        In a snapshot, both numbers are 0.
        """

    def set_target(self, target: str, expected_version: int) -> int:
        """Tell the pipeline to stop or run by setting its target state, and return its dynamic spec's new version.

        It makes one attempt, which fails unless the dynamic spec is still at `expected_version`.
        """

    def timestamp(self, table: Table | None = None) -> int:
        """The cluster's current timestamp, to pass to `written_since` later.

        A read that begins after it sees every write from before it. It is by the clock of the pipeline's cluster, or
        of the one that holds `table`.
        """

    def written_since(self, timestamp: int) -> Store:
        """A view of the pipeline's tables in which each row that was written after `timestamp` has IS_NEWER set.

        Besides that, its rows may have only their key columns.
        """

    def computations_with_timer_pages(self) -> list[Value]:
        """The names of the computations that keep timers in the table `timer_pages`, which flowstate cannot read."""

    def actual_table(self, table: Table) -> Table:
        """Describe the table at `table`'s path with the columns that it really has, whichever were given."""

    def pivot_keys(self, table: Table) -> list[RowKey]:
        """Keys or key prefixes, in order, that cut a table into ranges of about equal size."""

    def expect_table(self, table: Table) -> None:
        """Let a snapshot that lacks this table treat it as empty, and create it at the first write to it."""

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        """Look up a table's rows by key: a row or None for each key, in order, until the page is full.

        With `stamped`, a row has the time of its last write in WRITTEN_AT.
        """

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        """Read up to `limit` rows from the start of a key range of a table, in key order.

        With `keys_only`, rows need have only their key columns. With `stamped`, they have their write times in
        WRITTEN_AT.
        """

    def transaction(self, atomic: bool = True) -> AbstractContextManager[Transaction]:
        """Start a transaction on the pipeline's tables, which is aborted if the block ends without a commit.

        Nothing in it is retried. Unless `atomic`, writes land at once.
        """

    def close(self) -> None: ...
