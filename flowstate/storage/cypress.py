"""Reading and changing Cypress, a YTsaurus cluster's tree of nodes, and the master transactions that lock it."""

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
    """Refuse a Cypress path that has attributes, ranges, columns or wildcards, or does not start with `//`."""
    if not _PLAIN_PATH.fullmatch(path):
        raise UsageError(f"{path} is not the plain path of a table or a snapshot, such as //tmp/words.")


class Cypress:
    """Reads and changes the nodes, attributes and files in Cypress, a YTsaurus cluster's file-system-like tree.

    Reads and single writes are retried. A call on a MasterTransaction is not.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @cached_property
    def title(self) -> str:
        """The title for this process's transactions: its user, host and process id.

        Whoever meets one of their locks can then tell whose it is.
        """
        user, host = whoami()
        return f"{user} on {host} (flowstate, process {os.getpid()})"

    def exists(self, path: str) -> bool:
        return bool(retry(lambda: self.connection.call("exists", {"path": path}))["value"])

    def get(self, path: str, **options: Value) -> Value:
        """The value of the Cypress node or attribute at a path, or None if there is none."""
        try:
            return retry(lambda: self.connection.call("get", {"path": path} | options))["value"]
        except MissingError:
            return None

    def children(self, path: str, attributes: Sequence[str]) -> dict[str, dict[str, Value]]:
        """List a Cypress folder in one request: the chosen `attributes` of each child, by the child's name."""
        parameters = {"path": path, "attributes": list(attributes), "max_size": _MOST_CHILDREN}
        found = retry(lambda: self.connection.call("list", parameters))["value"]
        if yson.attributes(found).get("incomplete"):
            raise StoreError(f"{path} has too many children to list. Remove some of them.")
        return {str(name): yson.attributes(name) for name in found}

    def folder_for(self, path: str) -> str:
        """The parent folder of the Cypress path for a user's new node. Refuses a path where no node can be made."""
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
        """Download a Cypress file into `target`, a piece at a time."""
        for offset in itertools.count(0, PIECE_BYTES):
            parameters = {"path": path, "offset": offset, "length": PIECE_BYTES}
            if target.write(retry(partial(self.connection.read, "read_file", parameters))) < PIECE_BYTES:
                return

    def create_folder(self, path: str, attributes: dict[str, Value]) -> None:
        """Create a Cypress folder (a map node) with these attributes, unless it exists."""
        self.connection.call_once(
            "create", {"path": path, "type": "map_node", "attributes": attributes, "ignore_existing": True}
        )

    def set(self, path: str, value: Value, leases: Sequence[str] = ()) -> None:
        """Set a Cypress attribute. It fails unless all the transactions whose ids are in `leases` are still alive."""
        parameters = {"path": path, "prerequisite_transaction_ids": list(leases)}
        self.connection.call_once("set", parameters, yson.dumps(value, binary=True))

    def unset(self, path: str, leases: Sequence[str]) -> None:
        """Remove a Cypress attribute, if it exists. It fails unless all the transactions in `leases` are alive."""
        self.connection.call_once(
            "remove", {"path": path, "force": True, "prerequisite_transaction_ids": list(leases)}
        )

    def remove(self, path: str, seconds: float) -> None:
        """Remove a Cypress node and all under it, if it exists. A failure is retried for at most `seconds`."""
        parameters = {"path": path, "recursive": True, "force": True}
        retry(lambda: self.connection.call("remove", parameters), seconds)

    def upload(self, path: str, source: Path) -> None:
        """Upload a local file to a Cypress path, unless a node is already there. It appears only once it is whole."""
        self.change(lambda transaction: None if self.exists(path) else transaction.write_file(path, source))

    def change(self, change: Callable[[MasterTransaction], None], leases: Sequence[str] = ()) -> None:
        """Call `change` in a new master transaction and commit it, starting over after a transient failure.

        It commits only while all the transactions in `leases` are alive. If a commit's reply is lost, the next
        attempt may find the changes already made.
        """

        def attempt() -> None:
            with self.transaction(leases) as transaction:
                change(transaction)
                transaction.commit()

        retry(attempt)

    @contextlib.contextmanager
    def transaction(
        self, leases: Sequence[str] = (), seconds: int | None = None
    ) -> Iterator[MasterTransaction]:
        """Start a master transaction, keep it alive during the block, and abort it unless the block commits it.

        It also ends with any of the transactions in `leases`, or some `seconds` after this process dies.
        """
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
        """The ids of the transactions that lock the attribute `key` of a Cypress node, or with None any attribute."""
        locks = (lock for lock in self.get(f"{path}/@locks") or () if lock.get("attribute_key"))
        return [lock["transaction_id"] for lock in locks if key in (None, lock["attribute_key"])]

    def holder(self, path: str, key: str | None = None) -> str:
        """Say who has locked the attribute `key` of a Cypress node, or any attribute, by their transaction's title."""
        titles = (self.get(f"#{locker}/@title") for locker in self.lockers(path, key))
        return next(filter(None, titles), "another process")


