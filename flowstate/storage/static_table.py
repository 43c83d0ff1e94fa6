"""Writing a static table under one master transaction, so that it appears whole or not at all."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from flowstate import limits
from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.columns import is_true
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.storage.connection import PIECE_BYTES, Connection
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.retry import retry
from flowstate.storage.store import TransactionLostError, TransientError

# A long upload must outlast a few lost pings. After a kill, the next export waits this long for the path.
TIMEOUT_SECONDS = 120
_WRITER = {"table_writer": {"max_row_weight": 128 * limits.MIB}}
# The attribute by which we know our own table, after a commit whose reply was lost.
_MARK = "flowstate_export"


class Rows(NamedTuple):
    """A batch of rows to write to a table: their `data`, as a YSON list fragment of maps, and how many they are."""

    data: bytes
    rows: int


class StaticTable:
    """Writes a static table to a Cypress `path`, whole or not at all.

    The path must be free, or with `overwrite` hold a static table. The write succeeds only while all the transactions
    in `leases` are alive.
    """

    def __init__(
        self, connection: Connection, path: str, overwrite: bool, leases: Sequence[str] = ()
    ) -> None:
        self._connection, self.cypress = connection, Cypress(connection)
        self._path, self._overwrite, self._leases, self._id = path, overwrite, leases, os.urandom(16).hex()
        self.folder = self.cypress.folder_for(path)
        self._is_taken()

    def write(self, schema: list[Value], pages: Callable[[], Iterable[Rows]]) -> None:
        """Write the static table to the cluster in one transaction, from a schema and the rows that `pages()` gives.

        `pages` is called again if the transaction must start over.
        """

        def fill(transaction: MasterTransaction) -> None:
            total = 0
            for piece in _pieces(pages()):
                self._append(transaction.id, piece, total := total + piece.rows)
            if retry(lambda: self._row_count(transaction.id)) != total:
                raise TransientError(
                    f"A write to {self._path} arrived late, and would have doubled its rows."
                )

        retry(lambda: self._attempt(schema, fill))

    def join(self, schema: list[Value], tables: Sequence[str], total: int) -> None:
        """Write the static table by concatenating other `tables` on the cluster, without reading them.

        They must have this schema, and `total` rows between them.
        """

        def fill(transaction: MasterTransaction) -> None:
            if tables:
                transaction.concatenate(tables, self._path)
            if (count := retry(lambda: self._row_count(transaction.id))) != total:
                raise StoreError(
                    f"The parts of {self._path} hold {count:,} rows, and not the {total:,} that were written. "
                    "Nothing was exported. Export it again."
                )

        retry(lambda: self._attempt(schema, fill))

    def _is_taken(self) -> bool:
        """Whether a static table to overwrite is at the path. Raises if anything is there that may not be replaced."""
        node = self.cypress.get(f"{self._path}/@", attributes=["type", "dynamic"])
        if node is None:
            return False
        if node["type"] != "table" or is_true(node.get("dynamic")):
            kind = "dynamic table" if node["type"] == "table" else node["type"]
            raise RefusedError(
                f"{self._path} is a {kind}, and only a static table is replaced. Choose another path."
            )
        if not self._overwrite:
            option = spelled("overwrite=True", "--overwrite")
            raise UsageError(f"{self._path} already exists. To replace it, add {option}.")
        return True

    def _is_written(self) -> bool:
        """Whether the static table at the target path is the one that we wrote, as after a commit with a lost reply."""
        return bool(self.cypress.get(f"{self._path}/@{_MARK}") == self._id)

    def _attempt(self, columns: list[Value], fill: Callable[[MasterTransaction], None]) -> None:
        """Make one attempt at writing the static table: create or empty it, `fill` it, and commit.

        It does nothing if an earlier attempt committed.
        """
        if self._is_written():
            return
        schema = yson.with_attributes(columns, {"strict": True})
        with self.cypress.transaction(self._leases, TIMEOUT_SECONDS) as transaction:
            if self._is_taken():
                # The node stays, with its ACL. Unlike a removal, this cannot succeed on anything but a table.
                self._send(transaction.id, {"schema": schema}, b"")
            else:
                transaction.create(self._path, "table", {"schema": schema, "optimize_for": "scan"})
            transaction.set(f"{self._path}/@{_MARK}", self._id)
            fill(transaction)
            try:
                transaction.commit()
            except TransientError as error:
                if not self._is_written():
                    raise error.wrapped(
                        after=f"\nIf {self._path} is written after all, it is complete."
                    ) from None

    def _append(self, transaction_id: str, piece: Rows, total: int) -> None:
        """Append a batch of rows to the table exactly once, with retries. `total` is the row count that should result.

        After a failure, the table's row count says whether the batch has landed.
        """
        attempts = itertools.count()

        def attempt() -> None:
            try:
                if not next(attempts) or self._row_count(transaction_id) < total:
                    self._send(transaction_id, {"append": True}, piece.data)
            except TransactionLostError as error:
                raise StoreError(f"{error}\nNothing was written to {self._path}. Export it again.") from None

        retry(attempt)

    def _send(self, transaction_id: str, options: dict[str, Value], data: bytes) -> None:
        path = yson.with_attributes(self._path, options)
        self._connection.call("write_table", {"path": path, "transaction_id": transaction_id} | _WRITER, data)

    def _row_count(self, transaction_id: str) -> int:
        parameters = {"path": f"{self._path}/@row_count", "transaction_id": transaction_id}
        return int(self._connection.call("get", parameters)["value"])


def _pieces(pages: Iterable[Rows]) -> Iterator[Rows]:
    """Join pages of rows into batches of about PIECE_BYTES, each to be sent in one request."""
    data, count = bytearray(), 0
    for page in pages:
        data += page.data
        count += page.rows
        if len(data) >= PIECE_BYTES:
            yield Rows(bytes(data), count)
            data, count = bytearray(), 0
    if count:
        yield Rows(bytes(data), count)
