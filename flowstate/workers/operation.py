"""Running tasks on the cluster, each as a YTsaurus vanilla operation with a job for each part of the work."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from flowstate.reporting import Progress
from flowstate.storage.scheduler import Scheduler
from flowstate.storage.store import Store
from flowstate.workers import bundle, client_settings, portable, start_job
from flowstate.workers.briefing import BRIEFING, CLAIM, TASK, Briefing
from flowstate.workers.operation_launch import OperationLaunch
from flowstate.workers.operation_spec import START, operation_spec
from flowstate.workers.options import Operation
from flowstate.workers.private_folder import PrivateFolder
from flowstate.workers.shelves import ClusterShelf
from flowstate.workers.task import Claim, Handle, Holding, Result, Runner, Task
from flowstate.workers.workspace import Workspace


@dataclass
class Operations(Runner):
    """The runner that starts each task as a YTsaurus operation, with a job for each part, `at_once` at a time.

    `subject` goes into the operations' titles. An operation that is given a claim, the right to write a run, takes it
    over and goes on if this process dies. Any other ends with this process.
    """

    store: Store
    progress: Progress | None
    options: Operation
    folder: PrivateFolder
    workspace: Workspace
    subject: str
    at_once: int

    def __post_init__(self) -> None:
        values = {name: getattr(self.options, name) for name in ("pool", "image", "job_proxy", "job_python")}
        given = (
            f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in values.items() if value
        )
        self.flags = ["--operation", *given]
        self._cypress = self.workspace.cypress

    def start(self, task: Task[Result], count: int, claim: Claim | None = None) -> Handle[Result]:
        python, connection = bundle.python_of_jobs(self.options.job_python), self._cypress.connection
        inputs, shelf = self.folder.new_folder(), self.workspace.new_shelf()
        packer = portable.Packer(shelf, "inputs", inputs, location=self.store.location)
        (inputs / TASK).write_bytes(packer.dumps(task))
        packages = self._add_code(packer, [] if claim else self._shipped)  # A writer runs no user's code.
        variables = client_settings.for_jobs(connection.config, inputs, bool(self.options.job_proxy))
        alias = f"*flowstate-{os.urandom(8).hex()}"
        launch: OperationLaunch[Result] = self._launch(task.activity, count, shelf, alias)
        try:
            transaction = launch.secure(claim)
            (inputs / CLAIM).write_bytes(packer.dumps(launch.holding))
            (inputs / BRIEFING).write_bytes(packer.dumps(self._briefing(count, shelf, transaction)))
            files = {file.name: file for file in sorted(inputs.iterdir())}
            shelf.publish(packer.box, packer.parcels | files)
            nodes = [packages, *(f"{shelf.address}/{packer.box}/{name}" for name in files)]
            title = f"flowstate: {launch.activity} of {self.subject}"
            spec = operation_spec(
                self.options, title, alias, count, self.at_once, python, nodes, connection.token(), variables
            )
            launch.operation_id = Scheduler(connection).start(spec, transaction)
        except BaseException as error:
            launch.abort(error)
            raise
        finally:
            if claim:
                claim.release()
        return launch

    def follow(
        self, kind: type[Task[Result]], count: int, holding: Holding, operation_id: str
    ) -> Handle[Result]:
        shelf = ClusterShelf(self._cypress, holding.shelf)
        launch: OperationLaunch[Result] = self._launch(kind.activity, count, shelf, holding.alias)
        launch.take_up(holding, operation_id)
        return launch

    def close(self) -> None:
        self.workspace.close()

    def _launch(self, activity: str, count: int, shelf: ClusterShelf, alias: str) -> OperationLaunch[Result]:
        return OperationLaunch(self.store, self.progress, shelf, count, activity, alias, self.workspace)

    def _briefing(self, count: int, shelf: ClusterShelf, transaction: str | None) -> Briefing:
        shipped = (folder for path in self._shipped for folder in (path, path.parent))
        return Briefing(
            self.store.location,
            min(count, self.at_once),
            shelf.address,
            proxy=self.options.job_proxy or self._cypress.connection.url,
            import_path=[*map(str, shipped), *map(os.path.abspath, sys.path)],
            transaction=transaction,
        )

    @property
    def _shipped(self) -> list[Path]:
        return [Path(os.path.abspath(path)) for path in self.options.ship]  # noqa: PTH100 - links stay as named.

    def _add_code(self, packer: portable.Packer, shipped: list[Path]) -> str:
        """Prepare the code that an operation's jobs run, and return the cluster path of the archive of packages.

        The user's files and the start script go among the packer's inputs. The packages are uploaded only once.
        """
        files = bundle.files_to_ship(packer.script, shipped)
        bundle.write(packer.inputs / f"{start_job.SHIPPED}.tar.gz", files)
        (packer.inputs / START).write_bytes(Path(start_job.__file__).read_bytes())
        node = f"{self.workspace.path}/{start_job.PACKAGES}.tar.gz"
        if not self._cypress.exists(node):
            archive = self.folder.new_folder() / "packages"
            with_compiler = any(path.suffix == ".proto" for path, _ in files)
            bundle.write(archive, bundle.packages(self.options.job_python, with_compiler, archive.parent))
            self._cypress.upload(node, archive)
        return node
