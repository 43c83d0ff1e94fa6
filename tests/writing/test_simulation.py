import pytest

from tests.writing.simulation import KINDS, simulate


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_after_any_fault_a_run_can_be_finished_or_undone(seed):
    assert simulate(seed, share=0.03) > 0
