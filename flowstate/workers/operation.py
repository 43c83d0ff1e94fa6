"""Workers that are the jobs of vanilla operations: one operation for each task."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from flowstate.errors import RefusedError, StoreError
from flowstate.planning.migrate import Migrate
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.storage.scheduler import Scheduler
from flowstate.workers import bundle, client_settings, portable, start_job, workspace
from flowstate.workers.elsewhere import Elsewhere, activity
from flowstate.workers.launch import Launch
from flowstate.workers.messages import BRIEFING, Briefing, PlanPart, Task
from flowstate.workers.operation_launch import Ending, OperationLaunch
from flowstate.workers.operation_spec import START, operation_spec, users_spec
from flowstate.workers.options import Operation, Surroundings
from flowstate.workers.shelves import ClusterShelf, Shelf
from flowstate.workers.workspace import Workspace
from flowstate.writing import gate
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.header import Header
from flowstate.writing.holds import Hold
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import APPLIED
from flowstate.writing.shared_home import SharedHome, home_of, share_command
from flowstate.writing.steps import Wait, WritePart


class Operations(Elsewhere):
    """One that writes holds its run, and goes on if this process dies. Any other ends with this process."""

    hold_the_run, see_local_files = True, False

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
        self._scheduler = Scheduler(store.cypress.connection)
        self._workspace = Workspace(store.cypress, home)

    @property
    def flags(self) -> list[str]:
        values = {name: getattr(self._options, name) for name in ("pool", "image", "job_proxy", "job_python")}
        return [
            "--operation",
            *(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in values.items() if value),
        ]

    def close(self) -> None:
        self._workspace.close()

    def _new_shelf(self, header: Header) -> Shelf:
        return self._workspace.new_shelf(header.root)

    def _start(self, task: Task, briefing: Briefing, inputs: Path, shelf: Shelf, home: Home | None) -> Launch:
        python = bundle.python_of_jobs(self._options.job_python)
        packages, briefing = self._add_code(task, briefing, inputs)
        settings = client_settings.for_jobs(
            self._cypress.connection.config, inputs, bool(self._options.job_proxy)
        )
        hold = Hold(briefing.run, f"*flowstate-{os.urandom(8).hex()}", self._workspace.path, shelf.address)
        launch = self._launch_of(type(task), briefing.parts, briefing.first_run, hold)
        try:
            if isinstance(home, SharedHome):
                briefing, transaction = replace(briefing, hold=hold), None
                home.operations.record(briefing.first_run, hold, home.leases)
            else:
                transaction = launch.while_it_runs.enter_context(self._cypress.transaction()).id
                briefing = replace(briefing, leases=[transaction])
            portable.save(briefing, inputs / BRIEFING)
            files = [packages, *(shelf.put(file.name, file).node for file in inputs.iterdir())]
            title = f"flowstate: {launch.activity} of run {briefing.run} on {briefing.location.path}"
            token = self._cypress.connection.token()
            spec = operation_spec(
                self._options, title, hold.alias, briefing.parts, self.at_once, python, files, token, settings
            )
            launch.has_started(self._scheduler.start(spec, transaction))
        except BaseException as error:
            launch.end(error)
            raise
        return launch

    def _launch_of(self, kind: type, count: int, first_run: str, hold: Hold) -> OperationLaunch:
        ending = Ending(partial(self._end_hold, first_run, hold), self._workspace.leave_to_expire)
        shelf = ClusterShelf(self._cypress, hold.shelf)
        return OperationLaunch(
            shelf,
            count,
            activity(kind, count),
            self._scheduler,
            hold.alias,
            ending if kind is WritePart else None,
        )

    def _end_hold(self, first_run: str, hold: Hold) -> None:
        """Whoever takes the run's lock removes the record. So if we cannot, the next writer will."""
        self._home.operations.end_leases(first_run, hold)
        with contextlib.suppress(RefusedError, StoreError), self._home.lock(first_run):
            pass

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
        hold, operation = live
        launch = self._launch_of(WritePart, len(run.files), run.header.root, hold)
        return partial(self._follow, launch, hold, operation.id)

    def _follow(self, launch: OperationLaunch, hold: Hold, operation_id: str, report: ConflictReport) -> None:
        """Whoever started the operation may be there to read its errors, so we clean up only after a success."""
        launch.has_started(operation_id)
        self._wait(launch, report)
        if self._home.open(hold.run).status == APPLIED:
            workspace.remove(self._cypress, hold.workspace)
