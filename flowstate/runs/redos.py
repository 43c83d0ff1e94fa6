"""Redos: runs that retry the keys which another run skipped. A redo is recognized by the name of its file of keys."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace

from flowstate.errors import RefusedError
from flowstate.runs.header import RUN_ID, Header, Redo
from flowstate.runs.history import History
from flowstate.runs.home import Home
from flowstate.runs.part import Part
from flowstate.runs.standing import UNFINISHED
from flowstate.values.files.user_file import UserFile

_KEY_FILE = re.compile(rf"({RUN_ID.pattern})\.skipped\b")


def linked(header: Header, keys: object) -> Header:
    """Link a new plan's `header` to an earlier run, if `keys` is the file of keys that the earlier run skipped."""
    path = keys.path if isinstance(keys, UserFile) else None
    if not (path and (named := _KEY_FILE.match(path.name))):
        return header
    words = header.typed and [path.name, *header.typed.from_anywhere()]
    digest = hashlib.sha256(ascii(words).encode()).hexdigest() if words else ""
    return replace(header, redoes=Redo(named[1], digest))


def next_key_file(run_id: str, redos: int) -> str:
    """The file name to suggest for the skipped keys that are left after a run's keys were retried `redos` times."""
    return f"{run_id}.skipped.{redos + 1}.jsonl"


def check_not_repeated(header: Header, history: History) -> None:
    """Refuse to retry a run's skipped keys if the same command has already done so, and is not undone."""
    assert header.redoes is not None
    standing = history.redos_of(header.redoes.run, header)
    for other in standing if header.redoes.digest else ():
        if other.redoes == header.redoes and other.id != header.id:
            commands = history.commands(other.id)
            lines = [
                f"This command has already redone the keys that run {header.redoes.run} skipped, as run {other.id}. "
                "A second time may change them twice."
            ]
            if not history.runs[other.id].is_forgotten:
                if history.status(other.id) == UNFINISHED:
                    lines.append(f"To finish that run: {commands.apply}")
                lines.append(f"To do it afresh, first undo that run: {commands.undo}")
            lines.append(
                "To go on with some keys, give them in a file of their own, named "
                f"{next_key_file(header.redoes.run, len(standing))}."
            )
            raise RefusedError("\n".join(lines))


def parts_redoing(move: Header, home: Home) -> list[Part]:
    """The changes of the runs that retried the keys which a `move` skipped, or which such a retry skipped in turn.

    Runs that are undone, or never began, are left out.
    """
    history = home.history()
    same, found = set(history.repeats_of(move)), [move.id]
    for run_id in found:  # The list grows as it is walked, so that redos of redos are found too.
        found += (redo.id for redo in history.redos_of(run_id, move) if redo.id in same)
    return [part for run_id in found[1:] for part in home.open(run_id).parts]
