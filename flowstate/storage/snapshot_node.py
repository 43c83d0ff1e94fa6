"""Writing a snapshot to a cluster under one master transaction, so that it appears whole or not at all."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from flowstate import cancelling
from flowstate.errors import StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.tables import Table
from flowstate.storage.cluster_snapshot import VERSION, PartIndex
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.failures import AccessError
from flowstate.storage.parcel import Parcel
from flowstate.storage.retry import retry
from flowstate.storage.snapshot_head import Head
from flowstate.storage.store import SNAPSHOT_ATTRIBUTE

_REMOVAL_SECONDS = 30


class SnapshotNode:
    """Writes a new snapshot to a Cypress `path`, which must be free, and tracks whether it got there.

    With a `life`, the cluster removes the snapshot after that long.
    """

    def __init__(self, cypress: Cypress, path: str, life: timedelta | None) -> None:
        self.cypress, self.path, self._life = cypress, path, life
        self.folder = cypress.folder_for(path)
        self._check_is_free()
        self._id = ""  # The snapshot's id, set once its commit may have been sent.
        self._is_written = False

    @property
    def outcome(self) -> str:
        """A sentence to add to an error, telling the user that the snapshot was made, may have been, or was not."""
        if self._is_written:
            return f"The snapshot is complete, and is saved in {self.path}."
        if self._id:
            return f"The snapshot may have been made. If {self.path} appears after all, it is complete."
        return "No snapshot was made."

    def rehearse(self) -> None:
        """Check that the snapshot's node can be created, in a transaction that is then aborted.

        A missing permission shows now, and not after hours of copying.
        """

        def attempt() -> None:
            self._check_is_free()
            with self.cypress.transaction() as transaction:
                self._create(transaction)

        try:
            retry(attempt)
        except AccessError as error:
            needs = 'the "write" and "remove" permissions' if self._life else 'the "write" permission'
            raise error.wrapped(after=f"\nNo snapshot was made. It needs {needs} on {self.folder}.") from None

    def expiring_parent(self) -> str | None:
        """The path of a folder above the snapshot that is set to expire, and would remove the snapshot too; or None."""
        expiries = self.cypress.get(f"{self.folder}/@effective_expiration") or {}
        return next((str(one["path"]) for one in expiries.values() if yson.kind(one) == "map"), None)

    def write(self, head: Head, tables: Sequence[Table], parts: Sequence[tuple[Parcel, PartIndex]]) -> None:
        """Create the snapshot on the cluster in one transaction, from its metadata and a file for each key range.

        A file that is on the cluster already is moved, and so is not read.
        """
        described = {
            "version": VERSION,
            "meta": head.meta(),
            "tables": [table.describe() for table in tables],
            "parts": [index.describe() for _, index in parts],
        }

        def fill(transaction: MasterTransaction) -> None:
            if self.cypress.exists(self.path):
                if self._holds(head.manifest.id):
                    return  # The reply to an earlier attempt's commit was lost.
                self._id = ""
                raise self._taken()
            self._create(transaction)
            transaction.set(f"{self.path}/@{SNAPSHOT_ATTRIBUTE}", described)
            for number, (parcel, _) in enumerate(parts):
                cancelling.check_current()
                if parcel.node:
                    transaction.move(parcel.node, f"{self.path}/{number}")
                else:
                    with parcel.as_file() as file:
                        transaction.write_file(f"{self.path}/{number}", file)
            self._id = head.manifest.id

        self.cypress.change(fill)
        self._is_written = True

    def withdraw(self) -> None:
        """Remove the snapshot that was just written, if the cluster allows it, and update `outcome` to match.

        A snapshot whose commit is in doubt is left alone.
        """
        if self._is_written:
            self._is_written = False  # A removal that fails may yet have happened.
            try:
                self.cypress.remove(self.path, _REMOVAL_SECONDS)
            except StoreError as error:
                self._is_written = isinstance(error, AccessError)
            else:
                self._id = ""

    def _holds(self, snapshot_id: str) -> bool:
        return bool(self.cypress.get(f"{self.path}/@{SNAPSHOT_ATTRIBUTE}/meta/manifest/id") == snapshot_id)

    def _create(self, transaction: MasterTransaction) -> None:
        transaction.create(self.path, "map_node", {})
        if self._life:
            transaction.expire(self.path, self._life)

    def _check_is_free(self) -> None:
        if self.cypress.exists(self.path):
            raise self._taken()

    def _taken(self) -> UsageError:
        return UsageError(
            f"{self.path} already exists, and flowstate never overwrites it. Choose another path."
        )
