"""Play schedules on every core for a while, or replay one seed and print its steps."""

import argparse
import itertools
import multiprocessing
import os
import sys
import time

from tests.simulation.sandbox import Sandbox
from tests.simulation.schedule import play


def play_until(deadline, seeds):
    """Returns how many schedules were played, and how many failed."""
    played = failed = 0
    with Sandbox() as sandbox:
        for seed in itertools.takewhile(lambda _: time.time() < deadline, seeds):
            played += 1
            if problems := play(seed, sandbox).problems:
                failed += 1
                print(f"Seed {seed}: {problems[0]}", flush=True)
    return played, failed


def main():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--processes", type=int, default=cores)
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--seed", type=int, help="replay this one, and print its steps")
    parser.add_argument("--requests", action="store_true", help="with --seed, print every request too")
    options = parser.parse_args()
    if options.seed is not None:
        with Sandbox() as sandbox:
            verdict = play(options.seed, sandbox, options.requests)
        print(verdict)
        played, failed = 1, int(bool(verdict.problems))
    else:
        deadline, count = time.time() + options.seconds, options.processes
        shares = [(deadline, range(options.first + number, sys.maxsize, count)) for number in range(count)]
        with multiprocessing.get_context("fork").Pool(count) as pool:
            played, failed = map(sum, zip(*pool.starmap(play_until, shares), strict=True))
    print(f"{played} schedules, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
