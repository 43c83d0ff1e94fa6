"""Those who write without flowstate: another program, the pipeline's own workers, and people who steer it."""

from tests.simulation.loop import Process
from tests.simulation.pipeline import Row

_STATES = ["old/count", "old/count", "new/count", "new/count", "old/@timers", "new/@timers"]


def write_a_row(world):
    """Give a row a new number, or delete one, as a timer's firing does."""
    chance, rows = world.chance, world.ledger.tables[-1]
    if rows and chance.random() < 0.5:
        row, number = chance.choice(sorted(rows)), None
    else:
        row = Row(chance.choice(_STATES), chance.choice(world.keys))
        number = world.pipeline.fresh_number(row)
    world.commit_as(Process("a rival"), {row: number})


def work(world):
    """As a worker, if there are any: write, add or delete a key's number or timer."""
    if world.pipeline.run_state in ("working", "draining"):
        chance = world.chance
        row = Row(
            chance.choice(["old/count", "old/count", "old/@timers"]), chance.choice([*world.keys, "eve"])
        )
        is_deleted = row in world.ledger.tables[-1] and chance.random() < 0.35
        world.commit_as(Process("a worker"), {row: None if is_deleted else world.pipeline.fresh_number(row)})


def meddle(world):
    """As a person: stop, pause or start the pipeline, start it and stop it again, or change a spec."""
    deeds = ["stopped", "paused", "completed", "completed,stopped", "spec", "dynamic spec"]
    for what in world.chance.choice(deeds).split(","):
        world.controller.ask(what)


def start_the_pipeline(world):
    """It works for a few seconds, and is stopped again."""

    def work():
        for _ in range(world.chance.randint(1, 2)):
            world.loop.sleep(world.chance.uniform(0, 2))
            if world.chance.random() < 0.5:
                write_a_row(world)
        world.set_working(False)

    if world.controller:
        meddle(world)
    elif world.working_since is None:
        world.set_working(True)
        world.start(Process("the pipeline"), work)
