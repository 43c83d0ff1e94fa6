"""`check`, `export` and backups in parts: two processes against one, and what ten times the keys cost."""

import shutil
import statistics
from pathlib import Path

from benchmark import fixtures
from benchmark.measuring import FLOWSTATE, measure
from benchmark.parts import watching_jobs
from tests import shop as sample

P = sample.PATH
_NEW = ["--proto", "new.proto:shop.Profile"]
_CHECK = ["word-state", "--was", "old.proto:shop.Profile", *_NEW]
_EXPORT = ["word-state", "//tmp/words", *_NEW, "--overwrite"]
_LOCAL, _OPERATION = ["--jobs", "2"], ["--operation", "--jobs", "2"]
_EXITS_1 = ["sh", "-c", '"$@"; test $? = 1', "sh"]


def _write_schemas():
    """The new schema adds a message, and so misreads nothing."""
    shutil.copy(sample.DATA / "profile.proto", "old.proto")
    Path("new.proto").write_text(Path("old.proto").read_text() + "message Added { int64 at = 1; }\n")


def checking(shop, keys):
    """On a snapshot of four times the keys, so that the stand-in takes no core."""
    _write_schemas()
    fixtures.fill(shop, "protobuf", 4 * keys)
    measure([*FLOWSTATE, "snapshot", P, "s.flowstate"])
    alone = [*FLOWSTATE, "check", "s.flowstate", *_CHECK]
    pairs = [(measure([*alone, *_LOCAL]), measure(alone)) for _ in range(3)]
    wall, cpu = (
        statistics.median(getattr(a, name) / getattr(b, name) for a, b in pairs) for name in ("wall", "cpu")
    )
    print(
        f"check --was --jobs 2 of {4 * keys:,} keys, against one process's "
        f"{statistics.median(b.wall for _, b in pairs):.1f} s: wall {wall:.2f}, CPU {cpu:.2f}"
    )


def reading_growth(shop, keys):
    """Memory is that of the largest process, a job's too. Read as YSON, every key is a finding."""
    _write_schemas()
    measure([*FLOWSTATE, "share", P, "--commit"])
    commands = {
        "check --jobs": [*FLOWSTATE, "check", P, *_CHECK, *_LOCAL],
        "check --jobs, all bad": [*_EXITS_1, *FLOWSTATE, "check", P, "word-state", "--as", "yson", *_LOCAL],
        "export --jobs": [*FLOWSTATE, "export", P, *_EXPORT, *_LOCAL],
        "check --operation": [*FLOWSTATE, "check", P, *_CHECK, *_OPERATION],
        "export --operation": [*FLOWSTATE, "export", P, *_EXPORT, *_OPERATION],
    }
    _print_growth(*(_usages(shop, count, commands) for count in (keys, 10 * keys)))


def backups(shop, keys):
    """Each restore follows the loss of every key."""
    measure([*FLOWSTATE, "share", P, "--commit"])
    found = []
    for count in (keys, 10 * keys):
        found.append(usages := {})
        sample.add_words(shop, count)
        for how in (_LOCAL, _OPERATION):
            path = f"//home/shop/backup{how[0]}-{count}"
            usages[f"snapshot {how[0]}"] = _usage(shop, [*FLOWSTATE, "snapshot", P, path, *how])
            shop.states.rows.clear()
            usages[f"restore {how[0]}"] = _usage(shop, [*FLOWSTATE, "restore", P, path, "--commit", *how])
        size = sum(len(shop.cluster.master.nodes[f"{path}/{number}"].content) for number in range(2))
    _print_growth(*found)
    print(f"A snapshot takes {size / count:.0f} B a key")


def _print_growth(small, large):
    for name, (before, jobs_before) in small.items():
        after, jobs_after = large[name]
        launcher = f"; launcher {before.cpu:.1f} -> {after.cpu:.1f} s ({after.cpu / before.cpu:.2f})"
        print(
            f"{name:22} at 10x the keys: {before.mib:.0f} -> {after.mib:.0f} MiB ({after.mib / before.mib:.2f})"
            + (f"{launcher}; jobs {jobs_before:.1f} -> {jobs_after:.1f} s" if jobs_after else "")
        )


def _usages(shop, count, commands):
    fixtures.fill(shop, "protobuf", count)
    return {name: _usage(shop, command) for name, command in commands.items()}


def _usage(shop, command):
    """That of a command, with the memory of its largest process; and the CPU seconds of an operation's jobs."""
    with watching_jobs(shop.cluster.scheduler) as jobs:
        usage = measure(command)
    peak = max([usage.mib, *(peak for _, peak in jobs.values())])
    return usage._replace(mib=peak), sum(cpu for cpu, _ in jobs.values())
