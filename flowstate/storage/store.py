"""What a store offers, and how it fails."""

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
# The cell that is true in a row from `written_since`, if the row has been.
IS_NEWER = "$is_newer"
# A store stops a page near this size, however many rows were asked for.
MOST_PAGE_BYTES = 12 * MIB
# The attribute that makes a node on a cluster a snapshot.
SNAPSHOT_ATTRIBUTE = "flowstate_snapshot"


class TransientError(StoreError):
    """A failure that may pass, so that trying again may work. A commit that ends in one may have landed."""

    # Set once retries have run out, so that a retry around them does not start over.
    is_given_up = False


class DeadAddressError(TransientError):
    """A failure to reach an address that has never answered. It is not worth a long wait."""


class CommitFailedError(TransientError):
    """A commit that certainly failed: another wrote one of its rows first, or a tablet could not prepare."""


class TransactionLostError(TransientError):
    """A transaction that the proxy does not know. If it says so of a commit, that may have landed."""


class LockedError(TransientError):
    """A lock that another transaction holds."""


class LeaseLostError(StoreError):
    """A write that needed our lease, which has ended. Another process may have taken over."""


class ReadLimitError(StoreError):
    """The query read or returned more rows than the cluster allows."""


class MissingError(StoreError):
    """There is no such table, path or operation."""


@dataclass(frozen=True)
class Location:
    """A pipeline's path and cluster; or a snapshot's id, with its absolute path or its place on a cluster."""

    path: str
    cluster: str = ""
    snapshot_id: str = ""

    @property
    def is_live(self) -> bool:
        """Whether it is a pipeline, whose every read is a request, and not a snapshot."""
        return not self.snapshot_id

    def __str__(self) -> str:
        return f"{self.cluster.removeprefix('http://')}:{self.path}" if self.cluster else self.path


@dataclass(frozen=True)
class Span:
    """Rows whose leading key columns are `equal`, and whose next one is from `lower` to before `upper`.

    `after` is a key to continue from. `name` asks for rows with that last key column: the others
    still count as read.
    """

    equal: tuple[Value, ...] = ()
    lower: Value = None
    upper: Value = None
    after: RowKey | None = None
    name: str | None = None


class Page(NamedTuple):
    """The rows of one answer, and their size in bytes.

    `is_cut` means that we stopped at MOST_PAGE_BYTES, and more rows follow. It still holds at least one.
    """

    rows: list[Any]
    size: int
    is_cut: bool


class Transaction(Protocol):
    """Lookups and writes that land together, or not at all."""

    def lookup(self, table: Table, keys: Sequence[RowKey]) -> Page:
        """A row or None for each key, in order. A row may lack its key columns."""

    def write(self, table: Table, rows: Sequence[Row], update: bool) -> None:
        """Store these rows. Columns that a row leaves out become null, or with `update` keep their values."""

    def delete(self, table: Table, keys: Sequence[RowKey]) -> None: ...

    def commit(self, lease: str | None = None) -> None:
        """A newer cluster refuses the commit if the `lease` has ended, unless it writes to a chaos table."""


class Store(Protocol):
    """The tables of one pipeline, on a cluster or in a snapshot."""

    location: Location
    # The pipeline on a cluster that these rows are from.
    origin: Location
    # The states that a snapshot holds. A cluster holds them all.
    scope: Scope | None
    # Whether a snapshot holds only some keys of those states, and whether chance chose them.
    is_partial: bool
    is_sample: bool

    @property
    def cypress(self) -> Cypress | None:
        """The tree of nodes on its cluster, if it has one."""

    def spec(self) -> Value: ...

    def dynamic_spec(self) -> Value: ...

    def run_state(self) -> RunState: ...

    def versions(self) -> Versions:
        """Only a cluster has these."""

    def set_target(self, target: str, expected_version: int) -> int:
        """One try at changing the pipeline's target, unless its dynamic spec has moved on. Gives the new version."""

    def timestamp(self, table: Table | None = None) -> int:
        """A moment for `written_since`. A read that begins after it sees every write from before it.

        It is by the clock of the pipeline's cluster, or of the one that holds `table`.
        """

    def written_since(self, timestamp: int) -> Store:
        """The same store, whose rows need have only their keys, and IS_NEWER if they were written after a moment."""

    def computations_with_timer_pages(self) -> list[Value]:
        """Those that keep timers in `timer_pages`, which we cannot read."""

    def actual_table(self, table: Table) -> Table:
        """The table at this path, with the columns that it really has."""

    def pivot_keys(self, table: Table) -> list[RowKey]:
        """Keys, or their starts, that cut a table into stretches of about one size. They are in order."""

    def expect_table(self, table: Table) -> None:
        """Let a snapshot that lacks this table take it as empty, and gain it at its first write."""

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        """A row or None for each key, in order."""

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        """The first rows of a span, in key order."""

    def transaction(self, atomic: bool = True) -> AbstractContextManager[Transaction]:
        """A new transaction, which is aborted if the block ends without a commit.

        Nothing in it is retried. Unless `atomic`, writes land at once.
        """

    def close(self) -> None: ...
