"""Watching a YTsaurus operation that runs a task: waiting for it, explaining its failure, and aborting it."""

from __future__ import annotations

import contextlib
import re

from flowstate.errors import StoreError
from flowstate.reporting import Progress, Terminated, counted, note, spelled, warn
from flowstate.storage.scheduler import OperationInfo, Scheduler
from flowstate.storage.store import Store
from flowstate.workers import bundle
from flowstate.workers.launch import Launch
from flowstate.workers.shelves import Shelf
from flowstate.workers.start_job import WRONG_PYTHON
from flowstate.workers.task import Claim, Holding, Result
from flowstate.workers.workspace import Workspace

_STDERR_LINES = 12


class OperationLaunch(Launch[Result]):
    """A handle on the YTsaurus operation that runs a task, to wait for it or abort it.

    The operation is known by its alias even before it has started. If it writes, `holding` is its right to do so.
    """

    pauses = 0.2, 5.0

    def __init__(
        self,
        store: Store,
        progress: Progress | None,
        shelf: Shelf,
        count: int,
        activity: str,
        alias: str,
        workspace: Workspace,
    ) -> None:
        super().__init__(store, progress, shelf, count, activity, is_writing=False)
        self.holding: Holding | None = None
        self.operation_id = self._stderr = ""
        self._alias = alias
        self._workspace = workspace
        self._scheduler = Scheduler(workspace.cypress.connection)
        self._while_it_runs = contextlib.ExitStack()
        self._seen: OperationInfo | None = None

    def secure(self, claim: Claim | None) -> str | None:
        """Settle, before an operation starts, what becomes of it if this process dies.

        With a `claim`, the right to write, the operation takes that over and lives on. With none, this returns the id
        of a transaction to start it under, which ends it with this process.
        """
        if claim is None:
            return self._while_it_runs.enter_context(self._workspace.cypress.transaction()).id
        self.holding = claim.hand_over(self._alias, self._workspace.path, self._shelf.address)
        self.is_writing = True
        return None

    def take_up(self, holding: Holding, operation_id: str) -> None:
        """Attach this handle to a writing operation that another process has started, so as to wait for it."""
        self.holding, self.operation_id, self.is_writing = holding, operation_id, True

    def wait(self) -> None:
        note(f"{self.activity} in operation {self.operation_id}")
        self.activity += f" in {self.operation_id}"
        if self.holding:
            self._workspace.adopt(self.holding.workspace)
        super().wait()

    def is_running(self, is_stopping: bool) -> bool:
        self._seen = self._scheduler.find(self._alias)
        return self._seen is not None and self._seen.is_live

    def failure(self, silent: list[int]) -> Exception | None:
        seen = self._seen
        if seen and seen.failed_jobs and not self._stderr:
            self._stderr = self._scheduler.stderr_of_a_failed_job(seen.id)
        if found := re.search(rf"{WRONG_PYTHON} (\d+\.\d+ \S+ \S+)", self._stderr):
            return bundle.wrong_python(found[1])
        # What a writer has done is in its run, whether or not it could say so.
        if seen and (seen.is_live or (seen.state == "completed" and self.is_writing)):
            return None
        ended = {"aborted": "was aborted", "failed": "has failed"}.get(
            seen.state if seen else "", "has ended"
        )
        lines = [f"Operation {self.operation_id} {ended}, with {counted(len(silent), 'part')} not done."]
        lines += [f"{seen.error}."] if seen and seen.error else []
        if self._stderr:
            lines += [
                "One of its jobs said:",
                *(f"  {line}" for line in self._stderr.splitlines()[-_STDERR_LINES:]),
            ]
        if "YT_USE_HOSTS=0" in self._stderr:
            spec = '{tasks={parts={environment={YT_USE_HOSTS="0"}}}}'
            option = spelled(f"Operation(spec='{spec}')", f"--operation-spec '{spec}'")
            lines.append(f"To set that for the jobs, add {option}.")
        elif "No answer from" in self._stderr:
            option = spelled("Operation(job_proxy=…)", "--job-proxy")
            lines.append(f"If jobs know the cluster by another address, give it with {option}.")
        return StoreError("\n".join(lines))

    def abort(self, cause: BaseException | None = None) -> None:
        """Abort the operation if it is still running, and end its jobs' leases.

        One that writes is left to run if the `cause` is only that this process is terminated, or has lost the cluster.
        """
        with self._while_it_runs:
            if self.holding and self.operation_id and isinstance(cause, (Terminated, StoreError)):
                self._leave()
                return
            try:
                if (seen := self._scheduler.find(self._alias)) and seen.is_live:
                    self._scheduler.abort(seen.id)
                    if isinstance(cause, KeyboardInterrupt):
                        note(f"Operation {seen.id} is aborted.")
                if self.holding:
                    self.holding.end_leases()
            except StoreError as failure:
                if self.holding:
                    warn(f"The operation could not be aborted: {failure}")
                    self._leave()

    def _leave(self) -> None:
        self._workspace.leave_to_expire()
        warn(
            f"Operation {self.operation_id or self._alias} may still be writing. Finishing the run follows it again."
        )
