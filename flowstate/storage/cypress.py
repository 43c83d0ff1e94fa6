"""A cluster's tree of nodes, and the master transactions that lock and change it."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

from yt.wrapper.common import generate_uuid

from flowstate.errors import StoreError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.storage.connection import Connection
from flowstate.storage.retry import retry
from flowstate.storage.store import LeaseLostError, MissingError, TransactionLostError

# A transaction whose process has died is gone this long after its last ping.
TIMEOUT_SECONDS = 20
_PING_SECONDS = 4
_ABORT_TIMEOUT_MS = 4_000
_PIECE_BYTES = 8 * MIB
_MOST_CHILDREN = 1_000_000


class Cypress:
    """Reads and single writes are retried. Nothing under a MasterTransaction is, but for its locks."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def exists(self, path: str) -> bool:
        return bool(retry(lambda: self._connection.call("exists", {"path": path}))["value"])

    def get(self, path: str, **options: Value) -> Value:
        """What is at a path, or None if nothing is."""
        try:
            return retry(lambda: self._connection.call("get", {"path": path} | options))["value"]
        except MissingError:
            return None

    def children(self, path: str, attributes: Sequence[str]) -> dict[str, dict[str, Value]]:
        """Some attributes of each child, by its name, in one request."""
        parameters = {"path": path, "attributes": list(attributes), "max_size": _MOST_CHILDREN}
        found = retry(lambda: self._connection.call("list", parameters))["value"]
        if yson.attributes(found).get("incomplete"):
            raise StoreError(f"{path} has too many children to list. Remove some of them.")
        return {str(name): yson.attributes(name) for name in found}

    def read_file(self, path: str, target: IO[bytes]) -> None:
        for offset in itertools.count(0, _PIECE_BYTES):
            parameters = {"path": path, "offset": offset, "length": _PIECE_BYTES}
            if target.write(retry(partial(self._connection.read, "read_file", parameters))) < _PIECE_BYTES:
                return

    def create_folder(self, path: str, attributes: dict[str, Value]) -> None:
        """Create a map node, unless it is there."""
        self._write_once(
            "create", {"path": path, "type": "map_node", "attributes": attributes, "ignore_existing": True}
        )

    def set(self, path: str, value: Value, leases: Sequence[str]) -> None:
        """Set an attribute, if all the `leases` still last."""
        parameters = {"path": path, "prerequisite_transaction_ids": list(leases)}
        self._write_once("set", parameters, yson.dumps(value, binary=True))

    def _write_once(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> None:
        """Every attempt has one mutation id, so one that arrives late cannot replace a newer write."""
        once, attempts = parameters | {"mutation_id": generate_uuid()}, itertools.count()
        retry(lambda: self._connection.call(command, once | {"retry": next(attempts) > 0}, body))

    @contextlib.contextmanager
    def transaction(self, title: str, leases: Sequence[str] = ()) -> Iterator[MasterTransaction]:
        """A transaction that lasts while this process does. It ends with the block, or with any of the `leases`."""
        options = {"timeout": TIMEOUT_SECONDS * 1000, "attributes": {"title": title}}
        options |= {"prerequisite_transaction_ids": list(leases)} if leases else {}
        started = retry(lambda: self._connection.call("start_transaction", options))
        transaction, has_ended = (
            MasterTransaction(self._connection, started["transaction_id"]),
            threading.Event(),
        )
        threading.Thread(target=self._ping, args=(transaction.id, has_ended), daemon=True).start()
        try:
            yield transaction
        finally:
            has_ended.set()
            transaction.abort()

    def _ping(self, transaction_id: str, has_ended: threading.Event) -> None:
        """A ping that fails needs no report: whatever relies on the transaction will fail by itself."""
        connection = None
        while not has_ended.wait(_PING_SECONDS):
            with contextlib.suppress(StoreError):
                connection = connection or Connection(self._connection.url, self._connection.config)
                connection.call(
                    "ping_transaction", {"transaction_id": transaction_id}, None, _ABORT_TIMEOUT_MS
                )

    def holder(self, path: str, key: str) -> str | None:
        """The title of the transaction that has locked this key of a node."""
        locks = (lock for lock in self.get(f"{path}/@locks") or () if lock.get("attribute_key") == key)
        return next((self.get(f"#{lock['transaction_id']}/@title") for lock in locks), None)


class MasterTransaction:
    """Changes to the tree that appear together; or, if it only locks, a lease."""

    def __init__(self, connection: Connection, transaction_id: str) -> None:
        self.id = transaction_id
        self._connection = connection
        self._is_open = True

    def _call(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> None:
        self._connection.call(command, parameters | {"transaction_id": self.id}, body)

    def lock(self, path: str, key: str) -> None:
        """Lock one key of a node, which blocks no write to the node. Raises LockedError if another has it."""
        try:
            self._call("lock", {"path": path, "mode": "shared", "attribute_key": key})
        except TransactionLostError as error:
            raise LeaseLostError(str(error)) from None

    def create(self, path: str, kind: str, attributes: dict[str, Value]) -> None:
        self._call("create", {"path": path, "type": kind, "attributes": attributes})

    def write_file(self, path: str, source: IO[bytes]) -> None:
        """Create a file. It goes a piece at a time, and through no other node."""
        self.create(path, "file", {})
        for piece in iter(partial(source.read, _PIECE_BYTES), b""):
            self._call("write_file", {"path": yson.with_attributes(path, {"append": True})}, piece)

    def set(self, path: str, value: Value) -> None:
        self._call("set", {"path": path}, yson.dumps(value, binary=True))

    def remove(self, path: str) -> None:
        self._call("remove", {"path": path, "force": True})

    def commit(self) -> None:
        self._call("commit_transaction", {})
        self._is_open = False

    def abort(self) -> None:
        """One short attempt. If it fails, the transaction expires."""
        if self._is_open:
            with contextlib.suppress(StoreError):
                self._connection.call(
                    "abort_transaction", {"transaction_id": self.id}, None, _ABORT_TIMEOUT_MS
                )
