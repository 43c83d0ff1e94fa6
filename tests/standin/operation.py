"""One vanilla operation: it runs jobs until each cookie of each task has completed once."""

from collections import Counter

from . import chunks
from .job import Job, vault_variables
from .tree import Tree
from .values import YtError, loads

FINISHED = ("completed", "failed", "aborted")


class Operation:
    def __init__(self, scheduler, spec, parent):
        self.scheduler, self.master = scheduler, scheduler.master
        self.id, self.start_time = self.master.new_id(0x103E8), self.master.time_text()
        self.spec = {name: value for name, value in spec.items() if name != "secure_vault"}
        self.state, self.error, self.jobs = "running", None, []
        self._vault, self._started_at = spec.get("secure_vault", {}), self.master.now()
        self._transaction = self.master.begin(parent, attributes={"title": f"Operation {self.id}"})
        self._cookies = [
            (name, cookie) for name, task in spec["tasks"].items() for cookie in range(task["job_count"])
        ]
        try:
            tree = Tree(self.master, self._transaction)
            self._files = {name: _files(tree, task) for name, task in spec["tasks"].items()}
            for path in self._outputs().values():
                chunks.store_rows(tree, path, [])
        except YtError as error:
            self.finish("failed", f"Operation has failed to prepare: {error}", error.code)

    def step(self):
        for job in self.jobs:
            job.poll()
        if self.state in FINISHED:
            return
        counts = self.progress()
        if self._transaction.id not in self.master.transactions:
            self.finish("aborted", "The operation's transaction has ended")
        elif self.spec.get("fail_on_job_restart") and counts["failed"] + counts["aborted"]:
            self.finish("failed", "A job did not complete, and fail_on_job_restart is set", 210)
        elif counts["failed"] >= max(1, self.spec.get("max_failed_job_count", 10)):
            self.finish("failed", "Failed jobs limit exceeded", 215)
        elif (self.master.now() - self._started_at) * 1000 > self.spec.get("time_limit", float("inf")):
            self.finish("failed", "The operation ran past its time limit")
        elif counts["completed"] == counts["total"]:
            self._complete()
        else:
            slots = min(
                self.scheduler.slots, self.spec.get("resource_limits", {}).get("user_slots", counts["total"])
            )
            for task, cookie in self._pending()[: max(0, slots - counts["running"])]:
                self._start(task, cookie)

    def finish(self, state, message="", code=1):
        self.state = state
        self.error = {"code": code, "message": message, "attributes": {}}
        self.error["inner_errors"] = [job.error for job in self.jobs if job.error and code][-1:]
        self.master.end(self._transaction)
        for job in self.jobs:
            if job.state == "running":
                job.preempt("operation_finished")

    def progress(self):
        states = Counter(job.state for job in self.jobs)
        counts = {name: states[name] for name in ("running", "completed", "failed", "aborted", "lost")}
        return counts | {"pending": len(self._pending()), "total": len(self._cookies)}

    def _pending(self):
        taken = {(job.task, job.cookie) for job in self.jobs if job.state in ("running", "completed")}
        return [cookie for cookie in self._cookies if cookie not in taken]

    def _outputs(self):
        return {
            name: path
            for name, task in self.spec["tasks"].items()
            for path in task.get("output_table_paths", [])
        }

    def _start(self, task, cookie):
        spec, job_id = self.spec["tasks"][task], self.master.new_id(0x10384)
        identity = {
            "YT_OPERATION_ID": self.id,
            "YT_JOB_ID": job_id,
            "YT_TASK_NAME": task,
            "YT_JOB_COOKIE": str(cookie),
            "YT_JOB_INDEX": str(len(self.jobs)),
            "YT_TASK_JOB_INDEX": str(sum(job.task == task for job in self.jobs)),
        }
        self.jobs.append(job := Job(job_id, task, cookie, self.scheduler.folder() / job_id))
        python = self.scheduler.images.get(spec.get("docker_image"))
        try:
            if python is None:
                raise OSError(f"no image {spec['docker_image']}")
            job.start(spec, self._files[task], python, identity | vault_variables(self._vault))
        except OSError as error:
            job.fail(f"Cannot start the job: {error}")
        else:
            self.scheduler.on_start(job)

    def _complete(self):
        """Only completed jobs reach an output table, in no promised order, and all of them at once."""
        try:
            tree = Tree(self.master, self._transaction)
            for task, path in self._outputs().items():
                done = [job for job in reversed(self.jobs) if job.task == task and job.state == "completed"]
                chunks.store_rows(
                    tree, path, [row for job in done for row in loads(job.output("stdout"), "list_fragment")]
                )
            self.master.commit(self._transaction)
        except Exception as error:
            self.finish("failed", f"Cannot write the output table: {error}", getattr(error, "code", 1))
        else:
            self.finish("completed", code=0)


def _files(tree, task):
    """(name, content, executable) of each file, as it is when the operation starts."""
    files = {}
    for path in task.get("file_paths", []):
        here, node = tree.node(path, "file")
        options = node.attributes | getattr(path, "attributes", {})
        name = options.get("file_name", here.rpartition("/")[2])
        if name in files or name.startswith("/") or ".." in name.split("/"):
            raise YtError(f"The file name {name!r} is repeated, or leaves the sandbox")
        files[name] = (name, node.content, options.get("executable", False))
    return list(files.values())
