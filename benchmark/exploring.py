"""What `export` and the options of `stats` cost."""

import statistics

from benchmark import fixtures
from benchmark.measuring import FLOWSTATE, measure
from tests import shop as sample


def _command(name, *arguments):
    return [*FLOWSTATE, name, sample.PATH, "word-state", *arguments]


def _jobs(codec):
    return {
        "scan": _command("scan", "--format", "json", *codec),
        "parquet": _command("export", "out.parquet", "--overwrite", *codec),
        "csv": _command("export", "out.csv", "--overwrite", *codec),
        "table": _command("export", "//tmp/out", "--overwrite", *codec),
        "stats": _command("stats"),
        "explained": _command("stats", "--fields", "--ages", "--by", "word", *codec),
    }


def _states(shop, keys):
    for layout in ("protobuf", "plain"):
        fixtures.fill(shop, layout, keys)
        yield layout, _jobs(fixtures.LAYOUTS[layout])


def exploring(shop, keys):
    """Each job beside `scan --format json` of the same state. "explained" is `stats` with all three options."""
    for layout, jobs in _states(shop, keys):
        rounds = [{name: measure(command).cpu for name, command in jobs.items()} for _ in range(3)]
        for name in jobs:
            seconds = statistics.median(cpu[name] for cpu in rounds)
            ratio = statistics.median(cpu[name] / cpu["scan"] for cpu in rounds)
            print(f"{layout:8} {name:10} {seconds:6.2f} s  ratio to scan {ratio:.2f}")
