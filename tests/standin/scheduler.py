"""The commands for operations, and the thread that moves them on."""

import re
import sys
import tempfile
import threading
from pathlib import Path

from .operation import FINISHED, Operation
from .values import YtError, is_string

OPTIONS = {
    *(
        "tasks",
        "alias",
        "secure_vault",
        "max_failed_job_count",
        "fail_on_job_restart",
        "time_limit",
        "resource_limits",
    ),
    *("title", "description", "annotations", "started_by", "pool", "weight", "acl", "max_stderr_count"),
    *("max_speculative_job_count_per_task", "try_avoid_duplicating_jobs"),
}
TASK_OPTIONS = {
    *(
        "command",
        "job_count",
        "file_paths",
        "environment",
        "memory_limit",
        "docker_image",
        "output_table_paths",
    ),
    *("title", "cpu_limit", "memory_reserve_factor", "tmpfs_path", "tmpfs_size", "copy_files", "layer_paths"),
    *("format", "output_format", "use_yamr_descriptors", "check_input_fully_consumed"),
}


class Scheduler:
    def __init__(self, master, lock):
        self.master, self.operations = master, {}
        self.slots = 4  # Jobs of one operation that run at once.
        self.images = {None: Path(sys.executable).resolve()}  # docker_image -> its Python
        self.on_start = lambda job: None
        self._lock, self._stopping = lock, threading.Event()
        self._thread = self._folder = None

    def jobs(self, state=None):
        with self._lock:
            return [
                job
                for operation in self.operations.values()
                for job in operation.jobs
                if state in (None, job.state)
            ]

    def folder(self):
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="standin-")
        return Path(self._folder.name)

    def stop(self):
        """End every job's process, lost ones too, and delete the sandboxes."""
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._stopping.clear()
        for operation in self.operations.values():
            if operation.state not in FINISHED:
                operation.finish("aborted", "The stand-in has stopped")
        for job in self.jobs():
            if job.process:
                job.kill()
                job.process.wait()
        if self._folder:
            self._folder.cleanup()
        self._thread = self._folder = None

    def start_operation(self, parameters):
        spec = parameters["spec"]
        if parameters["operation_type"] != "vanilla":
            raise YtError("The stand-in runs vanilla operations only")
        _check(spec)
        if (alias := spec.get("alias")) and any(
            other.spec.get("alias") == alias and other.state not in FINISHED
            for other in self.operations.values()
        ):
            raise YtError(f"The alias {alias} belongs to a running operation")
        operation = Operation(self, spec, self.master.find(parameters.get("transaction_id")))
        self.operations[operation.id] = operation
        if not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()
        return {"operation_id": operation.id}

    def get_operation(self, parameters):
        if "operation_alias" in parameters and not parameters.get("include_runtime"):
            raise YtError("An alias resolves only with include_runtime")
        operation = self._find(parameters)
        progress = {"jobs": operation.progress(), "build_time": self.master.time_text()}
        known = {
            "id": operation.id,
            "type": "vanilla",
            "state": operation.state,
            "start_time": operation.start_time,
        }
        known |= {
            "spec": operation.spec,
            "provided_spec": operation.spec,
            "progress": progress,
            "brief_progress": progress,
        }
        known |= {"result": {"error": operation.error}} if operation.error else {}
        return {name: value for name, value in known.items() if name in parameters.get("attributes", known)}

    def abort_operation(self, parameters):
        if (operation := self._find(parameters)).state in FINISHED:
            raise YtError(f"No such operation {operation.id}", 200)  # The scheduler forgets a finished one.
        operation.finish("aborted", parameters.get("abort_message", "Operation aborted by user request"))
        return {}

    def list_jobs(self, parameters):
        operation, listed = self._find(parameters), []
        for job in operation.jobs:
            size = len(_stderr(operation, job))
            if parameters.get("job_state") in (None, job.state) and parameters.get("with_stderr") in (
                None,
                bool(size),
            ):
                details = {"stderr_size": size, "error": job.error, "abort_reason": job.abort_reason}
                entry = {"id": job.id, "type": "vanilla", "state": job.state, "address": "localhost:9012"}
                entry |= {"task_name": job.task, "job_cookie": job.cookie}
                listed.append(entry | {name: value for name, value in details.items() if value})
        return {"jobs": listed[parameters.get("offset", 0) :][: parameters.get("limit", 1000)], "errors": []}

    def get_job_stderr(self, parameters):
        operation = self._find(parameters)
        for job in operation.jobs:
            if job.id == str(parameters["job_id"]) and (text := _stderr(operation, job)):
                return text
        raise YtError(f"No stderr is kept for job {parameters['job_id']}", 203)

    def _find(self, parameters):
        name = parameters.get("operation_id") or parameters["operation_alias"]
        for operation in reversed(self.operations.values()):
            if name in (operation.id, operation.spec.get("alias")):
                return operation
        if "operation_id" not in parameters:
            raise YtError("Operation alias is unknown", alias=name)
        raise YtError(f"No such operation {name}", 1915)

    def _run(self):
        while not self._stopping.wait(0.05):
            with self._lock:
                self.master.expire()
                for operation in list(self.operations.values()):
                    try:
                        operation.step()
                    except Exception as error:
                        operation.finish("failed", f"The stand-in itself failed: {error!r}")


def _stderr(operation, job):
    """An aborted job leaves none, and only the first few that completed, or failed, leave theirs."""
    alike = [other for other in operation.jobs if other.state == job.state and other.output("stderr")]
    kept = job.state == "running" or (
        job.state != "aborted" and job in alike[: operation.spec.get("max_stderr_count", 10)]
    )
    return job.output("stderr") if kept else b""


def _check(spec):
    """A cluster only warns of an option that it does not know. Here that is an error, so a typo shows."""
    tasks = spec.get("tasks", {}).values()
    if unknown := (spec.keys() - OPTIONS).union(*(task.keys() - TASK_OPTIONS for task in tasks)):
        raise YtError(f"The stand-in does not support {sorted(unknown)} in a spec")
    if not tasks or not all(task.get("command") and task.get("job_count", 0) > 0 for task in tasks):
        raise YtError("A vanilla operation needs tasks, each with a command and a job_count")
    if not spec.get("alias", "*").startswith("*"):
        raise YtError("An alias must start with *")
    for task in tasks:
        environment = task.get("environment", {})
        if not all(
            re.fullmatch(r"[A-Za-z_]\w*", name) for name in [*environment, *spec.get("secure_vault", {})]
        ):
            raise YtError("A key of the environment or the vault is not a variable's name")
        if not all(map(is_string, environment.values())):
            raise YtError("The environment takes strings only")
        if (
            len(task.get("output_table_paths", [])) > 1
            or str(task.get("output_format", task.get("format", "yson"))) != "yson"
        ):
            raise YtError("The stand-in gives a task one output table at most, in YSON")
