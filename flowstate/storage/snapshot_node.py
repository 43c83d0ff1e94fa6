"""Writing a snapshot's node under one master transaction, so that it appears whole or not at all."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from flowstate import cancelling
from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.tables import Table
from flowstate.storage.cluster_snapshot import ATTRIBUTE, VERSION, PartIndex
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.failures import AccessError
from flowstate.storage.parcel import Parcel
from flowstate.storage.retry import retry
from flowstate.storage.snapshot import Head
from flowstate.storage.store import TransientError

_REMOVAL_SECONDS = 30


class SnapshotNode:
    """The place of a snapshot that is to be written, which must be free. It may be given a `life`."""

    def __init__(self, cypress: Cypress, path: str, life: timedelta | None) -> None:
        self.cypress, self.path, self._life = cypress, path, life
        self.folder = cypress.folder_for(path)
        self._check_is_free()

    def rehearse(self) -> None:
        """Meet a missing permission now, and not after hours of copying."""

        def attempt() -> None:
            with self.cypress.transaction() as transaction:
                self._create(transaction)

        try:
            retry(attempt)
        except AccessError as error:
            needs = 'the "write" and "remove" permissions' if self._life else 'the "write" permission'
            raise error.wrapped(after=f"\nNo snapshot was made. It needs {needs} on {self.folder}.") from None

    def expiring_parent(self) -> str | None:
        """A folder above it that will expire, and take it along."""
        expiries = self.cypress.get(f"{self.folder}/@effective_expiration") or {}
        return next((str(one["path"]) for one in expiries.values() if yson.kind(one) == "map"), None)

    def write(self, head: Head, tables: Sequence[Table], parts: Sequence[tuple[Parcel, PartIndex]]) -> None:
        """A part that is on the cluster already is moved, and so is not read."""
        described = {
            "version": VERSION,
            "meta": head.meta(),
            "tables": [table.describe() for table in tables],
            "parts": [index.describe() for _, index in parts],
        }

        def fill(transaction: MasterTransaction) -> None:
            if self.cypress.get(f"{self.path}/@{ATTRIBUTE}/meta/manifest/id") == head.manifest.id:
                return  # The reply to an earlier attempt's commit was lost.
            self._create(transaction)
            transaction.set(f"{self.path}/@{ATTRIBUTE}", described)
            for number, (parcel, _) in enumerate(parts):
                cancelling.check_current()
                if parcel.node:
                    transaction.move(parcel.node, f"{self.path}/{number}")
                else:
                    with parcel.as_file() as file:
                        transaction.write_file(f"{self.path}/{number}", file)

        try:
            self.cypress.change(fill)
        except TransientError as error:
            raise error.wrapped(after=f"\nIf {self.path} appears after all, it is complete.") from None

    def remove(self) -> None:
        self.cypress.remove(self.path, _REMOVAL_SECONDS)

    def _create(self, transaction: MasterTransaction) -> None:
        self._check_is_free()
        transaction.create(self.path, "map_node", {})
        if self._life:
            transaction.expire(self.path, self._life)

    def _check_is_free(self) -> None:
        if self.cypress.exists(self.path):
            raise UsageError(
                f"{self.path} already exists, and flowstate never overwrites it. Choose another path."
            )
