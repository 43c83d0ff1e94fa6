"""The rows that have changed since a run was planned, and the groups that are skipped for it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from flowstate.errors import ConflictError
from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import counted, spelled
from flowstate.states.state import StateSpec
from flowstate.storage.database import Database, disk_errors
from flowstate.values import json_view, key_text
from flowstate.writing.change import Change
from flowstate.writing.run_file import Read, RunFile

_NAMED = 5
_SCHEMA = """
    create table rows (state integer, key blob, has_result integer, primary key (state, key)) without rowid;
    create table groups (grp integer primary key, state integer, key blob);
    create table started (grp integer primary key);
    create table skipped (state integer, key blob, primary key (state, key)) without rowid;
"""


class Conflicts:
    """The conflicts of one attempt at a run. They are on disk, since a stale plan may conflict on every key.

    A group is "started" if any of its rows holds the run's result. Redoing it would make that change twice.
    """

    def __init__(self, run: RunFile) -> None:
        self._header, self._states = run.header, run.states
        self._database = Database.scratch(_SCHEMA)
        self._is_empty = True

    def __bool__(self) -> bool:
        return not self._is_empty

    def count(self) -> int:
        return int(self._database.execute("select count(*) from rows")[0][0])

    def add(self, group: int, state: int, key: bytes, has_result: bool = False) -> None:
        self._database.execute("insert or replace into rows values (?, ?, ?)", state, key, has_result)
        self._database.execute("insert or ignore into groups values (?, ?, ?)", group, state, key)
        if has_result:
            self.note_started(group)
        self._is_empty = False

    def note_started(self, group: int) -> None:
        self._database.execute("insert or ignore into started values (?)", group)

    def is_started(self, group: int) -> bool:
        return bool(self._database.execute("select 1 from started where grp = ?", group))

    def blocks(self, group: int) -> bool:
        return bool(self._database.execute("select 1 from groups where grp = ?", group))

    def error(self, run: RunFile) -> ConflictError:
        """The error for a run that stops at its conflicts."""
        skip = spelled("skip_conflicts=True", "--skip-conflicts")
        if self._header.undoes:
            return self._error(f"Undoing would overwrite later work. {skip} undoes the other keys.")
        if sent := run.sent_count():
            return self._error(f"{sent:,} changes are already sent. Write the others with {skip}.")
        if self._database.execute("select 1 from started limit 1"):
            return self._error(f"To write the other keys, add {skip}.")
        return self._error(f"Plan the change again, or write the other keys with {skip}.")

    def error_after_skipping(self, run: RunFile, path: Path) -> ConflictError:
        """The error for a run that wrote all the rest. It saves the keys that are safe to redo."""
        for group in filter(self.blocks, run.started_groups()):
            self.note_started(group)
        advice = ["The rest is written."] if run.sent_count() else []
        if started := self._database.execute("select count(*) from groups where grp in started")[0][0]:
            advice.append(
                f"{counted(started, 'skipped group')} already held this run's result, in whole or in part. "
                "Redoing one would change it twice, so those are in no file of keys to redo."
            )
        if self._save_keys(run, path):
            again = spelled(" and again=True", " --again") if self._header.migration else ""
            advice += [
                f"The keys to redo are in {path}",
                f"To redo them from their new values, repeat this with {spelled('keys=FILE', '--keys FILE')}{again}.",
            ]
        return self._error(
            "\n".join([*advice, "This run can be finished only if they get their old values back."])
        )

    def _error(self, advice: str) -> ConflictError:
        rows = self._database.execute("select state, key from rows order by has_result limit ?", _NAMED)
        names = [self._states[state].name_key(order.decode(key)) for state, key in rows]
        if (total := self.count()) > _NAMED:
            names.append(f"and {total - _NAMED:,} more")
        since = f"run {self._header.undoes.run} wrote it" if self._header.undoes else "it was read"
        lines = [f"Conflict on {counted(total, 'key')}, whose value has changed since {since}:"]
        lines += [f"  {name}" for name in names]
        if with_result := self._database.execute("select count(*) from rows where has_result")[0][0]:
            lines.append(
                f"{with_result:,} of them already hold this run's result. It may have been applied from another "
                "home, which can finish or undo it. A new plan would change those keys a second time."
            )
        return ConflictError("\n".join([*lines, advice]))

    def _save_keys(self, run: RunFile, path: Path) -> bool:
        """Write the keys to redo as a key file, in place of any earlier attempt's. Returns whether there are any."""
        for state, key in self._migrated_keys(run) if self._header.migration else self._changed_keys(run):
            self._database.execute("insert or ignore into skipped values (?, ?)", state, key)
        with disk_errors(path.parent):
            for stale in path.parent.glob(f"{path.stem}*.jsonl"):
                stale.unlink()
            if not self._database.execute("select 1 from skipped limit 1"):
                return False
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:  # noqa: PTH123
                for state, key in self._database.stream("select state, key from skipped"):
                    stream.write(json_view.dumps_lines([self._line(self._states[state], order.decode(key))]))
        return True

    def _line(self, state: StateSpec, key: StoredKey) -> dict[str, Value]:
        """Among several states a line names its own, so that redoing it reaches no other."""
        if self._header.migration or (len(self._states) == 1 and not state.is_timers):
            return key_text.fields(state.key, key)
        timer = {"message_id": state.message_id(key)} if state.is_timers else {}
        return {"state": state.label} | key_text.fields(state.key, state.owner(key)) | timer

    def _migrated_keys(self, run: RunFile) -> Iterator[tuple[int, bytes]]:
        """The keys that the skipped groups were called for, in the state that is migrated."""
        migrated = self._header.migration and self._header.migration.state
        number = next(
            (number for number, state in self._states.items() if state.label == migrated), min(self._states)
        )
        for group, state, key in self._database.stream("select * from groups where grp not in started"):
            yield (
                number,
                run.source_of(group) or order.encode(self._states[state].owner(order.decode(key))),
            )

    def _changed_keys(self, run: RunFile) -> Iterator[tuple[int, bytes]]:
        """The rows that the skipped groups would have changed, or read in order to change nothing."""
        rows: Iterator[Change | Read] = itertools.chain(
            run.changes(), (read for read in run.reads() if read.idle)
        )
        return (
            (row.state, row.key) for row in rows if self.blocks(row.group) and not self.is_started(row.group)
        )

    def close(self) -> None:
        self._database.close()
