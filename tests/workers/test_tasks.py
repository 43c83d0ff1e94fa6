"""What every runner does with a task, whatever the task is."""

import pytest

import flowstate
from flowstate.planning.clear import Clear
from flowstate.planning.in_parts import PlanPart
from flowstate.runners import Runners
from flowstate.selecting import key_range
from flowstate.selecting.criteria import Criteria
from tests.harness import WORDS
from tests.shop import add_words

ASKED = {"this process": (1, False), "processes": (2, False), "an operation": (2, True)}


@pytest.fixture(params=ASKED.values(), ids=ASKED)
def runners(request, pipeline, shop):
    pipeline.share()
    yield Runners(pipeline._store, pipeline._settings, *request.param)
    shop.cluster.scheduler.stop()


def clearing(pipeline, where=None):
    state = pipeline.state(WORDS)
    planner = Clear(state._catalog, state._state, Criteria.parse(where=where), False)
    return PlanPart(planner, planner.header(), key_range.cut(pipeline._store, planner.sources(), 3))


def test_each_part_gives_its_result_with_the_files_that_it_made(runners, pipeline, shop):
    add_words(shop, 30)
    task = clearing(pipeline)
    with runners.for_planning(task.header, 3) as runner:
        parts = [result.part for result in runner.map(task, 3)]
        assert [part.key_range["number"] for part in parts] == [0, 1, 2]
        assert sum(part.database.execute("select count(*) from changes")[0][0] for part in parts) == 31


def test_an_error_keeps_its_kind(runners, pipeline):
    task = clearing(pipeline, "value['missing']")
    with (
        pytest.raises(flowstate.UserCodeError, match="1 row"),
        runners.for_planning(task.header, 3) as runner,
    ):
        runner.map(task, 3)
