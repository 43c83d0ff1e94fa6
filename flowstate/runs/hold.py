"""How a YTsaurus operation gets the sole right to write a run, and how another writer takes that right back.

docs/architecture.md has the reasons.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from flowstate import clock
from flowstate.errors import RefusedError
from flowstate.reporting import spelled
from flowstate.runs.history import Commands
from flowstate.runs.lease import Lease
from flowstate.storage.retry import retry
from flowstate.storage.scheduler import Scheduler
from flowstate.storage.store import LockedError

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

_RECORDED = ("run", "alias", "workspace", "shelf")
_SECONDS_BETWEEN_TRIES = 1.0


@dataclass(frozen=True)
class Hold:
    """A record in Cypress that gives the YTsaurus operation `alias` the sole right to write a `run` to a `pipeline`.

    It is an attribute of the `folder` that keeps the pipeline's runs. A run and its undos have at most one, under the
    id of the original run, `root`. The jobs publish their results in the folder `shelf`, inside the operation's
    `workspace`.
    """

    cypress: Cypress
    pipeline: str
    folder: str
    root: str
    run: str
    alias: str = ""
    workspace: str = ""
    shelf: str = ""

    @property
    def _attribute(self) -> str:
        return f"{self.folder}/@operation_{self.root}"

    @property
    def _run_node(self) -> str:
        return f"{self.folder}/{self.run}"

    def record(self, lease: Lease) -> None:
        """Record in Cypress that the operation may write the run. Call it first, so that none runs unrecorded."""
        self.cypress.set(self._attribute, {name: getattr(self, name) for name in _RECORDED}, lease.ids)

    def _recorded(self) -> Hold | None:
        """Read from Cypress which operation may now write the run or its undos, if any. It may not be ours."""
        found = self.cypress.get(self._attribute)
        return replace(self, **found) if found else None

    def _live_operation(self) -> str | None:
        """The id of the operation that may write the run, or None if it has ended. It is live even with no job."""
        operation = Scheduler(self.cypress.connection).find(self.alias)
        return operation.id if operation and operation.is_live else None

    # For other writers

    def check_none_is_live(self) -> Hold | None:
        """Raise HeldError if a YTsaurus operation is writing the run, or one of its undos.

        Returns the record of an operation that has ended, if that is still there.
        """
        if (hold := self._recorded()) and (operation_id := hold._live_operation()):
            raise HeldError(hold, operation_id)
        return hold

    def take_back(self, lease: Lease) -> None:
        """Revoke an ended operation's right to write the run, so that its late jobs write nothing. Refuse a live one.

        The caller has the `lease` on the run and its undos. The record is removed under a lock that conflicts with
        every job's lock, so no job is still at work. One that begins later finds no record.
        """
        if ended := self.check_none_is_live():
            self.cypress.change(ended._drop_record, lease.ids)

    def _drop_record(self, transaction: MasterTransaction) -> None:
        try:
            transaction.lock(self._run_node, None)
        except LockedError:
            raise being_written(self.root, self.cypress.holder(self._run_node)) from None
        transaction.remove(self._attribute)

    # For its launcher and its jobs

    def end_leases(self) -> None:
        """Release the locks that an ended operation's jobs have on the run, so that nobody waits for their expiry."""
        from flowstate.storage.cypress import MasterTransaction

        lockers = self.cypress.lockers(self._run_node)
        for locker in lockers if lockers and self._recorded() == self else ():
            MasterTransaction(self.cypress.connection, locker).abort()

    @contextlib.contextmanager
    def lease_of_part(self, number: int) -> Iterator[Lease | None]:
        """In a job, lock the run's key range `number` for writing, waiting until any earlier job has let it go.

        It yields None if the job's operation may no longer write the run.
        """
        while True:
            with self.cypress.transaction() as transaction:
                is_taken = retry(partial(self._lock_part, transaction, number))
                # Lock first, then check: a writer that takes the run back either meets our lock, or has already
                # removed the record.
                if self._recorded() != self or not self._live_operation():
                    yield None
                    return
                if is_taken:
                    yield Lease((transaction.id,))
                    return
            clock.sleep(_SECONDS_BETWEEN_TRIES)

    def _lock_part(self, transaction: MasterTransaction, number: int) -> bool:
        try:
            transaction.lock(self._run_node, f"lease_{number}")
        except LockedError:
            return False
        return True


class HeldError(RefusedError):
    """The refusal of a run that an operation is writing. A caller that can follow an operation may do so instead."""

    def __init__(self, hold: Hold, operation_id: str) -> None:
        arguments = Commands(hold.run, hold.pipeline).arguments
        follow = spelled("apply(operation=True)", f"flowstate apply {arguments} --operation")
        super().__init__(
            f"Run {hold.run} is being written by operation {operation_id}.\n"
            f"To wait for it: {follow}\nTo stop it:     yt abort-op {operation_id}"
        )
        self.hold = hold
        self.operation_id = operation_id


def being_written(root: str, holder: str) -> RefusedError:
    """The error that says that another process, `holder`, is writing the run `root` or an undo of it."""
    return RefusedError(
        f"Run {root}, or an undo of it, is being written by {holder}. Wait for it to end.\n"
        "If that process has died, the run is free within 30 seconds."
    )
