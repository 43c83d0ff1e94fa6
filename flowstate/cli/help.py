"""The groups in which a command's `--help` lists its options."""

from __future__ import annotations

import click

# The options that a command needs first: all those that are in no group below. With its examples, they fit a screen.
OWN_OPTIONS = "Options"

# The other groups, and the options of each, in the order in which they are listed.
GROUPS = {
    "Which timers": ["--stream", "--id", "--due-before", "--due-after", "--orphans"],
    "Which keys": [
        "--match",
        "--where",
        "--keys",
        "--prefix",
        "--older-than",
        "--newer-than",
        "--sample",
        "--shard",
        "--all",
    ],
    "Codec": ["--proto", "--include", "--as", "--input-format"],
    "Writing": [
        "--restart",
        "--stop",
        "--stop-timeout",
        "--message",
        "--plan",
        "--max-changes",
        "--skip-conflicts",
        "--force",
        "--allow",
    ],
    "Parts": [
        "--jobs",
        "--operation",
        "--pool",
        "--image",
        "--job-proxy",
        "--job-python",
        "--ship",
        "--operation-spec",
    ],
    "Addressing": ["--key", "--partition", "--undeclared", "--spec", "--proxy"],
    "General": ["--config", "--read-only", "--verbose", "--help"],
}

# What a command takes out of those groups, because it needs it first or means something else by it.
_OWN_IN = {
    "check": ["--spec"],
    "convert": ["--proto"],
    "doctor": ["--operation"],
    "history": ["--all", "--older-than", "--force"],
}


def grouped(context: click.Context) -> dict[str, list[tuple[str, str]]]:
    """The name and the help of each of a command's options, by group."""
    waiting = {
        next(name for name in option.opts if name.startswith("--")): record
        for option in context.command.params
        if isinstance(option, click.Option) and (record := option.get_help_record(context))
    }
    movable = waiting.keys() - _OWN_IN.get(context.command.name or "", [])
    shared = {
        title: [waiting.pop(name) for name in names if name in movable] for title, names in GROUPS.items()
    }
    groups = {OWN_OPTIONS: list(waiting.values()), **shared}
    return {title: records for title, records in groups.items() if records}
