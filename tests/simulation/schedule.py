"""One schedule: some commands under faults, the recovery, and the verdict."""

import re
import traceback
from functools import partial
from typing import NamedTuple

import flowstate
from tests.simulation import internals, rivals
from tests.simulation.commands import COMMANDS, User
from tests.simulation.internals import LEASE_SECONDS
from tests.simulation.invariants import INVARIANTS
from tests.simulation.loop import Loop, Process
from tests.simulation.recovery import end_the_window, take_everything_back
from tests.simulation.world import MACHINES, World

# Long chains of commands that chance alone would seldom string together. A schedule may begin with one.
# A command with a "!" is cut short as it writes, and "rival" is a write by someone else.
STORIES = [
    *["migrate! undo", "move! undo"] * 2,
    "migrate! resume undo",
    "move! undo undo",
    "move rival undo",
    "migrate undo! undo",
    "migrate undo undo! migrate",
    "save_migration migrate apply_saved",
    "save_migration rival apply_saved! apply_saved",
    "migrate! save_undo resume forget apply_saved",
]
# Those of a world with windows, where every schedule is one of these. "person" steers the pipeline.
WINDOW_STORIES = [
    *["migrate!", "move!", "edit!", "migrate! resume", "migrate! undo"] * 2,
    "migrate",
    "move! undo!",
    "move! resume!",
    "migrate! edit",
    "migrate! person resume",
    "migrate! rival undo",
    "migrate! undo! undo",
    "save_migration apply_saved!",
    "save_migration person apply_saved",
    "save_migration apply_saved! apply_saved",
]
UNEXPECTED = "an unexpected exception"
_LONGEST_SECONDS = 600
# A user may name a run that was stopped before any home kept it.
_NO_SUCH_RUN = re.compile("is neither a run|no home keeps it")
_EXPECTED = (flowstate.RefusedError, flowstate.ConflictError, flowstate.StoreError, KeyboardInterrupt)


class Verdict(NamedTuple):
    """What was wrong in a schedule, if anything, and all its steps."""

    seed: int
    problems: list
    steps: list

    def __str__(self):
        return "\n".join([*self.steps, "", f"Seed {self.seed}:", *(self.problems or ["nothing is wrong"])])


def play(seed, sandbox, logs_requests=False):
    """Play the schedule of a seed, in an open Sandbox."""
    loop, problems, steps = Loop(), [], []
    with sandbox.schedule(seed, loop) as folder:
        world = sandbox.world = World(seed, loop, folder, steps, logs_requests)
        steps.append(world.describe())
        internals.set_batch_rows(world.batch_rows)
        try:
            loop.run(partial(_direct, world, problems))
        except Exception as error:
            problems.append(f"{UNEXPECTED}: {error!r}")
            steps.append(traceback.format_exc())
        for check in INVARIANTS:
            problems += [f"{check.__name__}: {problem}" for problem in dict.fromkeys(check(world.ledger))]
    return Verdict(seed, problems, steps)


def _direct(world, problems):
    chance, machine = world.chance, MACHINES[0]
    if world.controller:
        story, extras = chance.choice(WINDOW_STORIES).split(), [0, 0, 0, 0, 1]
    else:
        story = chance.choice(STORIES).split() if chance.random() < 0.5 else []
        extras = [0, 0, 1] if story else [1, 1, 2, 2, 3, 6]
    drawn = chance.choices(list(COMMANDS), list(COMMANDS.values()), k=chance.choice(extras))
    for number, name in enumerate(story + drawn, 1):
        is_drawn = number > len(story)
        if deed := {"rival": rivals.write_a_row, "person": rivals.meddle}.get(name):
            deed(world)
            continue
        if chance.random() < (0.5 if world.is_shared else 0.15 if is_drawn else 0):
            machine = chance.choice(MACHINES)
        risk = chance.choice(
            [0, 0.005, 0.02] if is_drawn else [0, 0.003, 0.01] if world.controller else [0, 0, 0.003]
        )
        process = Process(f"{name.rstrip('!')} {number} on {machine}", risk=risk)
        if name.endswith("!"):
            process.countdown = chance.randint(2, 7 if world.is_shared else 4)
            process.countdown += chance.randint(-1, 7) if world.controller else 0
        world.start(process, partial(_perform, User(world, machine), name.rstrip("!")))
        _let_it_run(world, process, overlaps=chance.random() < (0.3 if is_drawn else 0.1))
    _let_all_end(world)
    if world.controller:
        problems += [f"window: {problem}" for problem in end_the_window(world)]
    problems += [f"recovery: {problem}" for problem in take_everything_back(world)]


def _perform(user, name):
    try:
        getattr(user, name)()
    except (*_EXPECTED, flowstate.UsageError) as error:
        if isinstance(error, flowstate.UsageError) and not _NO_SUCH_RUN.search(str(error)):
            raise
        user.world.log(f"{type(error).__name__}: {error}".partition("\n")[0])


def _let_it_run(world, process, overlaps):
    """Wait before the next command: a moment, or until this one has ended or stalled, and mostly for its lease."""
    if overlaps:
        process.main.join(world.chance.choice([0, 0.1, 0.5]) * world.chance.random())
        return
    process.main.join(LEASE_SECONDS * (3 if world.has_workers else 1.2))
    world.cluster.master.expire()
    if world.cluster.master.transactions and world.chance.random() < 0.85:
        world.loop.sleep(LEASE_SECONDS * 1.1)


def _let_all_end(world):
    for process in world.processes:  # The list may grow meanwhile.
        process.main.join(_LONGEST_SECONDS)
        assert not process.is_alive, f"{process.name} hangs"
    world.faults = []
    world.loop.sleep(LEASE_SECONDS * 1.1)
