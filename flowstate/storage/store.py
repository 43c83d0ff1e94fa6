"""What a store offers, and how it fails."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from flowstate.errors import StoreError
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.limits import MIB

# Cells by column name. A null cell is None or is missing.
Row = dict[str, Value]
# A value for every key column of a table, computed ones included.
RowKey = list[Value]

# The cell of a stamped row that holds its last write, in Unix seconds.
WRITTEN_AT = "$written_at"
# A store stops a page near this size, however many rows were asked for.
MOST_PAGE_BYTES = 12 * MIB


class TransientError(StoreError):
    """Trying again may work."""


class CommitFailedError(TransientError):
    """Another transaction wrote one of our rows first. This commit certainly failed."""


class TransactionLostError(TransientError):
    """The proxy does not know our transaction. If it says so of a commit, that may have happened."""


class ReadLimitError(StoreError):
    """The query read or returned more rows than the cluster allows."""


class MissingError(StoreError):
    """There is no such table or path."""


@dataclass(frozen=True)
class Location:
    """A pipeline's path and cluster; or a snapshot's absolute path and id."""

    path: str
    cluster: str = ""
    snapshot_id: str = ""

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
    """`is_cut` means that the page stopped at MOST_PAGE_BYTES. It still holds at least one row."""

    rows: list[Any]
    size: int
    is_cut: bool


class Transaction(Protocol):
    def lookup(self, table: Table, keys: Sequence[RowKey]) -> Page:
        """A row or None for each key, in order. A row may lack its key columns."""

    def write(self, table: Table, rows: Sequence[Row], update: bool) -> None:
        """With `update`, columns that a row leaves out keep their values. Otherwise they become null."""

    def delete(self, table: Table, keys: Sequence[RowKey]) -> None: ...

    def commit(self) -> None: ...


class Store(Protocol):
    location: Location
    # The pipeline on a cluster that these rows are from.
    origin: Location
    # The states that a snapshot holds. A cluster holds them all.
    coverage: Scope | None

    def spec(self) -> Value: ...

    def dynamic_spec(self) -> Value: ...

    def run_state(self) -> RunState: ...

    def has_paged_timers(self) -> bool:
        """Whether Flow keeps timers in `timer_pages`, which we cannot read."""

    def actual_table(self, table: Table) -> Table:
        """The table at this path, with the columns that it really has."""

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        """A row or None for each key, in order."""

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        """The first rows of a span, in key order."""

    def transaction(self, atomic: bool = True) -> AbstractContextManager[Transaction]:
        """Leaving without a commit aborts. Nothing in it is retried. Unless `atomic`, writes land at once."""

    def close(self) -> None: ...
