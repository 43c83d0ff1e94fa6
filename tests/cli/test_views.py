import re

import pytest

from tests.harness import WORDS, P
from tests.shop import add_words

NEW_KEYS = "Written keys count as new for --older-than."


def test_stats_lists_the_largest_state_first_only_in_text(cli, shop):
    add_words(shop, 10)
    records = cli.lines("stats", P)
    by_size = [record["state"] for record in sorted(records, key=lambda record: -record["bytes"])]
    assert re.findall(r"^(\S+)  \w+ · ", cli("stats", P).out, re.MULTILINE) == by_size
    assert by_size[0] == WORDS != records[0]["state"]


@pytest.mark.parametrize(
    ("arguments", "is_said"),
    [
        (["migrate", P, WORDS, "add.py"], True),
        (["migrate", P, WORDS, "add.py", "--match", "word=hello"], True),
        (["move", P, WORDS, "word-state-v2"], True),
        (["import", P, "totals", "totals.csv"], True),
        (["restore", P, "before.flowstate"], True),
        (["set", P, WORDS, "--all", "--field", "count=99"], True),
        (["set", P, WORDS, "hello", "--field", "count=99"], False),
        (["migrate", P, WORDS, "read.py"], False),
        (["migrate", P, WORDS, "drop.py"], False),
        (["clear", P, WORDS, "--all"], False),
        (["timers", "set", P, "visits", "--all", "--shift", "+1h"], False),
    ],
)
def test_a_preview_of_a_rewrite_says_that_its_keys_become_new(cli, shop, arguments, is_said):
    add_words(shop, 3)
    shop.put_timer("visits", ["bob", 1], "m2", 1_900_000_000)
    for name, call in {"add": 'get()["count"] += 1', "read": "get()", "drop": "clear()"}.items():
        cli.write(f"{name}.py", f'def migrate(ctx, key):\n    ctx.state("word-state", key).{call}')
    cli.write("totals.csv", "user,day,hits\nbob,1,1\nbob,2,1")
    if arguments[0] == "restore":
        cli("snapshot", P, "before.flowstate")
        cli.commit("clear", P, WORDS, "--all")
    assert cli(*arguments, "--dry-run").out.count(NEW_KEYS) == is_said
