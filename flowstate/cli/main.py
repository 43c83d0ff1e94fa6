"""The `flowstate` command. It imports a command's module only to run it, so that `--help` is instant."""

from __future__ import annotations

import importlib
import os
import signal
import sys

import click

from flowstate.cli.boundary import run
from flowstate.cli.help import Group, Rows
from flowstate.tuning import tune_interpreter

# Section, then each command's module and summary.
COMMANDS = {
    "One key": {
        "states": ("reading", "List a pipeline's states."),
        "get": ("reading", "Print a value."),
        "set": ("writing", "Write a value, or some of its fields."),
        "clear": ("writing", "Remove a value."),
        "edit": ("writing", "Change a value in your editor."),
    },
    "Debugging": {
        "scan": ("debugging", "Print a state's keys and values."),
        "inspect": ("debugging", "Show all that one key holds."),
        "watch": ("debugging", "Print a value whenever it changes."),
        "timers": ("scheduling", "List, reschedule or delete timers."),
        "check": ("debugging", "Find rows that Flow will not read."),
    },
    "Exploring": {
        "browse": ("exploring", "Browse states, keys and values in the terminal."),
        "stats": ("debugging", "Count keys and bytes, by field, age or column."),
        "export": ("exploring", "Write a state as Parquet, CSV or a static table."),
    },
    "Many keys": {
        "migrate": ("bulk", "Call a Python script for each key."),
        "import": ("bulk", "Set many keys from JSON, YSON or CSV."),
        "snapshot": ("bulk", "Copy a pipeline's state to a file."),
        "restore": ("bulk", "Make a pipeline's state equal a snapshot's."),
        "diff": ("bulk", "Compare two pipelines or snapshots."),
    },
    "Releases": {
        "convert": ("releases", "Rewrite values in a new protobuf schema."),
        "move": ("releases", "Rename a state or a computation, or change its key."),
    },
    "Runs": {
        "history": ("runs", "List past writes, or show one."),
        "apply": ("runs", "Apply a saved plan, or finish an interrupted run."),
        "undo": ("runs", "Take a write back."),
        "share": ("runs", "Keep a pipeline's runs on its cluster, for a team and its CI."),
    },
    "Start here": {
        "demo": ("demo", "Take a tour on a sample snapshot. Needs no cluster."),
        "doctor": ("doctor", "Check that flowstate works with your cluster."),
    },
}
_ALL = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class _LazyGroup(Group):
    """The top-level command. It lists the others from `COMMANDS`, and imports only the one that is run."""

    long_help_has = "what each does"

    def short_sections(self, context: click.Context) -> dict[str, Rows]:
        (title, first), *others = COMMANDS.items()
        return {
            title: [(name, summary) for name, (_, summary) in first.items()],
            "More commands": [(title, ", ".join(section)) for title, section in others],
        }

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_ALL)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL:
            return None
        module, summary = _ALL[cmd_name]
        command: click.Command = getattr(
            importlib.import_module(f"flowstate.cli.commands.{module}"), f"{cmd_name}_command"
        )
        command.short_help = summary
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _ALL and not args[0].startswith("-") and not ctx.resilient_parsing:
            from flowstate.reporting import did_you_mean

            ctx.fail(f'There is no command "{args[0]}". {did_you_mean(args[0], list(_ALL))}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), summary) for name, (_, summary) in section.items()])


@click.group("flowstate", cls=_LazyGroup)
@click.version_option(package_name="flowstate", message="flowstate %(version)s")
@click.option("--proxy", hidden=True)
@click.option("--config", hidden=True)
@click.option("--read-only", is_flag=True, hidden=True)
@click.option("-v", "--verbose", is_flag=True, hidden=True)
def flowstate(**_: object) -> None:
    """Read, fix and migrate the per-key state of YTsaurus Flow pipelines. Each command takes -h.

    A command's PIPELINE is //path, cluster://path or a snapshot file. Its STATE is computation/name, or just
    the name if only one computation has it.

    \b
    Example:
      flowstate get //home/shop/pipeline counter/word-state hello
    """


def _reserve_closed_streams() -> None:
    """Open /dev/null in place of a closed stdin, stdout or stderr, so that no file of ours gets its descriptor.

    Reading or printing data still fails, since stdin and stdout are opened the wrong way round.
    """
    for name, access, mode in (
        ("stdin", os.O_WRONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


def _terminate(*_: object) -> None:
    from flowstate.reporting import Terminated

    raise Terminated


def main() -> None:
    _reserve_closed_streams()
    tune_interpreter()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, _terminate)
    sys.exit(run(flowstate, sys.argv[1:]))
