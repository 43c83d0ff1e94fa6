"""The rows that have changed since a run was planned, and the groups that are skipped for it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from flowstate.errors import ConflictError
from flowstate.flow import order
from flowstate.flow.keys import KeySchema
from flowstate.reporting import counted, spelled
from flowstate.storage.database import Database, disk_errors
from flowstate.values import json_view, key_text
from flowstate.writing.run_file import RunFile

_NAMED = 5
_SCHEMA = """
    create table rows (state integer, key blob, has_result integer, primary key (state, key)) without rowid;
    create table groups (grp integer primary key, state integer, key blob);
    create table started (grp integer primary key);
    create table skipped (file integer, key blob, primary key (file, key)) without rowid;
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

    def error_after_skipping(self, run: RunFile, stem: Path) -> ConflictError:
        """The error for a run that wrote all the rest. It saves the keys that are safe to redo."""
        for group in filter(self.blocks, run.started_groups()):
            self.note_started(group)
        advice = ["The rest is written."]
        if started := self._database.execute("select count(*) from groups where grp in started")[0][0]:
            advice.append(
                f"{counted(started, 'skipped group')} already held this run's result, in whole or in part. "
                "Redoing one would change it twice, so those are in no file of keys to redo."
            )
        if paths := self._save_keys(run, stem):
            again = spelled(" and again=True", " --again") if self._header.migration else ""
            advice += [
                f"The keys to redo are in {', '.join(map(str, paths))}",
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

    def _save_keys(self, run: RunFile, stem: Path) -> list[Path]:
        """Write the keys to redo as key files, one for each key schema, in place of any earlier attempt's."""
        schemas: dict[KeySchema, int] = {}
        for schema, key in self._keys_to_redo(run):
            number = schemas.setdefault(schema, len(schemas))
            self._database.execute("insert or ignore into skipped values (?, ?)", number, key)
        paths = [
            Path(f"{stem}.skipped{f'-{number + 1}' if number else ''}.jsonl") for number in schemas.values()
        ]
        with disk_errors(stem.parent):
            for stale in stem.parent.glob(f"{stem.name}.skipped*.jsonl"):
                stale.unlink()
            for (schema, number), path in zip(schemas.items(), paths, strict=True):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:  # noqa: PTH123
                    for (key,) in self._database.stream("select key from skipped where file = ?", number):
                        stream.write(json_view.dumps_lines([key_text.fields(schema, order.decode(key))]))
        return paths

    def _keys_to_redo(self, run: RunFile) -> Iterator[tuple[KeySchema, bytes]]:
        """The keys of the skipped groups; for a migration, those that it was called for."""
        groups = self._database.stream("select grp, state, key from groups where grp not in started")
        if migration := self._header.migration:
            schema = next(state.key for state in self._states.values() if state.label == migration.state)
            return ((schema, run.source_of(group) or self._owner(state, key)) for group, state, key in groups)
        others = (
            (change.group, change.state, change.key)
            for change in run.changes()
            if self.blocks(change.group) and not self.is_started(change.group)
        )
        return (
            (self._states[state].key, self._owner(state, key))
            for _, state, key in itertools.chain(groups, others)
        )

    def _owner(self, state: int, key: bytes) -> bytes:
        return order.encode(self._states[state].owner(order.decode(key)))

    def close(self) -> None:
        self._database.close()
