"""From a user's `jobs=` and `operation=` to where work runs: this process, local processes or cluster jobs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flowstate import limits
from flowstate.applying import gate
from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import spelled
from flowstate.runs.header import Header
from flowstate.runs.shared_home import SharedHome
from flowstate.runs.sharing import share_command
from flowstate.settings import Settings
from flowstate.storage.store import Location, Store
from flowstate.workers.options import Operation
from flowstate.workers.task import Runner
from flowstate.workers.this_process import ThisProcess

if TYPE_CHECKING:
    from flowstate.workers.private_folder import PrivateFolder
    from flowstate.workers.workspace import Workspace

_JOBS_OF_AN_OPERATION = 32


class Runners:
    """Chooses where the work of one plan, run or reading goes, as the user's `jobs` and `operation` ask.

    The workers' temporary files last as long as this object does.
    """

    def __init__(
        self, store: Store, settings: Settings, jobs: int | None = None, operation: Operation | bool = False
    ) -> None:
        self._store = store
        self._settings = settings
        self._jobs = _checked(jobs)
        self._operation = operation
        self._workspace: Workspace | None = None

    @property
    def are_asked_for(self) -> bool:
        return bool(self._jobs or self._operation)

    @property
    def parts(self) -> int:
        """How many key ranges to cut new work into."""
        return self._jobs or (_JOBS_OF_AN_OPERATION if self._operation else 1)

    @contextlib.contextmanager
    def for_planning(self, run: Header, parts: int) -> Iterator[Runner]:
        """Provide the workers that plan a run in `parts` key ranges, for a `with` block.

        If planning fails, their files are removed.
        """
        runner = self._runner(f"run {run.id}", run.root, parts, self._jobs, self._operation)
        try:
            yield runner
        except BaseException:
            runner.close()
            raise

    def for_reading(self, job: str) -> contextlib.closing[Runner]:
        """Provide the workers for a read-only `job`, such as "check", for a `with` block.

        Their files are removed when the block ends.
        """
        return contextlib.closing(self._runner(f"the {job}", job, self.parts, self._jobs, self._operation))

    def check_reaches(self, place: Location) -> None:
        """Refuse a place that the workers could not reach. An operation's jobs know only the pipeline's cluster."""
        own = self._store.location.cluster
        if self._operation and own and place.cluster != own:
            raise UsageError(
                f"An operation's jobs reach only the pipeline's cluster, and {place} is not on it. "
                f"Use {Location(place.path, own)}, or {spelled('jobs=', '--jobs')} alone."
            )

    def for_writing(
        self, run: Header, parts: int, jobs: int | None, operation: Operation | bool | None
    ) -> Runner:
        """The runner that writes a run's changes.

        `jobs` or `operation` that is None is as it was for the plan. A snapshot file takes one writer at a time.
        """
        jobs = _checked(jobs) or self._jobs
        at_once = jobs if self._store.location.cluster else 1
        operation = self._operation if operation is None else operation
        return self._runner(f"run {run.id}", run.root, parts, at_once, operation)

    def _runner(
        self, work: str, name: str, parts: int, at_once: int | None, operation: Operation | bool
    ) -> Runner:
        """Choose where `parts` key ranges are worked on, `at_once` at a time: here, in subprocesses or on the cluster.

        `work` titles an operation, and `name` names its folder on the cluster.
        """
        store, settings = self._store, self._settings
        if options := self._options(operation):
            from flowstate.workers.operation import Operations

            self._workspace = self._workspace or self._new_workspace(name)
            subject = f"{work} on {store.location.path}"
            return Operations(
                store, settings.progress, options, self._folder, self._workspace, subject, at_once or parts
            )
        if parts <= 1 or at_once == 1:
            return ThisProcess(settings.progress, settings.client_config)
        from flowstate.workers.processes import Processes

        at_once = at_once or os.cpu_count() or 1
        return Processes(store, settings.progress, settings.client_config, self._folder, at_once)

    def check_options(self) -> None:
        """Refuse now an operation's options that would be refused as it starts."""
        self._options(self._operation)

    def _options(self, operation: Operation | bool) -> Operation | None:
        """What an `operation=` argument asks for, with the defaults of flowstate.toml. None for no operation."""
        if not isinstance(operation, (Operation, bool)):
            raise UsageError(
                f"operation takes True or a flowstate.Operation, not {type(operation).__name__}."
            )
        if not operation:
            return None
        from flowstate.workers.operation_spec import with_defaults

        return with_defaults(Operation() if operation is True else operation, self._configured())

    def _configured(self) -> Operation:
        """The defaults for an operation, from the `[operation]` section of flowstate.toml, checked."""
        from flowstate.workers.operation_spec import users_spec

        section: dict[str, Any] = self._settings.configured().operation
        try:
            users_spec(options := Operation(**section))
        except UsageError as error:
            raise error.wrapped(f"{self._settings.config}: in [operation], the default of ") from None
        return options

    @cached_property
    def _folder(self) -> PrivateFolder:
        from flowstate.workers.private_folder import PrivateFolder

        return PrivateFolder()

    def _new_workspace(self, name: str) -> Workspace:
        from flowstate.workers.workspace import Workspace

        store, home = self._store, self._settings.home_of(self._store)
        if store.cypress is None or not isinstance(home, SharedHome):
            local = spelled("use jobs= alone", "use --jobs alone")
            advice = (
                f"Run {share_command(store.location)}, or {local}"
                if store.cypress
                else f"On a snapshot, {local}"
            )
            raise RefusedError(
                f"An operation needs a shared pipeline, since its jobs keep their work there.\n{advice}."
            )
        if self._settings.read_only:
            raise gate.read_only_error(
                "Even to plan or to read, an operation writes its files to the cluster."
            )
        return Workspace(store.cypress, home.workspace_prefix(name))


def _checked(jobs: int | None) -> int | None:
    if jobs is not None and not (type(jobs) is int and 1 <= jobs <= limits.PARTS):
        raise UsageError(f"{spelled('jobs', '--jobs')} is a number from 1 to {limits.PARTS}. Got {jobs!r}.")
    return jobs
