"""Whether planning a `move` to a new key costs the same for each key, however many there are."""

from benchmark.measuring import FLOWSTATE, measure
from tests import shop as sample

MOVES = {
    "one state": ["word-state", "word-state", "--column", "word=word+'0'"],
    "with timers": ["visits/*", "visits/*", "--column", "user=user+'x'"],
}


def rekeying(shop, keys):
    """A dry run, with its preview. A tenth of the words land on one that moves on, and each visit has a timer."""
    small, large = (_usages(shop, count) for count in (keys, keys * 10))
    for name in MOVES:
        before, after = small[name], large[name]
        print(
            f"{name:12} at 10x the keys: {before.cpu:.1f} -> {after.cpu:.1f} s, {before.mib:.0f} -> {after.mib:.0f} MiB"
        )


def _usages(shop, count):
    sample.add_words(shop, count)
    for number in range(count):
        shop.put_payload("visits", "/pages", [f"u{number}", 1], b"{seen=[]}")
        shop.put_timer("visits", [f"u{number}", 1], f"t{number}", 4_000_000_000)
    return {
        name: measure([*FLOWSTATE, "move", sample.PATH, *move, "--dry-run"]) for name, move in MOVES.items()
    }
