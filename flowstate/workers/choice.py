"""From `jobs=` and `operation=` to workers."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.planning import replay
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.workers.options import Operation, Surroundings
from flowstate.workers.this_process import ThisProcess
from flowstate.writing.header import Header
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import RunFile

if TYPE_CHECKING:
    from flowstate.planning.once import Once
    from flowstate.planning.planner import Planner
    from flowstate.workers.elsewhere import Elsewhere

_JOBS_OF_AN_OPERATION = 32


class WorkerChoice:
    """The workers of one plan or run. Fresh parts that they made last only as long as this does."""

    def __init__(
        self,
        catalog: Catalog,
        surroundings: Surroundings,
        jobs: int | None = None,
        operation: Operation | bool = False,
    ) -> None:
        self._catalog = catalog
        self._surroundings = surroundings
        self._jobs = _checked(jobs)
        self._operation = operation
        self._made: list[tuple[Operation | None, Elsewhere]] = []

    def plan(self, planner: Planner, once: Once) -> list[RunFile]:
        if self._jobs or self._operation:
            planner.criteria.check_can_be_cut()
        count = self._jobs or (_JOBS_OF_AN_OPERATION if self._operation else 1)
        with self._closed_on_error():
            return self._workers(count, count, self._operation).plan(planner, once)

    def plan_undo(self, run: Parts, header: Header) -> list[RunFile]:
        if run.is_draft:
            return ThisProcess(self._catalog).plan_undo(run, header)
        with self._closed_on_error():
            parts = self._workers(len(run.files), self._jobs, self._operation).plan_undo(run, header)
            replay.check_inverts_all(Parts(parts))
        return parts

    def for_writing(
        self, run: Parts, jobs: int | None, operation: Operation | bool | None
    ) -> ThisProcess | Elsewhere:
        """An argument that is None is as it was for the plan. A snapshot takes one writer at a time."""
        jobs = _checked(jobs) or self._jobs
        at_once = jobs if self._catalog.store.location.cluster else 1
        return self._workers(len(run.files), at_once, self._operation if operation is None else operation)

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for _, workers in self._made:
                workers.close()
            raise

    def _workers(
        self, parts: int, at_once: int | None, operation: Operation | bool
    ) -> ThisProcess | Elsewhere:
        if not isinstance(operation, (Operation, bool)):
            raise UsageError(
                f"operation takes True or a flowstate.Operation, not {type(operation).__name__}."
            )
        wanted = Operation() if operation is True else operation or None
        if wanted is None and 1 in (parts, at_once):
            return ThisProcess(self._catalog)
        workers = next((made for asked, made in self._made if asked == wanted), None) or self._make(wanted)
        workers.at_once = at_once or (parts if wanted else os.cpu_count() or 1)
        return workers

    def _make(self, operation: Operation | None) -> Elsewhere:
        workers: Elsewhere
        if operation:
            from flowstate.workers.operation import Operations

            workers = Operations(self._catalog, self._surroundings, operation)
        else:
            from flowstate.workers.processes import Processes

            workers = Processes(self._catalog, self._surroundings)
        self._made.append((operation, workers))
        return workers


def _checked(jobs: int | None) -> int | None:
    if jobs is not None and not (type(jobs) is int and 1 <= jobs <= limits.PARTS):
        raise UsageError(f"{spelled('jobs', '--jobs')} is a number from 1 to {limits.PARTS}. Got {jobs!r}.")
    return jobs
