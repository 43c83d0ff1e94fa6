"""The `demo` command: a tour of real commands on a sample snapshot."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

import flowstate.testing
from flowstate.cli import options
from flowstate.cli.arguments import Arguments
from flowstate.cli.boundary import run
from flowstate.cli.options import command

_TIMESTAMP = "--proto google.protobuf.timestamp_pb2:Timestamp"
# What each step shows, and its command.
_TOUR = (
    ("Ann says that her cart is wrong. Search every state.", "scan {file} '*' --match ann --format text"),
    (
        "Fix it. Without --commit you are asked first.",
        "set {file} cart ann berlin --field cents=4100 --commit",
    ),
    ("Every write is backed up, and can be undone.", "undo {run} --commit"),
    (
        "Protobuf is read with your class. As in Flow, a value that encodes to no bytes deletes its row.",
        f"set {{file}} last-seen hello {_TIMESTAMP} --field seconds=0 --commit",
    ),
    ("An undo brings a deleted row back too.", "undo {run} --commit"),
    (
        "As in Flow, a default that is left as it is creates no row.",
        "set {file} word-state new --default '{{count=0}}' --field count=0 --commit",
    ),
    ("Which field takes the space?", "stats {file} cart --fields"),
    ("Expire the carts that have not changed for a month.", "clear {file} cart --older-than 30d --dry-run"),
)
_NEXT = (
    ("browse {file}", "walk through states, keys and values"),
    ("export {file} cart carts.csv", "a typed table"),
    ("migrate -h", "run a script over every key"),
)
# The tour is about its own file, whatever the user has set for real work.
_SETTINGS = {"FLOWSTATE_CONFIG": os.devnull, "FLOWSTATE_READ_ONLY": "0"}


@command("demo", options.file_argument(default="demo.flowstate"))
def demo_command(given: Arguments, file: str) -> int:
    """Take a tour: make a snapshot of a small pipeline, and run real commands on it. It needs no cluster.

    FILE is demo.flowstate by default. An earlier demo is replaced, and any other file is left alone.

    \b
    Example:
      flowstate demo
    """
    terminal, root = given.terminal, click.get_current_context().find_root().command
    flowstate.testing.make_demo(file)
    quoted = shlex.quote(f"./{file}" if file.startswith("-") else file)
    with _tour_settings():
        for comment, template in _TOUR:
            line = template.format(file=quoted, run=_last_run(file) if "{run}" in template else "")
            terminal.show(
                [terminal.out.paint(f"# {comment}", "dim"), terminal.out.paint(f"$ flowstate {line}", "bold")]
            )
            if status := run(root, shlex.split(line)):
                return status
            terminal.show([""])
    terminal.show([terminal.out.paint("# Now try:", "dim")])
    for template, comment in _NEXT:
        line = f"flowstate {template.format(file=quoted)}"
        terminal.show([terminal.out.paint(f"{line:48}", "bold") + terminal.out.paint(f" # {comment}", "dim")])
    return 0


def _last_run(file: str) -> str | None:
    return next(
        found.id for found in flowstate.runs(shared=False) if found.pipeline == str(Path(file).resolve())
    )


@contextlib.contextmanager
def _tour_settings() -> Iterator[None]:
    saved = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    os.environ.update(_SETTINGS)
    try:
        yield
    finally:
        for name in _SETTINGS:
            del os.environ[name]
        os.environ.update(saved)
