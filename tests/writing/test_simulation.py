import pytest

from tests.standin import Cluster, serve
from tests.writing.simulation import KINDS, Schedule, simulate


@pytest.mark.parametrize(
    "seed", range(2 * len(KINDS)), ids=[f"{kind}, {home}" for kind in KINDS for home in ("local", "shared")]
)
def test_after_any_fault_a_run_can_be_finished_or_undone(seed):
    assert simulate(seed, share=0.01) > 0


def test_a_position_means_the_same_request_in_every_schedule(tmp_path_factory):
    cluster, positions = Cluster(), []
    with serve(cluster) as address:
        for _ in range(2):
            schedule = Schedule(0, tmp_path_factory.mktemp("schedule"), address, cluster)
            schedule.start()
            positions.append(schedule.requests.index("commit_transaction"))
    assert positions[0] == positions[1]