class _Pinger:
    """Keeps a master transaction alive by pinging it. It works in the background, so it has a connection of its own."""

    def __init__(self, beside: Connection, transaction_id: str) -> None:
        self._beside = beside
        self._parameters = {"transaction_id": transaction_id}

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._beside.url, self._beside.config)

    def ping(self) -> None:
        """Ping the transaction once, to put off its expiry.

        A failure needs no report: whatever relies on the transaction will fail by itself.
        """
        with contextlib.suppress(StoreError):
            self._connection.call("ping_transaction", self._parameters, None, _ABORT_TIMEOUT_MS)


class MasterTransaction:
    """An open Cypress transaction, whose changes to nodes appear together when it commits.

    One that only holds locks serves as a lease: an exclusive right that ends if its process dies.
    """

    def __init__(self, connection: Connection, transaction_id: str) -> None:
        self.id = transaction_id
        self._connection = connection
        self._is_open = True

    def _call(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Value:
        return self._connection.call(command, parameters | {"transaction_id": self.id}, body)

    def lock(self, path: str, key: str | None) -> None:
        """Lock a Cypress node until this transaction ends: only its attribute `key`, or with None the whole node.

        A lock on a key blocks no other write to the node. Raises LockedError if another transaction has the lock.
        """
        mode = {"mode": "shared", "attribute_key": key} if key else {"mode": "exclusive"}
        try:
            self._call("lock", {"path": path} | mode)
        except TransactionLostError as error:
            raise LeaseLostError(str(error)) from None

    def get(self, path: str) -> Value:
        return self._call("get", {"path": path})["value"]

    def create(self, path: str, kind: str, attributes: dict[str, Value], is_lenient: bool = False) -> None:
        """Create a Cypress node of a `kind`, such as "file", in this transaction.

        If it `is_lenient`, missing parents are created too, and a node that exists is left as it is.
        """
        lenience = {"recursive": True, "ignore_existing": True} if is_lenient else {}
        self._call("create", {"path": path, "type": kind, "attributes": attributes} | lenience)

    def write_file(self, path: str, source: Path) -> None:
        """Upload a local file as a new Cypress file in this transaction, in pieces and with no temporary node."""
        self.create(path, "file", {})
        with source.open("rb") as stream:
            for piece in iter(partial(stream.read, PIECE_BYTES), b""):
                self.append(path, piece)

    def append(self, path: str, data: bytes) -> None:
        """Add bytes to the end of a Cypress file in this transaction."""
        self._call("write_file", {"path": yson.with_attributes(path, {"append": True})}, data)

    def move(self, source: str, path: str) -> None:
        self._call("move", {"source_path": source, "destination_path": path})

    def concatenate(self, sources: Sequence[str], path: str) -> None:
        """Replace the contents of the file or static table at `path` with those of the `sources`, joined in order.

        The cluster does it without reading any data.
        """
        self._call("concatenate", {"source_paths": list(sources), "destination_path": path})

    def expire(self, path: str, life: timedelta, since: str | None = None) -> None:
        """Have the cluster remove a Cypress node a `life` after its creation, or after that of the node `since`.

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
        """Abort the transaction, unless it has committed. It makes one short attempt: failing that, it will expire."""
        if self._is_open:
            with contextlib.suppress(StoreError):
                self._connection.call(
                    "abort_transaction", {"transaction_id": self.id}, None, _ABORT_TIMEOUT_MS
                )
