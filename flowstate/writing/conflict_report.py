"""What the parts of a run found in conflict, and the error that says so."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from flowstate.errors import ConflictError
from flowstate.reporting import counted, is_command_line, spelled
from flowstate.storage.database import disk_errors
from flowstate.writing.options import WriteOptions
from flowstate.writing.parts import Parts

NAMED = 5


@dataclass(frozen=True)
class Found:
    """How many `rows` are in conflict, and how many of those, and of their groups, hold the run's result.

    `names` are of a few, each after whether it does. If they `are_skipped`, all the rest was written.
    """

    rows: int = 0
    rows_with_result: int = 0
    groups_with_result: int = 0
    names: Sequence[tuple[bool, str]] = ()
    are_skipped: bool = False

    def __add__(self, other: Found) -> Found:
        return Found(
            self.rows + other.rows,
            self.rows_with_result + other.rows_with_result,
            self.groups_with_result + other.groups_with_result,
            sorted([*self.names, *other.names], key=lambda name: name[0])[:NAMED],
            self.are_skipped or other.are_skipped,
        )


class ConflictReport:
    """The conflicts of one attempt at a run, as its parts add them."""

    def __init__(self) -> None:
        self.found = Found()

    def __len__(self) -> int:
        return self.found.rows

    @cached_property
    def keys_to_redo(self) -> IO[bytes]:
        """The lines of a key file."""
        return tempfile.TemporaryFile()

    def close(self) -> None:
        if "keys_to_redo" in vars(self):
            self.keys_to_redo.close()

    def error(self, run: Parts) -> ConflictError:
        """The error for a run that stops at its conflicts."""
        skip = spelled("skip_conflicts=True", "--skip-conflicts")
        if run.header.undoes:
            history = spelled("pipeline.runs()", "flowstate history")
            return self._error(
                run,
                f"Undoing would overwrite later work. If later runs did that, undo them first: {history} lists them.\n"
                f"Or undo only the keys that are not in conflict, with {skip}.",
            )
        if sent := run.counts().sent:
            return self._error(run, f"{sent:,} changes are already sent. Write the others with {skip}.")
        if self.found.rows_with_result:
            return self._error(run, f"To write the other keys, add {skip}.")
        return self._error(run, f"Plan the change again, or write the other keys with {skip}.")

    def error_after_skipping(
        self, run: Parts, path: Path, options: WriteOptions, later: Sequence[str]
    ) -> ConflictError:
        """The error for a run that wrote all the rest. It saves the keys that are safe to redo.

        The `later` runs of its migration may have redone them.
        """
        advice = ["The rest is written."] if run.counts().sent else []
        if started := self.found.groups_with_result:
            advice.append(
                f"{counted(started, 'skipped group')} already held this run's result, in whole or in part. "
                "Redoing one would change it twice, so those are in no file of keys to redo."
            )
        if self._save_keys(path):
            advice.append(f"The keys to redo are in {path}")
            if later:
                advice.append(
                    f"This migration has also run as {', '.join(later)}. Leave out the keys redone there."
                )
            elif not run.header.undoes:
                advice.append(_how_to_redo(run, path, options))
        return self._error(
            run, "\n".join([*advice, "This run can be finished only if they get their old values back."])
        )

    def _error(self, run: Parts, advice: str) -> ConflictError:
        names, undoes = [name for _, name in self.found.names], run.header.undoes
        if len(self) > NAMED:
            names.append(f"and {len(self) - NAMED:,} more")
        since = f"run {undoes.run} wrote it" if undoes else "it was read"
        lines = [f"Conflict on {counted(len(self), 'key')}, whose value has changed since {since}:"]
        lines += [f"  {name}" for name in names]
        if run.header.command == "move":
            lines.append("A row that came after the plan counts too, since the move would leave it behind.")
        if with_result := self.found.rows_with_result:
            lines.append(
                f"{with_result:,} of them already hold this run's result. It may have been applied from another "
                "home, which can finish or undo it. A new plan would change those keys a second time."
            )
        return ConflictError("\n".join([*lines, advice]))

    def _save_keys(self, path: Path) -> bool:
        """Write the keys to redo in place of any earlier attempt's. Returns whether there are any."""
        with disk_errors(path.parent):
            for stale in path.parent.glob(f"{path.stem}*.jsonl"):
                stale.unlink()
            if not self.keys_to_redo.tell():
                return False
            self.keys_to_redo.seek(0)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:  # noqa: PTH123
                shutil.copyfileobj(self.keys_to_redo, stream)
        return True


def _how_to_redo(run: Parts, key_file: Path, options: WriteOptions) -> str:
    typed, is_migration = run.files[0].typed, run.header.migration is not None
    flags = [*options.flags(), "--again"] if is_migration else options.flags()
    if is_command_line() and typed and (command := typed.redoing(str(run.header.location), key_file, flags)):
        return f"To redo them from their new values: {command}"
    again = spelled(" and again=True", " --again") if is_migration else ""
    keys = spelled("keys=FILE", "--keys FILE")
    return f"To redo them from their new values, plan the {run.header.command} again with {keys}{again}."
