"""Collecting the rows that have changed since a run was planned, and the keys that are skipped because of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property

from flowstate.applying.conflict_report import KEY_LINES, NAMED, Found
from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.runs.change import Change
from flowstate.runs.journal import Journal
from flowstate.runs.part import Read
from flowstate.states.state import StateSpec
from flowstate.storage.database import Database
from flowstate.storage.parcel import Parcel
from flowstate.values import json_view, key_text

_SCHEMA = """
    create table rows (state integer, key blob, has_result integer, primary key (state, key)) without rowid;
    create table groups (grp integer primary key, state integer, key blob);
    create table started (grp integer primary key);
    create table skipped (state integer, key blob, primary key (state, key)) without rowid;
"""


class Conflicts:
    """The rows found to have changed since they were planned, during one attempt to check or write a key range.

    They are kept on disk, since a stale plan may conflict on every key. A conflict blocks its whole group, the changes
    of one key or call. A group is "started" if any of its rows holds the run's result: redoing it would make that
    change twice.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._part, self._states = journal, journal.part, journal.part.states
        self._is_empty, self._has_latecomers = True, False

    @cached_property
    def _database(self) -> Database:
        return Database.scratch(_SCHEMA)

    def __bool__(self) -> bool:
        return not self._is_empty

    def add(self, group: int, state: int, key: bytes, has_result: bool = False) -> None:
        self._database.execute("insert or replace into rows values (?, ?, ?)", state, key, has_result)
        self._database.execute("insert or ignore into groups values (?, ?, ?)", group, state, key)
        if has_result:
            self.note_started(group)
        self._is_empty = False

    def add_latecomer(self, group: int, state: int, key: bytes) -> None:
        """Record as a conflict a row that appeared in a move's source or target after the move was planned."""
        self.add(group, state, key)
        self._has_latecomers = True

    def note_started(self, group: int) -> None:
        self._database.execute("insert or ignore into started values (?)", group)

    def is_started(self, group: int) -> bool:
        return bool(self._database.execute("select 1 from started where grp = ?", group))

    def blocks(self, group: int) -> bool:
        """Whether a group, the changes of one key or call, has a conflict and so must not be written."""
        return bool(self) and bool(self._database.execute("select 1 from groups where grp = ?", group))

    def found(self) -> Found:
        if not self:
            return Found()
        rows = self._database.execute(
            "select state, key, has_result from rows order by has_result limit ?", NAMED
        )
        names = [(bool(has), self._states[state].name_key(order.decode(key))) for state, key, has in rows]
        count, with_result = self._database.execute("select count(*), total(has_result) from rows")[0]
        ((started,),) = self._database.execute("select count(*) from groups where grp in started")
        return Found(count, int(with_result), started, names, has_latecomers=self._has_latecomers)

    def keys_to_redo(self) -> Parcel:
        """The keys that were skipped for conflicts and are safe to retry, as the lines of a file for `--keys`.

        Call it once all the rest is written.
        """
        for group in filter(self.blocks, self._journal.started_groups()):
            self.note_started(group)
        for state, key in self._migrated_keys() if self._part.header.migration else self._changed_keys():
            self._database.execute("insert or ignore into skipped values (?, ?)", state, key)
        skipped, lines = (
            self._database.stream("select state, key from skipped"),
            Database.scratch(KEY_LINES.schema),
        )
        found = (self._line(self._states[state], order.decode(key)) for state, key in skipped)
        lines.execute_many(
            "insert into lines values (?)", ((json_view.dumps_lines([line]),) for line in found)
        )
        lines.commit()
        return Parcel(KEY_LINES, opened=lines)

    def _line(self, state: StateSpec, key: StoredKey) -> dict[str, Value]:
        """The JSON object that names a skipped key in a file of keys to retry.

        If the run has several states, the object names the key's state too, so that the retry reaches no other.
        """
        is_one_state = len(self._states) == 1 and not self._part.key_range
        if self._part.header.migration or (is_one_state and not state.is_timers):
            return key_text.fields(state.key, key)
        timer = {"message_id": state.message_id(key)} if state.is_timers else {}
        return {"state": state.label} | key_text.fields(state.key, state.owner(key)) | timer

    def _migrated_keys(self) -> Iterator[tuple[int, bytes]]:
        """The keys to retry a migration for: those whose calls were skipped, each with the migrated state's number."""
        migrated = self._part.header.migration and self._part.header.migration.state
        number = next(
            (number for number, state in self._states.items() if state.label == migrated), min(self._states)
        )
        for group, state, key in self._database.stream("select * from groups where grp not in started"):
            yield (
                number,
                self._part.source_of(group) or order.encode(self._states[state].owner(order.decode(key))),
            )

    def _changed_keys(self) -> Iterator[tuple[int, bytes]]:
        """The rows to retry, as a state's number and a key: those that skipped changes would have written.

        A row that was read and needed no change counts too, if it has changed since.
        """
        rows: Iterator[Change | Read] = itertools.chain(self._journal.changes(), self._part.idle_reads())
        return (
            (row.state, row.key) for row in rows if self.blocks(row.group) and not self.is_started(row.group)
        )

    def close(self) -> None:
        if self:
            self._database.close()
