"""A cluster's tree of nodes, and the master transactions that lock and change it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from flowstate import clock
from flowstate.errors import ReadOnlyStateError, StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.storage.connection import PIECE_BYTES, Connection
from flowstate.storage.identity import whoami
from flowstate.storage.retry import retry
from flowstate.storage.store import SNAPSHOT_ATTRIBUTE, LeaseLostError, MissingError, TransactionLostError

# A transaction whose process has died is gone this long after its last ping.
TIMEOUT_SECONDS = 20
_PING_SECONDS = 4
_ABORT_TIMEOUT_MS = 4_000
_MOST_CHILDREN = 1_000_000
_FOLDERS = ("map_node", "portal_exit")
# With no attributes, ranges, columns or wildcards.
_PLAIN_PATH = re.compile(r"/(?:/[^/@&*\[\]{}<>\\]+)+")


def check_plain(path: str) -> None:
    if not _PLAIN_PATH.fullmatch(path):
        raise UsageError(f"{path} is not the plain path of a table or a snapshot, such as //tmp/words.")


class Cypress:
    """Reads and single writes are retried. Nothing under a MasterTransaction is, but for its locks."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @cached_property
    def title(self) -> str:
        """What our transactions are called, so that whoever meets one of their locks can tell whose it is."""
        user, host = whoami()
        return f"{user} on {host} (flowstate, process {os.getpid()})"

    def exists(self, path: str) -> bool:
        return bool(retry(lambda: self.connection.call("exists", {"path": path}))["value"])

    def get(self, path: str, **options: Value) -> Value:
        """What is at a path, or None if nothing is."""
        try:
            return retry(lambda: self.connection.call("get", {"path": path} | options))["value"]
        except MissingError:
            return None

    def children(self, path: str, attributes: Sequence[str]) -> dict[str, dict[str, Value]]:
        """Some attributes of each child, by its name, in one request."""
        parameters = {"path": path, "attributes": list(attributes), "max_size": _MOST_CHILDREN}
        found = retry(lambda: self.connection.call("list", parameters))["value"]
        if yson.attributes(found).get("incomplete"):
            raise StoreError(f"{path} has too many children to list. Remove some of them.")
        return {str(name): yson.attributes(name) for name in found}

    def folder_for(self, path: str) -> str:
        """The folder that a user's new node is to be in. Refuses a path that no node can be made at."""
        check_plain(path)
        folder, _, name = path.rpartition("/")
        if self.get(f"{folder}/@type") not in _FOLDERS:
            raise UsageError(f"There is no folder {folder} to write {name} in.")
        if self.exists(f"{folder}/@{SNAPSHOT_ATTRIBUTE}"):
            raise ReadOnlyStateError(
                f"{folder} is a snapshot, which never changes. Write {name} in another folder."
            )
        return folder

    def read_file(self, path: str, target: IO[bytes]) -> None:
        for offset in itertools.count(0, PIECE_BYTES):
            parameters = {"path": path, "offset": offset, "length": PIECE_BYTES}
            if target.write(retry(partial(self.connection.read, "read_file", parameters))) < PIECE_BYTES:
                return

    def create_folder(self, path: str, attributes: dict[str, Value]) -> None:
        """Create a map node, unless it is there."""
        self.connection.call_once(
            "create", {"path": path, "type": "map_node", "attributes": attributes, "ignore_existing": True}
        )

    def set(self, path: str, value: Value, leases: Sequence[str] = ()) -> None:
        """Set an attribute, if all the `leases` still last."""
        parameters = {"path": path, "prerequisite_transaction_ids": list(leases)}
        self.connection.call_once("set", parameters, yson.dumps(value, binary=True))

    def unset(self, path: str, leases: Sequence[str]) -> None:
        """Remove an attribute, if it is there and all the `leases` still last."""
        self.connection.call_once(
            "remove", {"path": path, "force": True, "prerequisite_transaction_ids": list(leases)}
        )

    def remove(self, path: str, seconds: float) -> None:
        """Remove a node and all under it, if it is there. It tries for so many `seconds`."""
        parameters = {"path": path, "recursive": True, "force": True}
        retry(lambda: self.connection.call("remove", parameters), seconds)

    def upload(self, path: str, source: Path) -> None:
        """Create a file, unless it is there. It appears only once it is whole."""
        self.change(lambda transaction: None if self.exists(path) else transaction.write_file(path, source))

    def change(self, change: Callable[[MasterTransaction], None], leases: Sequence[str] = ()) -> None:
        """Make some changes, all or none, while the `leases` last. A second attempt may find the first one's."""

        def attempt() -> None:
            with self.transaction(leases) as transaction:
                change(transaction)
                transaction.commit()

        retry(attempt)

    @contextlib.contextmanager
    def transaction(
        self, leases: Sequence[str] = (), seconds: int | None = None
    ) -> Iterator[MasterTransaction]:
        """A transaction that lasts while this process does. It ends with the block, or with any of the `leases`."""
        options = {"timeout": (seconds or TIMEOUT_SECONDS) * 1000, "attributes": {"title": self.title}}
        options |= {"prerequisite_transaction_ids": list(leases)} if leases else {}
        started = retry(lambda: self.connection.call("start_transaction", options))
        transaction = MasterTransaction(self.connection, started["transaction_id"])
        try:
            with clock.every(_PING_SECONDS, _Pinger(self.connection, transaction.id).ping):
                yield transaction
        finally:
            transaction.abort()

    def lockers(self, path: str, key: str | None = None) -> list[str]:
        """The transactions that have locked this key of a node, or any key."""
        locks = (lock for lock in self.get(f"{path}/@locks") or () if lock.get("attribute_key"))
        return [lock["transaction_id"] for lock in locks if key in (None, lock["attribute_key"])]

    def holder(self, path: str, key: str | None = None) -> str:
        """The title of one of the `lockers`."""
        titles = (self.get(f"#{locker}/@title") for locker in self.lockers(path, key))
        return next(filter(None, titles), "another process")


