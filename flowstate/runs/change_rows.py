"""Converting planned changes to and from the rows of a run file's SQLite table `changes`, and renumbering those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowstate.flow.rows import Cells
from flowstate.runs.change import Change
from flowstate.storage.database import Database

COLUMNS = "seq, grp, state, key, before, after, flags, inverts, status"
_PLAIN, _PACKED, _BEFORE_IS_CELLS, _AFTER_IS_CELLS = 1, 2, 4, 8
_LAYOUTS = (None, False, True)


def renumber(database: Database, order: str) -> None:
    """Renumber the rows of a run file's `changes` table 1, 2, 3…, sorted by the SQL expression `order`."""
    database.execute("create temp table if not exists numbers (old integer primary key, new integer)")
    database.execute(f"insert into numbers select seq, row_number() over (order by {order}) from changes")
    database.execute("update changes set seq = -seq")
    database.execute("update changes set seq = (select new from numbers where old = -changes.seq)")
    database.execute("delete from numbers")


def to_row(change: Change) -> tuple[Any, ...]:
    """Convert a change to a row of the SQLite table `changes`.

    It gives bytearrays, which sqlite3 binds several times as fast as bytes.
    """
    before, after, flags = change.before, change.after, _LAYOUTS.index(change.packed)
    if type(before) is Cells:
        before, flags = before.data, flags | _BEFORE_IS_CELLS
    if type(after) is Cells:
        after, flags = after.data, flags | _AFTER_IS_CELLS
    old = bytearray(before) if isinstance(before, bytes) else None
    new = bytearray(after) if isinstance(after, bytes) else None
    return (
        change.seq,
        change.group,
        change.state,
        bytearray(change.key),
        old,
        new,
        flags,
        change.inverts,
        change.status,
    )


def from_row(row: Sequence[Any]) -> Change:
    seq, group, state, key, before, after, flags, inverts, status = row
    before = Cells(before) if flags & _BEFORE_IS_CELLS else before
    after = Cells(after) if flags & _AFTER_IS_CELLS else after
    return Change(
        seq, group, state, key, before, after, _LAYOUTS[flags & (_PLAIN | _PACKED)], inverts, status
    )


def row_size(row: Sequence[Any]) -> int:
    return len(row[3]) + len(row[4] or b"") + len(row[5] or b"")
