"""flowstate beside what its users run today, on one stand-in cluster, in one run.

The figure is the client's CPU time, since the stand-in's own speed says nothing of a cluster's.

    python -m benchmark [--keys N] [SECTION...]
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import flowstate
from benchmark import fixtures, parts
from benchmark.exploring import exploring
from benchmark.growth import growth
from benchmark.measuring import FLOWSTATE, measure
from benchmark.reading_in_parts import backups, checking, reading_growth
from benchmark.windows import window_growth, windows
from tests import shop as sample
from tests.standin import Cluster, serve

BIN = Path(sys.executable).parent
PEERS = Path(__file__).parent / "peers"
P = sample.PATH
GET = [*FLOWSTATE, "get", P, "word-state", "hello"]
SCAN = [*FLOWSTATE, "scan", P, "word-state", "--format", "json"]
MIGRATE = [*FLOWSTATE, "migrate", P, "word-state", "add.py", "--commit", "--again"]
RENAME = [*FLOWSTATE, "migrate", P, "word-state", "rename.py", "--commit"]
MOVE = [*FLOWSTATE, "move", P, "word-state", "word-state-v2", "--commit"]
CONVERT = [*FLOWSTATE, "convert", P, "word-state", "--was", "yson", "--proto", "word.proto:Word", "--commit"]
FILES = {
    "add.py": 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n',
    "rename.py": """def migrate(ctx, key):
    old = ctx.state("word-state", key)
    ctx.state("word-state-v2", key).set(old.get())
    old.clear()
""",
    "word.proto": """syntax = "proto3";
message Last { int64 at = 1; }
message Word { string word = 1; int64 count = 2; repeated string tags = 3; Last last = 4; }
""",
}
PEER_GET = [BIN / "yt", "flow", "read-states", P, "--computation-id", "counter", "--key", "{word=hello}"]
PEER_SCAN, PEER_MIGRATE = (
    [sys.executable, PEERS / name, P, "counter", "word-state"] for name in ("scan.py", "migrate.py")
)
SNAPSHOT = [*FLOWSTATE, "snapshot", P, "s.flowstate"]
IN_TURN = "import flowstate.storage.paging as p, flowstate.cli.main as m; p._one_ahead = iter; m.main()"
SCAN_WITHOUT_PREFETCH = [sys.executable, "-c", IN_TURN, *SCAN[len(FLOWSTATE) :]]
DELAY_SECONDS = 0.02


def compare(name, ours, theirs, rounds):
    pairs = [(run(ours).cpu, run(theirs).cpu) for _ in range(rounds)]
    mine, peer = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"{name:10} {mine:6.2f} s  peer {peer:6.2f} s  ratio {statistics.median(a / b for a, b in pairs):.2f}"
    )


def run(command):
    if command is SNAPSHOT:
        Path("s.flowstate").unlink(missing_ok=True)
    return measure(command)


def peers(shop, keys):
    compare("--help", [*FLOWSTATE, "--help"], [BIN / "yt", "--version"], 9)
    compare("get", GET, PEER_GET, 9)
    compare("scan", SCAN, PEER_SCAN, 3)
    compare("migrate", MIGRATE, PEER_MIGRATE, 3)
    compare("snapshot", SNAPSHOT, PEER_SCAN, 3)
    sizes = [
        path.stat().st_size / keys for path in (Path("s.flowstate"), next(Path("home/runs").glob("*.run")))
    ]
    print("disk       snapshot {:.0f} B a key, run {:.0f} B a change".format(*sizes))


def layouts(shop, keys):
    for name, options in fixtures.LAYOUTS.items():
        fixtures.fill(shop, name, keys)
        print(f"scan {name:8} {statistics.median(run([*SCAN, *options]).cpu for _ in range(3)):6.2f} s")


def releases(shop, keys):
    """`move` and `convert`, beside a script that renames a state."""
    jobs = {"rename.py": RENAME, "move": MOVE, "convert": CONVERT}
    for name, command in jobs.items():
        print(f"{name:10} {statistics.median(undone(command).cpu for _ in range(3)):6.2f} s")


def undone(command):
    """The usage of a write, which is then taken back."""
    usage = run(command)
    run([*FLOWSTATE, "undo", flowstate.runs()[0].id, "--commit"])
    return usage


def sharing(shop, keys):
    master, pairs = shop.cluster.master, []
    for _ in range(5):
        alone = run(MIGRATE).cpu
        shutil.rmtree("home")
        run([*FLOWSTATE, "share", P, "--commit"])
        pairs.append(run(MIGRATE).cpu / alone)
        master.nodes = {
            path: node for path, node in master.nodes.items() if not path.startswith(f"{P}/flowstate")
        }
    print(
        f"migrate    shared against not: {statistics.median(pairs):.2f}, {shop.cluster.calls['set'] // 5} Cypress marks"
    )


def latency(shop, keys):
    rounds = 7
    for name, command in {
        "get": GET,
        "yt get": PEER_GET,
        "scan": SCAN,
        "in turn": SCAN_WITHOUT_PREFETCH,
    }.items():
        walls = []
        for delay in (0, DELAY_SECONDS):
            with fixtures.delayed(delay) as requests:
                walls.append(statistics.median(run(command).wall for _ in range(rounds)))
        print(
            f"{name:10} {len(requests) // rounds:3} requests, {walls[0]:.2f} s; {walls[1]:.2f} s with 20 ms each"
        )


def main():
    sections = {section.__name__: section for section in (peers, layouts, releases, sharing, latency, growth)}
    sections |= {"processes": parts.processes, "operation": parts.operation, "exploring": exploring}
    sections |= {"windows": windows, "window-growth": window_growth}
    sections |= {"checking": checking, "reading-growth": reading_growth, "backups": backups}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keys", type=int, default=50_000)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for section in [sections[name] for name in options.sections or sections]:
        shop = sample.build(Cluster())
        sample.add_words(shop, options.keys)
        with serve(shop.cluster) as address, tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(YT_PROXY=address, FLOWSTATE_HOME="home")
            for name, text in FILES.items():
                Path(name).write_text(text)
            section(shop, options.keys)


main()
