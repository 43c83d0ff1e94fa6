"""All that one schedule takes place in: a loop, a cluster with a pipeline, two machines, and the ledger."""

import random

from tests.simulation.cluster import MemoryCluster
from tests.simulation.controller import TimedController
from tests.simulation.faults import FAULTS
from tests.simulation.jobs import JobScheduler
from tests.simulation.ledger import Ledger
from tests.simulation.migrations import SCRIPTS
from tests.simulation.pipeline import KEYS, PATH, Row, SimulatedPipeline
from tests.standin import YtError

MACHINES = ("laptop", "runner")


class World:
    """The seed chooses what kind of world it is, and then `chance` makes every other choice.

    `folder` holds the machines' homes and the saved plans. `steps` gains a line for all that happens.
    """

    def __init__(self, seed, loop, folder, steps, logs_requests):
        self.chance = chance = random.Random(seed)
        self.loop, self.folder = loop, folder
        self.processes = []
        # The process whose request the cluster is running.
        self.sender = None
        self._steps, self._logs_requests = steps, logs_requests

        self.keys = KEYS[: chance.choice([2, 2, 3, 3, 4])]
        self.batch_rows = chance.randint(1, 3)
        self.favourite_script = chance.choice([*SCRIPTS, "increment", "increment"])
        self.is_shared = chance.random() < 0.6
        self.has_workers = chance.random() < 0.1
        # A few kinds of fault, often, reach states that all kinds together would seldom leave time for.
        self.faults = chance.sample(FAULTS, chance.choice([1, 2, 4, len(FAULTS)]))

        self.cluster = MemoryCluster()
        self.cluster.checks_tablet_prerequisites = chance.random() < 0.25
        self.scheduler = self.cluster.scheduler = JobScheduler(self)
        self.pipeline = SimulatedPipeline(self.cluster)
        self.working_since = None
        if self.is_shared:
            self.cluster.attributes[f"{PATH}/flowstate"] = {"flowstate_format_version": 1}

        rows = [Row("old/count", key) for key in self.keys]
        rows += [Row("old/@timers", key) for key in self.keys if chance.random() < 0.4]
        self.ledger = Ledger({row: self.pipeline.fresh_number(row) for row in rows}, self.is_shared)
        self._store(self.ledger.tables[0])
        # For each tablet transaction, the moment when it started and its writes.
        self._transactions = {}
        # One world in four has windows. Its pipeline works at first, where any other's is stopped.
        self.controller = TimedController(self) if seed % 4 == 3 else None
        if self.controller:
            self.controller.begin_working()

    def describe(self):
        fence = "checks" if self.cluster.checks_tablet_prerequisites else "ignores"
        return (
            f"{'A shared home' if self.is_shared else 'Local homes'}, batches of {self.batch_rows}, "
            f"a cluster that {fence} a commit's prerequisites, and {self.ledger.tables[0]}"
        )

    def log(self, text, process=None):
        self._steps.append(f"{self.loop.time:8.3f}  {(process or self.loop.process).name}: {text}")

    def start(self, process, work):
        self.processes.append(process)
        return self.loop.start(process, work)

    def set_working(self, is_working):
        self.working_since = self.loop.time if is_working else None
        self.pipeline.set_run_state("working" if is_working else "stopped")
        self.log(f"the pipeline is {self.pipeline.run_state}")

    def execute(self, process, request):
        """Run a request that has reached the cluster, and enter what it does to rows in the ledger."""
        command, parameters = request.command, request.parameters
        self.sender, target = process, self.controller and self.controller.target
        try:
            reply = self.cluster.execute(request)
        except YtError as error:
            self._log_request(process, request, f"fails: {error}")
            raise
        self._log_request(process, request, "")
        if self.controller:
            self.controller.watch(process, request, target)
        if command == "start_transaction" and parameters.get("type") == "tablet":
            name = reply["transaction_id"]
            self._transactions[name] = self.ledger.now, self.cluster.writes_of(name)
        elif transaction := self._transactions.get(parameters.get("transaction_id")):
            started, writes = transaction
            if command in ("insert_rows", "delete_rows"):
                process.run.offered.update(row for row, _ in map(self.pipeline.meaning_of, writes))
                process.run.offered_at = self.ledger.now
            elif command == "commit_transaction":
                self._enter(process, dict(map(self.pipeline.meaning_of, writes)), started)
        return reply

    def enter_plan(self, changes, read_at):
        """The running command is about to write these changes. If it caught them up, that began at `read_at`."""
        process = self.loop.process
        run = process.run
        if read_at is not None:
            self.ledger.catch_ups.append((run, process, changes, read_at, self.ledger.now))
            run.planned_at = read_at
        elif (process.options["restart"] or process.options["stop"]) and not run.offered:
            # It was caught up before, in this window, so it must be that of stopping first all the same.
            rests = [event.moment for event in self.ledger.events if event.what == "is stopped"]
            self.ledger.catch_ups.append((run, process, changes, max(rests, default=0), self.ledger.now))
        if changes != run.changes:
            self.log(f"has caught {run} up: {changes}")
            run.changes, run.offered = changes, run.offered & changes.keys()

    def commit_as(self, process, numbers):
        self._store(numbers)
        self._enter(process, numbers, self.ledger.now)

    def _store(self, numbers):
        self.cluster.commit([self.pipeline.write_of(row, number) for row, number in numbers.items()])

    def _enter(self, process, numbers, started):
        commit = self.ledger.add_commit(process, numbers, started, self.working_since)
        changes = (f"{row} {commit.old[row]} -> {new}" for row, new in numbers.items())
        self.log(f"COMMITS {', '.join(changes)}", process)

    def _log_request(self, process, request, outcome):
        if self._logs_requests:
            about = request.parameters.get("path") or request.parameters.get("type") or ""
            self.log(f"    {request.command} {str(about).removeprefix(PATH)} {outcome}".rstrip(), process)
