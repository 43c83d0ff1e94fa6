"""Sorting the keys of a user's input on disk, since there may be more than memory should hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowstate.storage.database import Database


class Spool:
    """A temporary store on disk that sorts records of (encoded key, line number, text) by key, and then by line."""

    def __init__(self, records: Iterable[tuple[bytes, int, str]]) -> None:
        self._database = Database.scratch("create table records (key blob, line integer, text text);")
        self._database.execute_many("insert into records values (?, ?, ?)", records)
        self._database.execute("create index records_by_key on records (key, line)")

    def __len__(self) -> int:
        return int(self._database.execute("select count(*) from records")[0][0])

    def __iter__(self) -> Iterator[tuple[bytes, int, str]]:
        return self._database.stream("select key, line, text from records order by key, line")

    def texts(self, key: bytes) -> list[str]:
        """The distinct texts that were spooled to disk for one key, which is given as `flow.order` encodes it."""
        return [
            text for (text,) in self._database.execute("select distinct text from records where key = ?", key)
        ]

    def keys(self, lower: bytes, upper: bytes) -> Iterator[bytes]:
        """The distinct keys that were spooled to disk, in order, from `lower` to just before `upper`.

        All are bytes, as `flow.order` encodes them.
        """
        statement = "select distinct key from records where key >= ? and key < ? order by key"
        return (key for (key,) in self._database.stream(statement, lower, upper))

    def close(self) -> None:
        self._database.close()
