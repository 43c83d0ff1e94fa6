"""Running a task without workers: its parts are done one after another, in this process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from flowstate.reporting import Progress
from flowstate.workers.task import Claim, Handle, Job, Result, Runner, Task


@dataclass
class ThisProcess(Runner):
    """The runner that does a task's parts one after another in this process.

    Nothing is serialized, so its tasks may hold functions.
    """

    progress: Progress | None
    client_config: Any = None

    def start(self, task: Task[Result], count: int, claim: Claim | None = None) -> Handle[Result]:
        return _Jobs(
            task,
            [Job(number, claim, self.progress, client_config=self.client_config) for number in range(count)],
        )


@dataclass
class _Jobs(Handle[Result]):
    """A handle on a task that runs in this process: its jobs are done one by one when the caller waits."""

    task: Task[Result]
    jobs: list[Job]
    results: dict[int, Result] = field(default_factory=dict)

    def wait(self) -> None:
        for job in self.jobs:
            self.results[job.number] = self.task.run(job)
            if self.task.stops_the_rest(self.results[job.number]):
                return

    def abort(self, cause: BaseException | None = None) -> None:
        self.jobs = []
