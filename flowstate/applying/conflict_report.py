"""Reporting conflicts, the rows that changed after a run was planned: their counts, and the error with its advice."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowstate.applying.options import WriteOptions
from flowstate.errors import ConflictError
from flowstate.reporting import counted, is_command_line, spelled
from flowstate.runs.change import PENDING
from flowstate.runs.header import Header
from flowstate.runs.record import RunRecord
from flowstate.runs.redos import next_key_file
from flowstate.runs.standing import Standing
from flowstate.storage.database import FileFormat, disk_errors
from flowstate.storage.parcel import Parcel

NAMED = 5
KEY_LINES = FileFormat("list of keys", int.from_bytes(b"FlKs", "big"), 1, "create table lines (line blob);")


@dataclass(frozen=True)
class Found:
    """A summary of a write's conflicts: how many `rows` changed after it was planned, and the names of a few.

    `rows_with_result` already hold the value that the run would write, and `groups_with_result` counts the skipped keys
    or calls that have such a row. Each of the `names` comes after a flag that says whether its row does.

    A key range that wrote all the rest gives its `keys_to_redo`. `has_latecomers` means that rows came to a move's
    source or target after its plan.
    """

    rows: int = 0
    rows_with_result: int = 0
    groups_with_result: int = 0
    names: Sequence[tuple[bool, str]] = ()
    keys_to_redo: Sequence[Parcel] = ()
    has_latecomers: bool = False

    def __bool__(self) -> bool:
        return self.rows > 0

    def __add__(self, other: Found) -> Found:
        return Found(
            self.rows + other.rows,
            self.rows_with_result + other.rows_with_result,
            self.groups_with_result + other.groups_with_result,
            sorted([*self.names, *other.names], key=lambda name: name[0])[:NAMED],
            [*self.keys_to_redo, *other.keys_to_redo],
            self.has_latecomers or other.has_latecomers,
        )

    def error(self, run: Header, standing: Standing) -> ConflictError:
        """The error for a run that stops at these conflicts, with advice that fits how far it has come."""
        skip, sent = spelled("skip_conflicts=True", "--skip-conflicts"), standing.sent
        if run.undoes and self.has_latecomers and not sent:
            return self._error(
                run,
                f"This undo would bring back a move. Plan that move again, or write the other keys with {skip}.",
            )
        if run.undoes:
            history = spelled("pipeline.runs()", "flowstate history")
            return self._error(
                run,
                f"Undoing would overwrite later work. If later runs did that, undo them first: {history} lists them.",
                f"Or undo only the keys that are not in conflict, with {skip}.",
            )
        if sent and not standing.total(*PENDING):
            return self._error(
                run,
                f"All its changes are written, and it left these keys alone. To list them for a redo, add {skip}.",
            )
        if sent:
            return self._error(
                run, f"It has sent {counted(sent, 'change')} already. Write the others with {skip}."
            )
        if self.rows_with_result:
            return self._error(run, f"To write the other keys, add {skip}.")
        return self._error(run, f"Plan the change again, or write the other keys with {skip}.")

    def error_after_skipping(
        self, run: RunRecord, sent: int, path: Path, options: WriteOptions, later: Sequence[str]
    ) -> ConflictError:
        """The error for a run that skipped its conflicts and wrote the rest. It saves the keys to retry at `path`.

        Only keys that are safe to retry are saved. `later` are the ids of runs that may have retried them already.
        """
        advice = ["The rest is written."] if sent else []
        if started := self.groups_with_result:
            advice.append(
                f"{counted(started, 'skipped group')} already held this run's result, in whole or in part. "
                "Redoing one would change it twice, so those are in no file of keys to redo."
            )
        if self._save_keys(path):
            advice.append(f"The keys to redo are in {path}")
            if later:
                advice.append(
                    f"They may have been redone since, by {', '.join(later)}. Put any that were not in a file named "
                    f"{next_key_file(run.id, len(later))}, and plan the change again with those keys."
                )
            elif not run.header.undoes:
                advice.append(_how_to_redo(run, path, options))
        if self.has_latecomers and not run.header.undoes:
            advice.append(
                "This run can be finished once each later row is redone or gone, and any other is as it was."
            )
        else:
            advice.append("This run can be finished only if they get their old values back.")
        return self._error(run.header, *advice)

    def _error(self, run: Header, *advice: str) -> ConflictError:
        names = [name for _, name in self.names]
        if self.rows > NAMED:
            names.append(f"and {self.rows - NAMED:,} more")
        since = f"run {run.undoes.run} wrote it" if run.undoes else "it was read"
        lines = [f"Conflict on {counted(self.rows, 'key')}, whose value has changed since {since}:"]
        lines += [f"  {name}" for name in names]
        if self.has_latecomers:
            lines.append(
                "A row that came after the plan counts too: the move may leave it behind, or merge a key into it. "
                "Only planning can tell, since applying runs no condition or expression."
            )
        if self.rows_with_result:
            lines.append(
                f"{self.rows_with_result:,} of them already hold this run's result. It may have been applied from "
                "another home, which can finish or undo it. A new plan would change those keys a second time."
            )
        return ConflictError("\n".join([*lines, *advice]))

    def _save_keys(self, path: Path) -> bool:
        """Write the skipped keys that can be retried to a file, replacing older ones. Returns whether there are any."""
        lists = [
            keys.database
            for keys in self.keys_to_redo
            if keys.database.execute("select 1 from lines limit 1")
        ]
        with disk_errors(path.parent):
            # An earlier list may name keys that have been written since, and redoing those would change them twice.
            for stale in path.parent.glob(f"{path.stem}*.jsonl"):
                stale.unlink()
            if lists:
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:  # noqa: PTH123
                    stream.writelines(
                        line for keys in lists for (line,) in keys.stream("select line from lines")
                    )
        return bool(lists)


def _how_to_redo(run: RunRecord, key_file: Path, options: WriteOptions) -> str:
    """The advice on how to retry the keys that a run skipped, with the exact command if that is known."""
    typed, is_migration = run.parts[0].typed, run.header.migration is not None
    flags = [*options.flags(), "--again"] if is_migration else options.flags()
    command = (
        typed.redoing(str(run.header.location), key_file, flags) if typed and is_command_line() else None
    )
    takes_keys = typed.takes_keys if typed else run.header.command != "import"
    if not takes_keys:
        how = f"To repeat it from the new values: {command}" if command else "To repeat it, plan it again."
        return (
            "This command takes no file of keys, so it can only be repeated whole. That also overwrites any later "
            f"change to its other keys.\n{how}"
        )
    if command:
        return f"To redo them from their new values: {command}"
    again = spelled(" and again=True", " --again") if is_migration else ""
    keys = spelled("keys=FILE", "--keys FILE")
    return f"To redo them from their new values, plan the {run.header.command} again with {keys}{again}."
