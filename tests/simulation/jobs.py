"""A scheduler whose jobs are simulated processes, each running the product's own worker."""

import tempfile
from functools import partial
from pathlib import Path

from flowstate import FlowStateError
from tests.simulation import internals
from tests.simulation.loop import Process
from tests.standin import YtError
from tests.standin.tree import Tree

_STEP_SECONDS = 0.2


class JobScheduler:
    """It answers the stand-in's commands for operations."""

    def __init__(self, world):
        self._world, self._operations = world, []

    def lose(self, process):
        """If it is a job, forget it and start another. It goes on, and no abort can reach it."""
        for operation in self._operations:
            operation.running = {
                number: job for number, job in operation.running.items() if job is not process
            }

    def start_operation(self, parameters):
        name = f"operation {len(self._operations) + 1}"
        self._operations.append(operation := Operation(self._world, name, parameters))
        self._world.start(Process(name), operation.run)
        return {"operation_id": name}

    def get_operation(self, parameters):
        found = self._find(parameters["operation_alias"])
        return {
            "id": found.name,
            "state": found.state,
            "brief_progress": {"jobs": {"failed": found.failures}},
        }

    def abort_operation(self, parameters):
        if (found := self._find(parameters["operation_id"])).state != "running":
            raise YtError("No such operation", 200)
        found.end("aborted")
        return {}

    def list_jobs(self, parameters):
        return {"jobs": []}

    def _find(self, name):
        for operation in self._operations:
            if name in (operation.name, operation.spec["alias"]):
                return operation
        raise YtError("Operation alias is unknown")


class Operation:
    """It starts a job for each part until one has completed. A killed job counts as preempted."""

    def __init__(self, world, name, parameters):
        self.name, self.spec = name, parameters["spec"]
        self.state, self.failures, self.running = "running", 0, {}
        self._world, self._launcher = world, world.sender
        self._transaction = parameters.get("transaction_id")
        (task,) = self.spec["tasks"].values()
        self._left, self._started = list(range(task["job_count"])), 0
        self._slots = world.chance.choice([1, 2, 2])
        world.cluster.master.find(self._transaction)
        tree = Tree(world.cluster.master, None)
        self._files = {Path(path).name: tree.node(path, "file")[1].content for path in task["file_paths"]}

    def run(self):
        while self.state == "running":
            if self._transaction and self._transaction not in self._world.cluster.master.transactions:
                self.end("aborted")
            elif self.failures >= self.spec["max_failed_job_count"]:
                self.end("failed")
            elif not self._left:
                self.end("completed")
            else:
                self._start_jobs()
                self._world.loop.sleep(_STEP_SECONDS)

    def end(self, state):
        self.state = state
        self._world.log(f"{self.name} has {state}" if state != "aborted" else f"{self.name} is aborted")
        for job in self.running.values():
            self._world.loop.kill(job)

    def _start_jobs(self):
        self.running = {number: job for number, job in self.running.items() if job.is_alive}
        waiting = [number for number in self._left if number not in self.running]
        for number in waiting[: self._slots - len(self.running)]:
            self._started += 1
            name = f"job {self._started} of {self.name}, for part {number}"
            # Later jobs meet no faults, so that every operation ends soon.
            risk = self._world.chance.choice([0, 0.003, 0.015]) if self._started <= 3 else 0
            job = Process(name, self._launcher, risk, self._launcher.run)
            self.running[number] = self._world.start(job, partial(self._work, job, number))

    def _work(self, job, number):
        inputs = Path(tempfile.mkdtemp())
        for name, content in self._files.items():
            (inputs / name).write_bytes(content)
        try:
            internals.run_worker(inputs, number)
        except FlowStateError as error:
            self._world.log(f"fails: {error}".partition("\n")[0])
            self.failures += self.running.get(number) is job
        else:
            if self.running.get(number) is job:
                self._left.remove(number)