class _Pinger:
    """What keeps a master transaction alive. It works in the background, and so has a connection of its own."""

    def __init__(self, beside: Connection, transaction_id: str) -> None:
        self._beside = beside
        self._parameters = {"transaction_id": transaction_id}

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._beside.url, self._beside.config)

    def ping(self) -> None:
        """A ping that fails needs no report: whatever relies on the transaction will fail by itself."""
        with contextlib.suppress(StoreError):
            self._connection.call("ping_transaction", self._parameters, None, _ABORT_TIMEOUT_MS)


class MasterTransaction:
    """Changes to the tree that appear together; or, if it only locks, a lease."""

    def __init__(self, connection: Connection, transaction_id: str) -> None:
        self.id = transaction_id
        self._connection = connection
        self._is_open = True

    def _call(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Value:
        return self._connection.call(command, parameters | {"transaction_id": self.id}, body)

    def lock(self, path: str, key: str | None) -> None:
        """Lock one key of a node, which blocks no write to it; or the whole. Raises LockedError if another has."""
        mode = {"mode": "shared", "attribute_key": key} if key else {"mode": "exclusive"}
        try:
            self._call("lock", {"path": path} | mode)
        except TransactionLostError as error:
            raise LeaseLostError(str(error)) from None

    def get(self, path: str) -> Value:
        return self._call("get", {"path": path})["value"]

    def create(self, path: str, kind: str, attributes: dict[str, Value], is_lenient: bool = False) -> None:
        """If it `is_lenient`, it creates the parents that are missing, and leaves a node that is there."""
        lenience = {"recursive": True, "ignore_existing": True} if is_lenient else {}
        self._call("create", {"path": path, "type": kind, "attributes": attributes} | lenience)

    def write_file(self, path: str, source: Path) -> None:
        """Create a file. It goes a piece at a time, and through no other node."""
        self.create(path, "file", {})
        with source.open("rb") as stream:
            for piece in iter(partial(stream.read, PIECE_BYTES), b""):
                self.append(path, piece)

    def append(self, path: str, data: bytes) -> None:
        self._call("write_file", {"path": yson.with_attributes(path, {"append": True})}, data)

    def move(self, source: str, path: str) -> None:
        self._call("move", {"source_path": source, "destination_path": path})

    def concatenate(self, sources: Sequence[str], path: str) -> None:
        """Replace what a file or a static table holds with what some others do. No data is read."""
        self._call("concatenate", {"source_paths": list(sources), "destination_path": path})

    def expire(self, path: str, life: timedelta, since: str | None = None) -> None:
        """Have the cluster remove a node, a `life` after its creation or that of the node `since`.

        The cluster's own clock decides, so ours is not asked. It needs the "remove" permission.
        """
        created = datetime.fromisoformat(self.get(f"{since or path}/@creation_time").replace("Z", "+00:00"))
        self.set(f"{path}/@expiration_time", f"{created + life:%Y-%m-%dT%H:%M:%S.%fZ}")

    def set(self, path: str, value: Value) -> None:
        self._call("set", {"path": path}, yson.dumps(value, binary=True))

    def remove(self, path: str) -> None:
        self._call("remove", {"path": path, "recursive": True, "force": True})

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
