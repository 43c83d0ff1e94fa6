"""The time and peak memory of one command."""

import subprocess
import sys
from typing import NamedTuple

FLOWSTATE = [sys.executable, "-m", "flowstate"]

# A child starts with its parent's peak memory, so a small process does the measuring.
_PARENT = """
import os, subprocess, sys, time
started = time.monotonic()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(usage.ru_utime + usage.ru_stime, time.monotonic() - started, peak)
sys.exit(os.waitstatus_to_exitcode(status) != ("diff" in sys.argv))
"""


class Usage(NamedTuple):
    cpu: float
    wall: float
    mib: float


def measure(command):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _PARENT, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command[1:]} failed: {done.stderr[-500:]}")
    return Usage(*map(float, done.stdout.split()))
