"""What `--restart` does while the pipeline is down, as workers change 1% of the keys. It needs Linux's /proc."""

import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from benchmark.measuring import FLOWSTATE, measure
from tests import shop as sample
from tests.standin.controller import asked_target

P = sample.PATH
FEW = """def migrate(ctx, key):
    value = ctx.state("word-state", key).get()
    if key["word"].endswith("00"):
        value["count"] += 1
"""
JOBS = {
    "every key": ["migrate", P, "word-state", "add.py", "--again"],
    "1% of keys": ["migrate", P, "word-state", "few.py", "--again"],
    "snapshot": ["snapshot", P, "live.flowstate"],
}
PEER = [sys.executable, Path(__file__).parent / "peers" / "migrate.py", P, "counter", "word-state"]
ROUNDS = 3


def windows(shop, keys):
    """Our CPU between the requests to stop and to start, beside all of the peer's, which needs the stop throughout."""
    rounds = []
    for _ in range(ROUNDS):
        ours = {name: _in_the_stop(shop, _prepared(shop, keys, job)) for name, job in JOBS.items()}
        shop.set_run_state("stopped")
        rounds.append((ours, measure(PEER).cpu))
    for name in JOBS:
        pairs = [(ours[name], peer) for ours, peer in rounds]
        mine, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(f"{name:10} {mine:6.2f} s in the stop  peer {theirs:6.2f} s  ratio {ratio:.2f}")


def window_growth(shop, keys):
    peaks = []
    for count in (keys, keys * 10):
        sample.add_words(shop, count)
        peaks.append({name: measure(_prepared(shop, count, job)).mib for name, job in JOBS.items()})
    for name in JOBS:
        print(f"{name:10} at 10x the keys: {peaks[0][name]:.0f} -> {peaks[1][name]:.0f} MiB")


def _prepared(shop, keys, job):
    """A job's command, for a pipeline that is now working."""

    def work():
        for number in random.sample(range(keys), keys // 100):
            shop.work_payload("counter", "/word-state", [f"w{number}"], b"{count=%d}" % number)

    Path("few.py").write_text(FEW)
    Path("live.flowstate").unlink(missing_ok=True)
    shop.set_run_state("working")
    shop.on_drain = work
    return [*FLOWSTATE, *job, "--restart", "--commit"]


def _in_the_stop(shop, command):
    spent, usual = {}, shop.cluster.before

    def note(request):
        if target := asked_target(request):
            fields = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
            spent[target] = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    shop.cluster.before = note
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    errors = child.communicate()[1]
    shop.cluster.before = usual
    if child.returncode:
        sys.exit(f"{command[1:]} failed: {errors[-500:]}")
    return spent["completed"] - spent["stopped"]
