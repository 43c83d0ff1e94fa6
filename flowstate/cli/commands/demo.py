"""demo."""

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
    ("The states come from the pipeline's spec.", "states {file}"),
    ("Which keys look wrong?", """scan {file} word-state --where 'value["count"] < 0' --format text"""),
    (
        "All that this key holds: YSON, raw bytes, protobuf, an external row.",
        "inspect {file} counter flow",
    ),
    ("Fix it. Without --commit you are asked first.", "set {file} word-state flow --field count=41 --commit"),
    ("Every write is a run, and a run can be undone.", "undo {run} --commit"),
    ("Protobuf, with your class.", f"get {{file}} last-seen hello {_TIMESTAMP}"),
    (
        "Flow's first rule: a value that encodes to no bytes deletes its row.",
        f"set {{file}} last-seen hello {_TIMESTAMP} --field seconds=0 --commit",
    ),
    (
        "Its second: a default that is left as it is creates no row.",
        "set {file} word-state new --default '{{count=0}}' --field count=0 --commit",
    ),
    ("With only a user's name, search every state.", "scan {file} '*' --match ann --format text"),
    (
        "One of her timers was set in milliseconds. Mend it.",
        "timers set {file} carts ann berlin --at +30m --commit",
    ),
    (
        "Expire the carts that have not changed for a month, timers and all.",
        "clear {file} 'carts/*' --older-than 30d --with-timers --dry-run",
    ),
)
# The tour is about its own file, whatever the user has set for real work.
_SETTINGS = {"FLOWSTATE_CONFIG": os.devnull, "FLOWSTATE_READ_ONLY": "0"}


@command("demo", options.file_argument(default="demo.flowstate"))
def demo_command(given: Arguments, file: str) -> int:
    """Make a snapshot of a small pipeline, and run real commands on it.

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
    terminal.show([terminal.out.paint(f"Now try: flowstate scan {quoted} word-state", "bold")])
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
