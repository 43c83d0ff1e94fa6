"""Those who write without flowstate: another program, and the pipeline's own workers."""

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


def start_the_pipeline(world):
    """It works for a few seconds, and is stopped again."""

    def work():
        for _ in range(world.chance.randint(1, 2)):
            world.loop.sleep(world.chance.uniform(0, 2))
            if world.chance.random() < 0.5:
                write_a_row(world)
        world.set_working(False)

    if world.working_since is None:
        world.set_working(True)
        world.start(Process("the pipeline"), work)
