"""Workers that are the jobs of vanilla operations: one operation for each task."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from flowstate.errors import RefusedError, StoreError
from flowstate.planning.migrate import Migrate
from flowstate.reporting import Terminated, counted, note, spelled, warn
from flowstate.states.catalog import Catalog
from flowstate.storage.scheduler import OperationInfo, Scheduler
from flowstate.workers import bundle, portable, start_job, workspace
from flowstate.workers.elsewhere import Elsewhere, activity
from flowstate.workers.launch import Launch
from flowstate.workers.messages import BRIEFING, Briefing, PlanPart, Task
from flowstate.workers.operation_spec import START, operation_spec, users_spec
from flowstate.workers.options import Operation, Surroundings
from flowstate.workers.shelves import ClusterShelf, Shelf
from flowstate.workers.workspace import Workspace
from flowstate.writing import gate
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.holds import Hold
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import APPLIED
from flowstate.writing.shared_home import SharedHome, home_of, share_command
from flowstate.writing.steps import Wait, WritePart

_STDERR_LINES = 12


class Operations(Elsewhere):
    """One that writes holds its run, and goes on if this process dies. Any other ends with this process."""

    hold_the_run = True

    def __init__(self, catalog: Catalog, surroundings: Surroundings, options: Operation) -> None:
        super().__init__(catalog, surroundings)
        users_spec(options)
        store, home = catalog.store, home_of(catalog.store, surroundings.home)
        if store.cypress is None or not isinstance(home, SharedHome):
            local = spelled("use jobs= alone", "use --jobs alone")
            advice = (
                f"Run {share_command(store.location)}, or {local}"
                if store.cypress
                else f"On a snapshot, {local}"
            )
            raise RefusedError(
                f"An operation needs a shared pipeline, since its jobs keep the run there.\n{advice}."
            )
        if surroundings.is_read_only:
            raise gate.read_only_error("Even to plan, an operation writes its files to the cluster.")
        self._options, self._home, self._cypress = options, home, store.cypress
        self._python = bundle.python_of_jobs(options.job_python)
        self._scheduler = Scheduler(store.cypress.connection)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._cypress, self._home.path)

    def _new_shelf(self) -> Shelf:
        return self._workspace.new_shelf()

    def _start(self, task: Task, briefing: Briefing, inputs: Path, shelf: Shelf, home: Home | None) -> Launch:
        alias = f"*flowstate-{self._workspace.name}-{shelf.address.rpartition('/')[2]}"
        launch = _OperationLaunch(self, shelf, briefing.parts, activity(type(task), briefing.parts), alias)
        try:
            packages, briefing = self._add_code(task, briefing, inputs)
            if isinstance(home, SharedHome):
                hold = Hold(briefing.places[0].run, alias, self._workspace.path, shelf.address)
                briefing, transaction = replace(briefing, hold=hold), None
                launch.holds(briefing.root, hold)
                home.operations.record(briefing.root, hold, home.leases)
            else:
                transaction = launch.while_it_runs.enter_context(self._cypress.transaction()).id
                briefing = replace(briefing, leases=[transaction])
            portable.save(briefing, inputs / BRIEFING)
            files = [packages, *(shelf.put(file.name, file).node for file in inputs.iterdir())]
            title, token = (
                f"flowstate: {launch.activity} of {briefing.location.path}",
                self._cypress.connection.token(),
            )
            spec = operation_spec(
                self._options, title, alias, briefing.parts, self.at_once, self._python, files, token
            )
            launch.has_started(self._scheduler.start(spec, transaction))
        except BaseException as error:
            launch.end(error)
            raise
        return launch

    def _add_code(self, task: Task, briefing: Briefing, inputs: Path) -> tuple[str, Briefing]:
        """Put the script's files among the inputs, and the packages on the cluster. Returns where those are."""
        planner = task.planner if isinstance(task, PlanPart) else None
        script = Path(planner.script.name) if isinstance(planner, Migrate) else None
        shipped = [Path(os.path.abspath(path)) for path in self._options.ship] if planner else []  # noqa: PTH100
        files = bundle.files_to_ship(script, shipped)
        bundle.write(inputs / f"{start_job.SHIPPED}.tar.gz", files)
        (inputs / START).write_bytes(Path(start_job.__file__).read_bytes())
        node = f"{self._workspace.path}/{start_job.PACKAGES}.tar.gz"
        if not self._cypress.exists(node):
            archive = self._folder.new_folder() / "packages"
            with_compiler = any(path.suffix == ".proto" for path, _ in files)
            bundle.write(archive, bundle.packages(self._options.job_python, with_compiler, archive.parent))
            self._cypress.upload(node, archive)
        folders = [
            *(folder for path in shipped for folder in (path, path.parent)),
            *map(os.path.abspath, sys.path),
        ]
        proxy = self._options.job_proxy or self._cypress.connection.url
        return node, replace(briefing, proxy=proxy, import_path=list(map(str, folders)))

    def attach(self, run: Parts, home: Home) -> Wait | None:
        live = self._home.operations.live(run.header.root)
        if live is None or live[0].run != run.id:
            return None
        (hold, operation), count = live, len(run.files)
        launch = _OperationLaunch(
            self, ClusterShelf(self._cypress, hold.shelf), count, activity(WritePart, count), hold.alias
        )
        launch.holds(run.header.root, hold)
        launch.has_started(operation.id)
        return partial(self._follow, launch, hold)

    def _follow(self, launch: Launch, hold: Hold, report: ConflictReport) -> None:
        """Whoever started the operation may be there to read its errors, so we clean up only after a success."""
        self._wait(launch, report)
        if self._home.open(hold.run).status == APPLIED:
            workspace.remove(self._cypress, hold.workspace)


