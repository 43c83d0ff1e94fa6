"""The interfaces between work and where it runs: a Runner starts a Task on each part, and returns a Handle."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from flowstate.reporting import Progress

Result = TypeVar("Result")

# Metadata for a dataclass field that stays in its process, such as a cache. A receiver gets the field's default.
NOT_SENT = {"is_sent": False}


class Claim(Protocol):
    """The exclusive right to write, such as a run's lease, that a task needs in order to change rows.

    Workers that end with this process share it, by inheriting its `descriptors`. An operation takes it over.
    """

    ids: tuple[str, ...]
    descriptors: tuple[int, ...]

    def hand_over(self, alias: str, workspace: str, shelf: str) -> Holding: ...

    def release(self) -> None: ...


class Holding(Protocol):
    """The right to write a run, once it has been handed to the cluster operation with an `alias`.

    The jobs publish their answers in the folder `shelf`, inside `workspace`, and each writes under a lease on its own
    part. `runs.hold.Hold` implements this.
    """

    @property
    def alias(self) -> str: ...

    @property
    def workspace(self) -> str: ...

    @property
    def shelf(self) -> str: ...

    def lease_of_part(self, number: int) -> AbstractContextManager[Claim | None]: ...

    def end_leases(self) -> None: ...


@dataclass
class Job:
    """The context in which a task does one part of its work: the part's `number`, and where to report `progress`.

    `claim` is its right to write, if it writes.
    """

    number: int
    claim: Claim | None
    progress: Progress | None
    # True in a worker, which may start long after the launcher's checks. A writer then checks the run state again.
    has_waited: bool = False
    # The yt client's config, for a task that reaches a cluster beside its store's.
    client_config: Any = None
    # The most parts that are worked on at the same time, this one included.
    at_once: int = 1

    def report(self, activity: str, rows: int, fraction: float | None = None) -> None:
        if self.progress:
            self.progress(activity, rows, fraction)

    def should_stop(self) -> bool:
        """Whether to stop early because a parallel worker has failed. A task that writes asks between its steps."""
        return False


class Task(ABC, Generic[Result]):
    """Work that a runner does once for each part, usually a key range, perhaps in other processes.

    A task and its result are dataclasses of values that `portable` can serialize.
    """

    # What it is called in a progress line.
    activity: ClassVar[str]

    @abstractmethod
    def run(self, job: Job) -> Result:
        """Do the task's work on the one part, usually a key range, that `job` numbers, and return its result.

        A job with no right to write may be run twice, and only the first result counts.
        """

    def stops_the_rest(self, result: Result) -> bool:
        """Whether one worker's `result` means that the task's other workers should stop.

        An error that a task raises always stops them, unless it is for bad rows.
        """
        return False


class Handle(ABC, Generic[Result]):
    """A handle on a started task, to wait for it or abort it. `results` has those so far, by the part's number."""

    results: dict[int, Result]

    @abstractmethod
    def wait(self) -> None:
        """Wait until the task's workers have finished or stopped, and raise the first error.

        Interrupting aborts them.
        """

    @abstractmethod
    def abort(self, cause: BaseException | None = None) -> None:
        """Stop the task's workers that are still running. `cause` is the error that led to this, if any."""


class Runner(ABC):
    """A way to run tasks: in this process, in local processes, or as jobs on the cluster.

    `flags` are the command-line options that make a later command run the same way.
    """

    flags: Sequence[str] = ()

    @abstractmethod
    def start(self, task: Task[Result], count: int, claim: Claim | None = None) -> Handle[Result]:
        """Start a task on each of `count` parts of the work, and return a handle to wait on.

        `claim` is the right to write. It may be released at once, if the workers take it over.
        """

    def follow(
        self, kind: type[Task[Result]], count: int, holding: Holding, operation_id: str
    ) -> Handle[Result] | None:
        """A handle for waiting on a cluster operation that another process has started. None if this runner cannot."""
        return None

    def close(self) -> None:  # noqa: B027 - most leave nothing that cannot wait until they are dropped.
        """Remove the temporary files that the workers have left, including those that their results refer to."""

    def map(self, task: Task[Result], count: int) -> list[Result]:
        """Run a task on each of `count` parts of the work, wait for them all, and return their results in order."""
        handle = self.start(task, count)
        handle.wait()
        return [handle.results[number] for number in range(count)]
