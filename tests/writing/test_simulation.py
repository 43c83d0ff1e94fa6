import pytest

from tests.standin import Cluster, serve
from tests.writing import job_simulation
from tests.writing.simulation import KINDS, Schedule, simulate


@pytest.mark.parametrize(
    "seed", range(2 * len(KINDS)), ids=[f"{kind}, {home}" for kind in KINDS for home in ("local", "shared")]
)
def test_after_any_fault_a_run_can_be_finished_or_undone(seed):
    assert simulate(seed, share=0.01) > 0


@pytest.mark.parametrize("seed", [14, 13], ids=["local", "shared"])
def test_so_can_a_run_in_parts(seed):
    assert simulate(seed, share=0.01) > 0


@pytest.mark.parametrize("fault", job_simulation.FAULTS)
def test_a_job_that_is_preempted_or_doubled_loses_and_doubles_nothing(fault):
    assert job_simulation.simulate(job_simulation.SEEDS[0], [fault], only_at="commit_transaction") == 1


def test_a_position_means_the_same_request_in_every_schedule(tmp_path_factory):
    cluster, positions = Cluster(), []
    with serve(cluster) as address:
        for _ in range(2):
            schedule = Schedule(0, tmp_path_factory.mktemp("schedule"), address, cluster)
            schedule.start()
            positions.append(schedule.requests.index("commit_transaction"))
    assert positions[0] == positions[1]