class _OperationLaunch(Launch):
    """One operation, known by its alias even before it has started."""

    pauses = 0.2, 5.0

    def __init__(self, workers: Operations, shelf: Shelf, count: int, activity: str, alias: str) -> None:
        super().__init__(shelf, count, activity, is_writing=False)
        self.while_it_runs = contextlib.ExitStack()
        self._workers = workers
        self._scheduler = workers._scheduler
        self._alias = alias
        self._held: tuple[str, Hold] | None = None
        self._id = ""
        self._seen: OperationInfo | None = None
        self._stderr = ""

    def holds(self, root: str, hold: Hold) -> None:
        self._held, self.is_writing = (root, hold), True

    def has_started(self, operation_id: str) -> None:
        note(f"{self.activity} in operation {operation_id}")
        self._id, self.activity = operation_id, f"{self.activity} in {operation_id}"

    def is_running(self, is_stopping: bool) -> bool:
        self._seen = self._scheduler.find(self._alias)
        return self._seen is not None and self._seen.is_live

    def failure(self, silent: list[int]) -> Exception | None:
        seen = self._seen
        if seen and seen.failed_jobs and not self._stderr:
            self._stderr = self._scheduler.stderr_of_a_failed_job(seen.id)
        if found := re.search(rf"{start_job.WRONG_PYTHON} (\d+\.\d+ \S+ \S+)", self._stderr):
            return bundle.wrong_python(found[1])
        # What a writer has done is in its run, whether or not it could say so.
        if seen and (seen.is_live or (seen.state == "completed" and self.is_writing)):
            return None
        lines = [
            f"Operation {self._id} has {seen.state if seen else 'ended'}, with {counted(len(silent), 'part')} not done."
        ]
        lines += [f"{seen.error}."] if seen and seen.error else []
        if self._stderr:
            lines += [
                "One of its jobs said:",
                *(f"  {line}" for line in self._stderr.splitlines()[-_STDERR_LINES:]),
            ]
        if "No answer from" in self._stderr:
            lines.append(
                f"If jobs know the cluster by another address, give it with {spelled('job_proxy=', '--job-proxy')}."
            )
        return StoreError("\n".join(lines))

    def end(self, error: BaseException | None) -> None:
        with self.while_it_runs:
            if self._held and self._id and isinstance(error, (Terminated, StoreError)):
                self._leave()
                return
            try:
                if (seen := self._scheduler.find(self._alias)) and seen.is_live:
                    self._scheduler.abort(seen.id)
                if self._held:
                    self._workers._home.operations.end_leases(*self._held)
            except StoreError as failure:
                if self._held:
                    warn(f"The operation could not be aborted: {failure}")
                    self._leave()

    def _leave(self) -> None:
        follow = spelled("apply(operation=True)", "apply with --operation")
        warn(f"Operation {self._id or self._alias} goes on. To follow it again, use {follow}.")
        if "_workspace" in vars(self._workers):
            self._workers._workspace.leave_to_expire()
