"""The `timers` command, whose subcommands list, reschedule and delete a pipeline's timers."""

from __future__ import annotations

from typing import Any

from flowstate import Timers
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.confirming import carry_out, refuse_early
from flowstate.cli.help import Group
from flowstate.cli.options import command
from flowstate.cli.views.timer_table import show_timers

_WHICH = (options.TIMER_SELECTION, options.SELECTION)


@command(
    "list",
    options.PIPELINE,
    options.ANY_COMPUTATION,
    options.KEY,
    *_WHICH,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--stream", "--due-before", "--orphans", "--match", "--format"],
)
def list_command(given: Arguments, computation: str | None, **which: Any) -> None:
    """List the timers of a pipeline, of one computation or of one key.

    \b
    Examples:
      flowstate timers list //home/shop/pipeline visits ann 7
      flowstate timers list //home/shop/pipeline --due-before now
    """
    show_timers(given.terminal, _timers(given, computation, which, writes=False))


@command(
    "set",
    options.PIPELINE,
    options.COMPUTATION,
    options.KEY,
    options.single("--at", metavar="T", help="When they fire: a time, now, or a span such as +30m."),
    options.single("--shift", metavar="SPAN", help="Make each fire earlier or later, such as -1h or +2d."),
    *_WHICH,
    options.WRITE,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--at", "--shift", "--stream", "--id", "--dry-run", "--commit", "--restart"],
)
def set_command(given: Arguments, computation: str, at: str | None, shift: str | None, **which: Any) -> None:
    """Change when timers fire, and nothing else about them.

    Timers of one key and stream that end up with the same time are merged, as Flow would merge them.

    \b
    Example:
      flowstate timers set //home/shop/pipeline visits ann 7 --at +30m
    """
    timers = _timers(given, computation, which, writes=True)
    refuse_early(given)
    carry_out(given, timers.plan_set(at, shift=shift))


@command(
    "clear",
    options.PIPELINE,
    options.COMPUTATION,
    options.KEY,
    *_WHICH,
    options.WRITE,
    options.FORMAT,
    options.UNDECLARED,
    essentials=["--stream", "--id", "--due-before", "--orphans", "--dry-run", "--commit", "--restart"],
)
def clear_command(given: Arguments, computation: str, **which: Any) -> None:
    """Delete timers.

    \b
    Example:
      flowstate timers clear //home/shop/pipeline visits --orphans
    """
    timers = _timers(given, computation, which, writes=True)
    refuse_early(given)
    carry_out(given, timers.plan_clear())


def _timers(given: Arguments, computation: str | None, which: dict[str, Any], writes: bool) -> Timers:
    which["id"] = which.pop("message_id")
    by_key = given.selection(required=writes and all(value in (None, False) for value in which.values()))
    return given.pipeline.timers(computation, undeclared=given.undeclared, **by_key, **which)


timers_command = Group(
    "timers",
    [list_command, set_command, clear_command],
    help="""List, reschedule or delete timers.

    \b
    Examples:
      flowstate timers list //home/shop/pipeline visits
      flowstate timers set -h
    """,
)
