"""The seam between work and the place where it runs: a Runner starts a Task for each part, and gives a Handle."""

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
    """The right to write that a task runs under, as a runner sees it. A run's lease is one.

    Workers that end with this process share it, by inheriting its `descriptors`. An operation takes it over.
    """

    ids: tuple[str, ...]
    descriptors: tuple[int, ...]

    def hand_over(self, alias: str, workspace: str, shelf: str) -> Holding: ...

    def release(self) -> None: ...


class Holding(Protocol):
    """A claim that the operation with an `alias` has taken over. A run's Hold is one.

    Its jobs answer on a `shelf` in its `workspace`, and each writes under a lease on its own part.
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
    """What a task is given: the `number` of its part, the `claim` that it writes under, and where to report."""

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
        """Whether a part that runs beside this one has failed. A task that writes asks between its steps."""
        return False


class Task(ABC, Generic[Result]):
    """Work to do once for each part. It and its result are dataclasses of values that `portable` can send."""

    # What it is called in a progress line.
    activity: ClassVar[str]

    @abstractmethod
    def run(self, job: Job) -> Result:
        """Do one part. Without a claim, it may be done twice, and only the first result counts."""

    def stops_the_rest(self, result: Result) -> bool:
        """Whether the other parts are to stop. An error that a task raises stops them, unless it is for bad rows."""
        return False


class Handle(ABC, Generic[Result]):
    """A task under way. `results` has those that have come, by the part's number."""

    results: dict[int, Result]

    @abstractmethod
    def wait(self) -> None:
        """Wait until each part is done or has stopped, and raise the first error. If it is interrupted, it aborts."""

    @abstractmethod
    def abort(self, cause: BaseException | None = None) -> None:
        """Stop the workers that are left."""


class Runner(ABC):
    """A place to run tasks. `flags` are the options that make a later command use the same."""

    flags: Sequence[str] = ()

    @abstractmethod
    def start(self, task: Task[Result], count: int, claim: Claim | None = None) -> Handle[Result]:
        """Begin on `count` parts. The `claim` may be released at once, if its workers hold it by themselves."""

    def follow(
        self, kind: type[Task[Result]], count: int, holding: Holding, operation_id: str
    ) -> Handle[Result] | None:
        """A handle on an operation that another process has started, if this runner can wait for one."""
        return None

    def close(self) -> None:  # noqa: B027 - most leave nothing that cannot wait until they are dropped.
        """Remove what its workers have left, including the files that their results refer to."""

    def map(self, task: Task[Result], count: int) -> list[Result]:
        """The result of each part, in order."""
        handle = self.start(task, count)
        handle.wait()
        return [handle.results[number] for number in range(count)]
