import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.loop import Loop
from tests.simulation.planted import BUGS
from tests.simulation.sandbox import Sandbox
from tests.simulation.schedule import UNEXPECTED, play
from tests.simulation.world import World

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def clock():
    """In place of the usual fixture: a schedule has a clock of its own, for retries too."""


@pytest.mark.parametrize("first", range(0, 300, 75))
def test_no_schedule_breaks_an_invariant(first):
    with Sandbox() as sandbox:
        failed = [verdict for seed in range(first, first + 75) if (verdict := play(seed, sandbox)).problems]
    assert not failed, str(failed[0])


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_within_a_thousand_seeds(bug):
    with Sandbox() as sandbox:
        with BUGS[bug]():
            caught = next(
                (verdict for seed in range(1000) if (verdict := play(seed, sandbox)).problems), None
            )
        assert caught and not caught.problems[0].startswith(UNEXPECTED), str(caught)
        assert not play(caught.seed, sandbox).problems


def has_workers(seed, sandbox):
    with sandbox.schedule(seed, loop := Loop()) as folder:
        return World(seed, loop, folder, [], logs_requests=False).has_workers


def test_a_seed_replays_exactly_in_another_process():
    with Sandbox() as sandbox:
        seeds = (seed for seed in range(1000) if has_workers(seed, sandbox))
        verdicts = (play(seed, sandbox, logs_requests=True) for seed in seeds)
        played = next(verdict for verdict in verdicts if "job 3 of" in str(verdict))
    for hash_seed in ("1", "2"):
        replayed = subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--seed", str(played.seed), "--requests"],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
        )
        assert (replayed.stdout, replayed.stderr) == (f"{played}\n1 schedules, 0 failed\n", "")
