"""How an operation holds a shared run, and how another writer takes it back. docs/architecture.md has the reasons."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from flowstate.errors import RefusedError
from flowstate.reporting import spelled
from flowstate.storage.retry import retry
from flowstate.storage.scheduler import OperationInfo, Scheduler
from flowstate.storage.store import LockedError
from flowstate.writing.history import Commands

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction


@dataclass(frozen=True)
class Hold:
    """The record that the operation with an `alias` may write a run. It answers on a `shelf` in its `workspace`."""

    run: str
    alias: str
    workspace: str
    shelf: str


def workspace_prefix(root: str) -> str:
    """How the names begin of the folders where operations work on a run or its undos."""
    return f"work-{root}-"


def being_written(root: str, holder: str) -> RefusedError:
    return RefusedError(
        f"Run {root}, or an undo of it, is being written by {holder}. Wait for it to end.\n"
        "If that process has died, the run is free within 30 seconds."
    )


class Holds:
    """The holds in one pipeline's folder. A chain of undos has at most one, under the id of its root."""

    def __init__(self, cypress: Cypress, path: str, pipeline: str) -> None:
        self._cypress = cypress
        self._scheduler = Scheduler(cypress.connection)
        self._path = path
        self._pipeline = pipeline

    def _attribute(self, root: str) -> str:
        return f"{self._path}/@operation_{root}"

    def record(self, root: str, hold: Hold, leases: Sequence[str]) -> None:
        """Call this before the operation starts, so that none is ever unrecorded."""
        self._cypress.set(self._attribute(root), asdict(hold), leases)

    def _recorded(self, root: str) -> Hold | None:
        found = self._cypress.get(self._attribute(root))
        return Hold(**found) if found else None

    def live(self, root: str) -> tuple[Hold, OperationInfo] | None:
        """The hold whose operation has not ended, even if no job of it runs."""
        hold = self._recorded(root)
        operation = self._scheduler.find(hold.alias) if hold else None
        return (hold, operation) if hold and operation and operation.is_live else None

    def check_is_over(self, root: str) -> None:
        if live := self.live(root):
            raise self._held(*live)

    def _held(self, hold: Hold, operation: OperationInfo) -> RefusedError:
        follow = spelled(
            "apply(operation=True)", f"flowstate apply {Commands(hold.run, self._pipeline).arguments}"
        )
        return RefusedError(
            f"Run {hold.run} is being written by operation {operation.id}.\n"
            f"To wait for it: {follow}{spelled('', ' --operation')}\nTo stop it:     yt abort-op {operation.id}"
        )

    def take_back(self, root: str, leases: Sequence[str]) -> None:
        """For a writer that has the root's lease: shut out the jobs of an operation that has ended.

        The record goes under a lock that no part's lease can stand beside, so no job is still at work. One that
        begins later finds no record, and writes nothing.
        """
        if (hold := self._recorded(root)) is None:
            return
        if (operation := self._scheduler.find(hold.alias)) and operation.is_live:
            raise self._held(hold, operation)
        node = f"{self._path}/{hold.run}"

        def drop_record(transaction: MasterTransaction) -> None:
            try:
                transaction.lock(node, None)
            except LockedError:
                raise being_written(root, self._cypress.holder(node)) from None
            transaction.remove(self._attribute(root))

        self._cypress.change(drop_record, leases)

    def end_leases(self, root: str, hold: Hold) -> None:
        """Fence out the jobs of an operation that has ended now, and not when their leases run out."""
        from flowstate.storage.cypress import MasterTransaction

        lockers = self._cypress.lockers(f"{self._path}/{hold.run}")
        for lease in lockers if lockers and self._recorded(root) == hold else ():
            MasterTransaction(self._cypress.connection, lease).abort()

    @contextlib.contextmanager
    def lease_of_part(self, hold: Hold, number: int) -> Iterator[str | None]:
        """For a job: the lease on its part, or None if another has it. It may write only if the hold is then `live`."""
        with self._cypress.transaction() as lease:

            def take() -> str | None:
                try:
                    lease.lock(f"{self._path}/{hold.run}", f"lease_{number}")
                except LockedError:
                    return None
                return lease.id

            yield retry(take)
