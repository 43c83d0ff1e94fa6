"""The commands that look into stored state: scan, inspect, watch, stats and check."""

from __future__ import annotations

import click

from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.options import command
from flowstate.cli.views import listing


@command(
    "scan",
    options.STATE,
    options.SELECTION,
    options.AGE,
    click.option("--limit", type=click.IntRange(0), metavar="N", help="Stop after N keys."),
    options.flag("--keys-only", help="Leave out the values."),
    options.CODEC,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--match", "--where", "--limit", "--keys-only", "--proto", "--format"],
)
def scan_command(given: Arguments, limit: int | None, keys_only: bool) -> None:
    """Print a state's keys and values, in stored order: a table on a terminal, JSON lines in a pipe.

    STATE may be computation/* for all its states, or * for those of every computation. A row that does
    not decode is named on stderr, the scan goes on, and it exits 5 at the end.

    \b
    Examples:
      flowstate scan //home/shop/pipeline counter/word-state --limit 20
      flowstate scan //home/shop/pipeline '*' --match user=ann
      flowstate scan //home/shop/pipeline word-state --where 'value["count"] > 9' --format json
    """
    terminal, keys = given.terminal, given.state.select(**given.selection(), limit=limit)
    if given.form == "text" or (given.form is None and terminal.out.is_terminal):
        listing.show_scan_table(
            terminal, keys.pages(keys_only=keys_only), keys_only, given.state_name.endswith("*")
        )
    else:
        listing.show_scan_lines(terminal, keys.dump(given.form or "json", keys_only=keys_only))


@command(
    "inspect",
    options.PIPELINE,
    options.COMPUTATION,
    options.KEY,
    options.flag("--full", help="Show long values, and every timer, without cutting them."),
    options.CODEC,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--full", "--proto", "--format"],
)
def inspect_command(given: Arguments, computation: str, full: bool) -> None:
    """Show all that a key holds: every internal state, declared or not, external rows and timers.

    Without --proto or --as, it guesses how each value is encoded, and says so. Exits 1 if the key holds nothing.

    \b
    Example:
      flowstate inspect //home/shop/pipeline visits ann 7
    """
    from flowstate.cli.views.inspection import show_inspection

    found = given.pipeline.inspect(computation, given.key, **given.state_options)
    show_inspection(given.terminal, computation, found, full)


@command(
    "watch",
    options.STATE,
    options.KEY,
    click.option(
        "--interval",
        type=click.FloatRange(0, 86_400),
        default=1.0,
        metavar="SECONDS",
        help="Time between polls; 1 by default.",
    ),
    click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N values."),
    options.CODEC,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--interval", "--count", "--proto", "--format"],
)
def watch_command(given: Arguments, interval: float, count: int | None) -> None:
    """Print a key's value, and then what changed each time that it differs.

    It polls, so it may miss a value that lasts less than the interval. If the cluster stops answering, it
    keeps trying.

    \b
    Example:
      flowstate watch //home/shop/pipeline counter/word-state hello --interval 0.5 --count 1
    """
    from flowstate.cli.views.watching import show_watch

    show_watch(given.terminal, given.state.watch(given.key, interval=interval, count=count))


@command(
    "stats",
    options.PIPELINE,
    options.STATES,
    options.flag("--fields", help="Show each top-level field's size and types."),
    options.flag("--ages", help="Show sizes by age: what an expiry would free."),
    options.single("--by", metavar="COLUMN", help="Show sizes by a key column's values: the 20 largest."),
    options.SELECTION,
    options.AGE,
    options.CODEC,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--fields", "--ages", "--by", "--proto", "--format"],
)
def stats_command(
    given: Arguments, state_names: tuple[str, ...], fields: bool, ages: bool, by: str | None
) -> None:
    """Count each state's keys and stored bytes, largest state first, with a histogram of sizes and the
    largest keys.

    It reads every row, and so finds the names of native and partition states too.

    \b
    Examples:
      flowstate stats //home/shop/pipeline
      flowstate stats //home/shop/pipeline counter/word-state --fields
      flowstate stats //home/shop/pipeline 'visits/*' --ages --by user
    """
    from flowstate.cli.views.audit import show_stats

    found = given.pipeline.stats(*state_names, fields=fields, ages=ages, by=by, **given.scan_options)
    show_stats(given.terminal, found, by)


@command(
    "check",
    options.PIPELINE,
    options.STATES,
    options.WAS,
    options.SELECTION,
    options.AGE,
    options.CODEC,
    options.JOBS,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--proto", "--spec", "--was", "--format"],
)
def check_command(given: Arguments, state_names: tuple[str, ...], was: str | None) -> int:
    """Find rows that do not decode, undeclared states, keys that Flow will never look up, and bad timers.

    With --proto or --as it checks the values too, and finds protobuf fields that the schema lacks.
    Exits 1 if it finds anything. Each finding can be pasted into get or clear.

    Before a release, --spec finds the rows that the next spec would no longer reach,
    and --was what the next schema would misread.

    \b
    Examples:
      flowstate check //home/shop/pipeline
      flowstate check //home/shop/pipeline counter/profile --proto profile.proto:shop.Profile
    """
    from flowstate.cli.views import findings

    given.pipeline.warn_of_unfinished_runs()
    is_of_a_release = given.spec is not None or was is not None
    show = findings.show_by_cause if is_of_a_release and given.terminal.form == "text" else findings.show_each
    found = given.pipeline.check(*state_names, was=was, **given.workers, **given.scan_options)
    return int(show(given.terminal, found) > 0)
