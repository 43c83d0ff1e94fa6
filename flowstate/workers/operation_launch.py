"""One operation, as its launcher follows it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import NamedTuple

from flowstate.errors import StoreError
from flowstate.reporting import Terminated, counted, note, spelled, warn
from flowstate.storage.scheduler import OperationInfo, Scheduler
from flowstate.workers import bundle
from flowstate.workers.launch import Launch
from flowstate.workers.shelves import Shelf
from flowstate.workers.start_job import WRONG_PYTHON

_STDERR_LINES = 12


class Ending(NamedTuple):
    """What the launcher of a writing operation does if that has `ended`, and if it is `left` running."""

    ended: Callable[[], None]
    left: Callable[[], None]


class OperationLaunch(Launch):
    """It is known by its alias even before it has started. Only one that writes has an `ending`."""

    pauses = 0.2, 5.0

    def __init__(
        self, shelf: Shelf, count: int, activity: str, scheduler: Scheduler, alias: str, ending: Ending | None
    ) -> None:
        super().__init__(shelf, count, activity, is_writing=ending is not None)
        self.while_it_runs = contextlib.ExitStack()
        self._scheduler = scheduler
        self._alias = alias
        self._ending = ending
        self._id = self._stderr = ""
        self._seen: OperationInfo | None = None

    def has_started(self, operation_id: str) -> None:
        self._id = operation_id
        note(f"{self.activity} in operation {operation_id}")
        self.activity += f" in {operation_id}"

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
        lines = [f"Operation {self._id} {ended}, with {counted(len(silent), 'part')} not done."]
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

    def end(self, error: BaseException | None) -> None:
        """A writing operation is not stopped just because its launcher is dying, or has lost the cluster."""
        with self.while_it_runs:
            if self._ending and self._id and isinstance(error, (Terminated, StoreError)):
                self._leave(self._ending)
                return
            try:
                if (seen := self._scheduler.find(self._alias)) and seen.is_live:
                    self._scheduler.abort(seen.id)
                    if isinstance(error, KeyboardInterrupt):
                        note(f"Operation {seen.id} is aborted.")
                if self._ending:
                    self._ending.ended()
            except StoreError as failure:
                if self._ending:
                    warn(f"The operation could not be aborted: {failure}")
                    self._leave(self._ending)

    def _leave(self, ending: Ending) -> None:
        ending.left()
        warn(f"Operation {self._id or self._alias} may still be writing. Finishing the run follows it again.")
