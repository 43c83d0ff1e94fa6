"""The simulation of writes under faults, for an operation's jobs.

A plan in two parts is written by an operation, one real job at a time. At each request of the first job in turn,
that job is preempted; or its node is lost, and it goes on beside its heir; or it is lost and frozen, and wakes
after the run has been finished and undone.

    python -m tests.writing.job_simulation
"""

import os
import random
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import flowstate
from tests.harness import wait_until
from tests.standin import Cluster, serve
from tests.writing.simulation import LEASE_IS_OVER, Schedule

FAULTS = ["preempted", "doubled", "wakes late"]
# The plans in parts on the shared home: increment, rename and clear.
SEEDS = [13, 15, 21]


class JobSchedule(Schedule):
    """Jobs reach the cluster by an address of their own, which tells their requests from the launcher's."""

    def play_on_a_job(self, job_proxy, fault, position):
        """Returns the commands that the first job sent."""
        self.chance, self.released, self.job = random.Random(position), threading.Event(), None
        self.environment["YT_USE_HOSTS"] = "0"
        (_, plan), cluster, sent = self.first_command(), self.shop.cluster, []

        def before(request):
            if request.proxy != self.environment["YT_PROXY"] and len(cluster.scheduler.jobs()) == 1:
                sent.append(request.command)
                if len(sent) - 1 == position:
                    self.strike(fault)

        cluster.before, cluster.scheduler.slots = before, 1
        try:
            with patch.dict(os.environ, self.environment):
                os.environ["FLOWSTATE_RETRY_SECONDS"] = "60"
                operation = flowstate.Operation(job_proxy=job_proxy)
                run = flowstate.find_run(plan).apply(check_first=False, operation=operation)
            assert run.summary.changes == sum(map(len, self.groups))
            self.expect(is_done=True)
            if fault == "wakes late":
                assert self.write("undo", run.id) == 0
        finally:
            self.released.set()
        if self.job:
            self.job.thaw()
            wait_until(lambda: self.job.process.poll() is not None)
        self.expect(is_done=fault != "wakes late")
        return sent

    def strike(self, fault):
        """The request in hand is on its way, and arrives whatever becomes of the job."""
        cluster = self.shop.cluster
        (self.job,) = cluster.scheduler.jobs()
        if fault == "doubled":
            self.job.lose()
            wait_until(lambda: len(cluster.scheduler.jobs()) > 1)
            self.released.wait(self.chance.uniform(0, 3))
            return
        if fault == "preempted":
            self.job.preempt()
        else:
            self.job.freeze()
            self.job.lose()
        cluster.advance(LEASE_IS_OVER)
        self.released.wait(self.chance.uniform(0, 3) if fault == "preempted" else None)


def simulate(seed, faults=FAULTS, only_at=None):
    """Play one plan's schedules, or those `only_at` the first request for a command. Returns how many that was."""
    cluster, count = Cluster(), 0
    with (
        serve(cluster, discoverable=False) as address,
        serve(cluster) as job_proxy,
        tempfile.TemporaryDirectory() as scratch,
    ):

        def play(fault, position):
            cluster.scheduler.stop()
            schedule = JobSchedule(seed, Path(tempfile.mkdtemp(dir=scratch)), address, cluster)
            return schedule.play_on_a_job(job_proxy, fault, position)

        commands = play(None, None)
        for position in [commands.index(only_at)] if only_at else range(len(commands)):
            for fault in faults:
                play(fault, position)
                count += 1
    return count


if __name__ == "__main__":
    for seed in SEEDS:
        print(f"plan {seed}: {simulate(seed)} schedules, all equal to the model", flush=True)
