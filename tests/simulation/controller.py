"""The pipeline's way from one run state to the next in simulated time, and the record of who sent it there."""

from dataclasses import dataclass
from functools import partial

from tests.simulation import rivals
from tests.simulation.ledger import Run
from tests.simulation.loop import Process
from tests.simulation.pipeline import PATH

RUN = "completed"
RECORD = "flowstate_window"


@dataclass(eq=False)
class Event:
    """Something that bears on a window, at a `time` and a `moment`, and the window's `record` just then.

    `what` is a new target, "spec", "dynamic spec", "working", or "record" once that is written or removed. `run` is
    None for what people and the controller do.
    """

    what: str
    time: float
    moment: int
    process: Process
    run: Run | None
    state: str
    target: str
    record: dict | None
    # When its command last read the spec.
    read_spec_at: float


class TimedController:
    """It starts and drains the pipeline some time after it is told to, and its workers write meanwhile."""

    def __init__(self, world):
        self._world, self._pipeline = world, world.pipeline
        self._recorded = None
        # Until the recovery, a drain may hang, and a start may do nothing.
        self.hangs = world.chance.random() < 0.12
        self.ignores_starts = world.chance.random() < 0.12

    @property
    def target(self):
        return self._pipeline.dynamic_spec["target_state"]

    @property
    def record(self):
        return self._world.cluster.attributes[PATH].get(RECORD)

    def begin_working(self):
        self._pipeline.set_run_state("working")
        self._world.working_since = self._world.loop.time

    def ask(self, what):
        """As a person: set a target, or change the "spec" or the "dynamic spec"."""
        if what == self.target:
            return
        if what.endswith("spec"):
            self._pipeline.edit(what.replace(" ", "_"))
        else:
            self._pipeline.set_target(what)
        self._changed(what, Process("a person"))

    def watch(self, process, request, target_before):
        """After a request: enter what it has done to the target or the window's record."""
        command = request.parameters.get("flow_command")
        if command == "get-pipeline-spec":
            process.command.read_spec_at = self._world.loop.time
        if self.target != target_before:
            self._changed(self.target, process)
        if self.record != self._recorded:
            self._recorded = self.record
            if self.record:
                process.command.window_lease = self.record["lease"]
            self._enter("record", process)

    def recover(self):
        self.hangs = self.ignores_starts = False
        self._move()

    def _changed(self, what, process):
        self._enter(what, process)
        if self.target == RUN and self._world.working_since is None:
            self._world.working_since = self._world.loop.time
        elif self.target != RUN and self._pipeline.run_state == "stopped":
            self._world.working_since = None
        self._move()

    def _enter(self, what, process):
        world = self._world
        then = self._pipeline.run_state, self.target, self.record, process.command.read_spec_at
        world.ledger.events.append(
            Event(what, world.loop.time, world.ledger.now, process, process.run, *then)
        )
        phase = self.record["phase"] if self.record else "gone"
        world.log(f"WINDOW {phase}" if what == "record" else f"PIPELINE {what}", process)

    def _move(self):
        self._world.start(Process("the controller"), partial(self._follow, self.target))

    def _follow(self, target):
        world, pipeline = self._world, self._pipeline
        while True:
            world.loop.sleep(world.chance.uniform(0.01, 0.08))
            state = pipeline.run_state
            if self.target != target or (following := self._after(state, target)) == state:
                return
            for _ in range(world.chance.choice([0, 1, 1, 2]) if state in ("working", "draining") else 0):
                rivals.work(world)
            pipeline.enter(following)
            if following == "stopped":
                world.working_since = None
            self._enter(following if following == "working" else f"is {following}", world.loop.process)

    def _after(self, state, target):
        if target == RUN:
            return state if self.ignores_starts else "working"
        if state == "stopped":
            return state
        if target == "paused":
            return "paused"
        return "stopped" if state == "draining" and not self.hangs else "draining"
