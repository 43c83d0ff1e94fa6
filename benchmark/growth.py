"""How the CPU time and the memory of each command that handles many keys grow, at ten times the keys."""

import os
import shlex
from pathlib import Path

import flowstate
from benchmark.measuring import FLOWSTATE, measure
from tests import shop as sample

# In order, so that each writer has something to change in every key. RUN is the latest run.
COMMANDS = {
    "scan": "scan P word-state --format json",
    "stats": "stats P word-state --fields --ages --by word",
    "check": "check P word-state --as yson",
    "export csv": "export P word-state out.csv",
    "export parquet": "export P word-state out.parquet",
    "export table": "export P word-state //tmp/out --overwrite",
    "snapshot": "snapshot P s.flowstate word-state",
    "migrate": "migrate P word-state ../add.py --commit",
    "history": "history RUN --format json",
    "diff": "diff s.flowstate P word-state --format json",
    "undo": "undo RUN --commit",
    "set": "set P word-state --all --field count=-1 --plan set.plan",
    "apply": "apply set.plan --commit",
    "restore": "restore P s.flowstate --commit",
    "import": "import P word-state-v2 import.jsonl --commit",
    "clear": "clear P word-state-v2 --all --commit",
    # A tenth of the words land on one that moves on.
    "move": """move P word-state word-state --column "word=word+'0'" --dry-run""",
    "convert": "convert P word-state --was yson --proto ../word.proto:Word -I .. --commit",
    "export protobuf": "export P word-state proto.parquet --proto ../word.proto:Word -I ..",
    "move timers": """move P visits/* visits/* --column "user=user+'x'" --dry-run""",
    "timers list": "timers list P visits --format json",
    "timers set": "timers set P visits --all --shift +1h --commit",
    "timers clear": "timers clear P visits --all --commit",
}


def growth(shop, keys):
    small, large = (_usages(shop, count) for count in (keys, keys * 10))
    for name in COMMANDS:
        before, after = small[name], large[name]
        print(
            f"{name:18} CPU {before.cpu:.1f} -> {after.cpu:.1f} s, by {after.cpu / before.cpu:.1f}; "
            f"{before.mib:.0f} -> {after.mib:.0f} MiB"
        )


def _usages(shop, count):
    """Run every command, in a folder of its own, on so many words and as many visits, each with a timer."""
    sample.add_words(shop, count)
    shop.put_payload("counter", "/word-state", ["hello"], b"{word=hello;count=3}")
    for number in range(count):
        shop.put_payload("visits", "/pages", [f"u{number}", 1], b"{seen=[]}")
        shop.put_timer("visits", [f"u{number}", 1], f"t{number}", 4_000_000_000)
    folder = Path(f"{count}")
    folder.mkdir()
    os.chdir(folder)
    lines = (f'{{"key": ["w{number}"], "value": {{"count": {number}}}}}\n' for number in range(count))
    Path("import.jsonl").write_text("".join(lines))
    usages = {
        name: measure([*FLOWSTATE, *map(_argument, shlex.split(line))]) for name, line in COMMANDS.items()
    }
    os.chdir("..")
    return usages


def _argument(word):
    return sample.PATH if word == "P" else flowstate.runs()[0].id if word == "RUN" else word
