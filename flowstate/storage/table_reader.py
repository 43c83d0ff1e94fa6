"""Reading a static table at one revision, a page at a time, whatever is written to its path meanwhile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flowstate import cancelling
from flowstate.errors import StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.columns import Column, is_true, parse_columns
from flowstate.flow.yson import Value
from flowstate.storage import paging
from flowstate.storage.retry import retry
from flowstate.storage.store import MissingError, Page, Row, TransactionLostError

if TYPE_CHECKING:
    from flowstate.storage.connection import Connection

# A long read must outlast a few lost pings. Its lock blocks nobody.
_TIMEOUT_SECONDS = 120


class UserTable:
    """A static table that a user gives as input, at a `path` on the cluster `proxy`. `name` is how they spelled it."""

    def __init__(self, name: str, path: str, proxy: str | None, client_config: Any) -> None:
        self.name, self._path, self._proxy, self._client_config = name, path, proxy, client_config

    @contextlib.contextmanager
    def open(self) -> Iterator[Revision]:
        """Open the table for reading as it is now, whatever is written to it before the block ends.

        It takes a snapshot lock, which needs only read permission.
        """
        # The client takes 0.3 s to import, which work on files never pays.
        from flowstate.storage.connection import Connection
        from flowstate.storage.cypress import Cypress, check_plain

        check_plain(self._path)
        with (
            contextlib.closing(Connection(self._proxy, self._client_config)) as connection,
            Cypress(connection).transaction(seconds=_TIMEOUT_SECONDS) as transaction,
        ):
            yield Revision(connection, transaction.id, self._path)


class Revision:
    """Reads one unchanging version of a static table, which a snapshot lock keeps.

    The table is read by its node's id, since its path may come to lead to a newer node.
    """

    def __init__(self, connection: Connection, transaction_id: str, path: str) -> None:
        self._connection, self._transaction_id, self._path = connection, transaction_id, path
        try:
            locked = self._ask(connection.call, "lock", {"path": path, "mode": "snapshot"})
        except MissingError:
            raise UsageError(f"There is no table {path} on {connection.url}.") from None
        self._node = f"#{locked['node_id']}"
        wanted = {"path": f"{self._node}/@", "attributes": ["type", "dynamic", "row_count", "schema"]}
        node = self._ask(connection.call, "get", wanted)["value"]
        if node["type"] != "table":
            raise UsageError(f"{path} is a {node['type']}. Name a static table.")
        if is_true(node.get("dynamic")):
            raise UsageError(
                f"{path} is a dynamic table, which cannot be read whole at one revision. "
                "Select its rows into a static table, and name that."
            )
        self.row_count = int(node["row_count"])
        self._schema = node.get("schema")

    @cached_property
    def columns(self) -> list[Column]:
        """The table's columns. Without a strict schema any row may have one more, so finding them reads every row."""
        found = {column.name: column for column in parse_columns(self._schema)}
        if not (found and is_true(yson.attributes(self._schema).get("strict", True))):
            for page in self.pages():
                found |= {name: Column(name, "any") for row in page for name in row if name not in found}
        return list(found.values())

    def pages(self) -> Iterator[list[Row]]:
        """Read all the table's rows in order, a page at a time."""
        start, count = 0, paging.PAGE_ROWS
        while start < self.row_count:
            cancelling.check_current()
            page = self._read(start, min(start + count, self.row_count))
            if not page.rows:
                raise StoreError(f"{self._path} has {self.row_count:,} rows, and gave only {start:,}.")
            start += len(page.rows)
            count = max(1, min(paging.PAGE_ROWS, len(page.rows) * paging.PAGE_BYTES // page.size))
            yield page.rows

    def _read(self, start: int, stop: int) -> Page:
        rows = {"lower_limit": {"row_index": start}, "upper_limit": {"row_index": stop}}
        path = yson.with_attributes(self._node, {"ranges": [rows]})
        page: Page = self._ask(self._connection.rows, "read_table", {"path": path})
        return page

    def _ask(self, send: Any, command: str, parameters: dict[str, Value]) -> Value:
        """Send a command, with retries, in the transaction that locks the table. A lost lock is not retried."""

        def attempt() -> Value:
            try:
                return send(command, parameters | {"transaction_id": self._transaction_id})
            except TransactionLostError as error:
                raise StoreError(
                    f"{error}\nThe lock that kept {self._path} at one revision has ended. Run this again."
                ) from None

        return retry(attempt)
