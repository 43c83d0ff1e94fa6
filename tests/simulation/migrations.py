"""The scripts that a schedule runs on `old/count`, most beside a plain model of the number that they write."""

from collections.abc import Callable
from typing import NamedTuple

from tests.simulation.pipeline import Row


class Script(NamedTuple):
    """`body` is that of `migrate(ctx, key)`. `model` takes all rows and a key."""

    body: str
    model: Callable | None


SCRIPTS = {
    "increment": Script(
        'ctx.state("count", key).get()["n"] += 1',
        lambda rows, key: rows.get(Row("old/count", key), 0) + 1,
    ),
    # It reads a row that it leaves alone.
    "copy": Script(
        'ctx.computation("new").state("count", key).set(dict(ctx.state("count", key).get()))',
        lambda rows, key: rows.get(Row("old/count", key)),
    ),
    # Its calls share a row, so its groups are split over transactions, with deletions last.
    "total": Script(
        'own = ctx.state("count", key); total = ctx.computation("new").state("count", "total"); '
        'total.get_or_default({"n": 0})["n"] += own.get()["n"]; own.clear()',
        None,
    ),
}


def planned(name, rows):
    """The changes that a script, or the move, would plan from these rows."""
    counts = {row.key: number for row, number in rows.items() if row.state == "old/count"}
    if name == "increment":
        after = {Row("old/count", key): number + 1 for key, number in counts.items()}
    elif name == "copy":
        after = {Row("new/count", key): number for key, number in counts.items()}
    elif name == "total":
        total = Row("new/count", "total")
        after = dict.fromkeys(Row("old/count", key) for key in counts)
        after |= {total: rows.get(total, 0) + sum(counts.values())} if counts else {}
    else:
        old = {row: number for row, number in rows.items() if row.state.startswith("old/")}
        after = dict.fromkeys(old) | {Row(f"new{row.state[3:]}", row.key): n for row, n in old.items()}
    return changes_to(after, rows)


def changes_to(after, rows):
    return {row: (rows.get(row), number) for row, number in after.items() if rows.get(row) != number}


def write_scripts(folder):
    for name, script in SCRIPTS.items():
        (folder / f"{name}.py").write_text(f"def migrate(ctx, key):\n    {script.body}\n")
