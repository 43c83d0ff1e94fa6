"""A run in parts: local processes against one, and what an operation costs its launcher, its jobs and the master."""

import collections
import contextlib
import os
import statistics
import threading
from pathlib import Path

from benchmark.measuring import FLOWSTATE, measure
from flowstate.runs.shared_journal import SharedJournal
from tests import shop as sample

P = sample.PATH
_MASTER_WRITES = ("create", "set", "remove", "move", "lock", "write_file")


def processes(shop, keys):
    """On a snapshot of four times the keys, so that the stand-in takes no core."""
    sample.add_words(shop, 4 * keys)
    measure([*FLOWSTATE, "snapshot", P, "s.flowstate"])
    alone = [*FLOWSTATE, "migrate", "s.flowstate", "word-state", "add.py", "--dry-run"]
    pairs = [(measure([*alone, "--jobs", "2"]), measure(alone)) for _ in range(3)]
    wall, cpu = (
        statistics.median(getattr(a, name) / getattr(b, name) for a, b in pairs) for name in ("wall", "cpu")
    )
    print(f"--jobs 2   against one process: wall {wall:.2f}, CPU {cpu:.2f}")


def operation(shop, keys):
    measure([*FLOWSTATE, "share", P, "--commit"])
    command = [
        *FLOWSTATE,
        "migrate",
        P,
        "word-state",
        "add.py",
        "--operation",
        "--jobs",
        "2",
        "--commit",
        "--again",
    ]
    for count in (keys, 10 * keys):
        sample.add_words(shop, count)
        nodes = set(shop.cluster.master.nodes)
        with watching_jobs(shop.cluster.scheduler) as jobs, counting_master_writes(shop.cluster) as writes:
            launcher = measure(command)
        kept = [node for path, node in shop.cluster.master.nodes.items() if path not in nodes]
        size = sum(len(node.content) for node in kept if node.type == "file")
        cpus, peaks = zip(*jobs.values(), strict=True)
        print(
            f"operation  {count:,} keys: launcher {launcher.cpu:.1f} s; jobs {sum(cpus):.1f} s, "
            f"at most {max(peaks):.0f} MiB; {len(kept)} nodes of {size / count:.0f} B a change\n"
            f"           master writes: {writes['journal']} to journals, for {writes['batch']} batches; "
            f"{writes['note']} notes of progress; {writes['other']} others"
        )
    print(f"           any number of jobs write at most {SharedJournal.batches_a_second} batches a second")


@contextlib.contextmanager
def counting_master_writes(cluster):
    """Gives the number of master writes of each kind, and of batches of rows. A transaction's start and end are two."""
    found, before = collections.Counter(), cluster.before

    def count(request):
        path = str(request.parameters.get("path"))
        if request.command == "start_transaction":
            found.update({"batch": 1} if request.parameters.get("type") == "tablet" else {"other": 2})
        elif request.command in _MASTER_WRITES:
            found["journal" if "/@parts/" in path else "note" if "/@notes/" in path else "other"] += 1

    cluster.before = count
    try:
        yield found
    finally:
        cluster.before = before


@contextlib.contextmanager
def watching_jobs(scheduler):
    """Gives the CPU seconds and the peak MiB of each job, as Linux last showed them."""
    found, is_over = {}, threading.Event()

    def watch():
        while not is_over.wait(0.1):
            for job in scheduler.jobs("running"):
                with contextlib.suppress(OSError, IndexError):
                    process = Path(f"/proc/{job.process.pid}")
                    ticks = sum(map(int, (process / "stat").read_text().split()[13:15]))
                    peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0])
                    found[job.id] = ticks / os.sysconf("SC_CLK_TCK"), peak / 1024

    threading.Thread(target=watch).start()
    try:
        yield found
    finally:
        is_over.set()
