"""Restricting a selection to the keys that changed after it was first read, to plan or copy just those again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.storage.database import Database


class OnlyKeys:
    """The keys to which a repeated scan is restricted, kept sorted on disk as `flow.order` encodes them.

    They apply in every computation that has them.
    """

    def __init__(self, keys: Iterable[bytes] = ()) -> None:
        self._database = Database.scratch("create table keys (key blob primary key) without rowid;")
        self._database.execute_many("insert or ignore into keys values (?)", ((key,) for key in keys))

    def __len__(self) -> int:
        return int(self._database.execute("select count(*) from keys")[0][0])

    def has(self, key: bytes) -> bool:
        return bool(self._database.execute("select 1 from keys where key = ?", key))

    def in_order(self) -> Iterator[StoredKey]:
        return (order.decode(key) for (key,) in self._database.stream("select key from keys"))
