import pytest

from tests.writing.simulation import KINDS, simulate


@pytest.mark.parametrize(
    "seed", range(2 * len(KINDS)), ids=[f"{kind}, {home}" for kind in KINDS for home in ("local", "shared")]
)
def test_after_any_fault_a_run_can_be_finished_or_undone(seed):
    assert simulate(seed, share=0.01) > 0
