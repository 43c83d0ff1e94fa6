"""Reading a pipeline's snapshot that is kept on a cluster, as a Cypress folder with a file for each key range.

docs/formats.md describes it.
"""

from __future__ import annotations

import bisect
import contextlib
import hashlib
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.errors import ReadOnlyStateError, StoreError, UsageError
from flowstate.flow import order
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.storage.database import Database, disk_errors, temporary_file
from flowstate.storage.snapshot import SnapshotStore
from flowstate.storage.snapshot_rows import FORMAT, SnapshotRows, key_bounds
from flowstate.storage.store import MOST_PAGE_BYTES, Location, MissingError, Page, RowKey, Span, Transaction

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress

VERSION = 1
# SQLite rewrites a file's header whenever it copies the file, and keeps the rest.
_HEADER_BYTES = 100
# Each file's cache is small, because a scan keeps them all open: it passes through each once for every computation.
_CACHE_KIB = 256


@dataclass(frozen=True)
class PartIndex:
    """The index entry for one file of a snapshot on a cluster: its `digest`, its `size`, and which keys it holds.

    Each of its `extents` is a table's cluster and path, and the first and last key of a stretch of rows that no other
    file's rows come between.
    """

    digest: str
    size: int
    extents: Sequence[tuple[str, str, bytes, bytes]]

    def describe(self) -> Value:
        """This index entry as a YSON map, to be stored in the snapshot's attribute."""
        extents = [[cluster, path, first.hex(), last.hex()] for cluster, path, first, last in self.extents]
        return {"digest": self.digest, "size": self.size, "extents": extents}


def file_digest(path: Path) -> str:
    """The SHA-256 of an SQLite file without its header, which changes whenever SQLite copies the file."""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        stream.seek(_HEADER_BYTES)
        for piece in iter(partial(stream.read, MIB), b""):
            digest.update(piece)
    return digest.hexdigest()


class ClusterSnapshot(SnapshotStore):
    """Read-only access to a pipeline's snapshot that is kept on a cluster, as a file for each key range.

    Each file, or part, is downloaded when it is first needed.
    """

    def __init__(self, cypress: Cypress, path: str, described: Value) -> None:
        self._cypress, self._path = cypress, path
        if described.get("version") != VERSION:
            raise UsageError(f"{path} is a snapshot from a newer flowstate. Upgrade to read it.")
        head = Database.scratch(FORMAT.schema)
        for name, value in described["meta"].items():
            head.set_meta(name, value)
        self._load(head, Location(path, cypress.connection.url))
        for table in described["tables"]:
            self._rows.create(Table.parse(table))
        self._indexes = described["parts"]
        self._fetched: dict[int, SnapshotRows] = {}
        # For each table, in key order: the last and the first key of each extent, and its part.
        self._extents: dict[tuple[str, str], list[tuple[bytes, bytes, int]]] = {}
        for number, part in enumerate(self._indexes):
            for cluster, table, first, last in part["extents"]:
                extent = bytes.fromhex(last), bytes.fromhex(first), number
                bisect.insort(self._extents.setdefault((cluster, table), []), extent)

    @property
    def is_edited(self) -> bool:
        return bool(self._database.optional_meta("edited"))

    def pivot_keys(self, table: Table) -> list[RowKey]:
        return [order.decode(first) for _, first, _ in self._extents_from(table, b"")]

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        rows: list[Value] = []
        size = 0
        for number, own in itertools.groupby(keys, partial(self._part_of, table)):
            page = (self._rows if number is None else self._part(number)).lookup(table, list(own), stamped)
            rows, size = rows + page.rows, size + page.size
            if page.is_cut or size >= MOST_PAGE_BYTES:
                return Page(rows, size, is_cut=True)
        return Page(rows, size, is_cut=False)

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        """Read the first rows of a key range of a table, in key order, from the snapshot's files.

        A page ends where its file does, so that a reader who stops there downloads no other.
        """
        lower, upper = key_bounds(span)
        extents = [extent for extent in self._extents_from(table, lower) if extent[1] < upper]
        for at, (last, _, number) in enumerate(extents):
            page = self._part(number).read(table, span, limit, stamped, before=last + b"\0")
            if page.rows:
                return page._replace(is_cut=page.is_cut or at + 1 < len(extents))
        return Page([], 0, is_cut=False)

    def transaction(self, atomic: bool = True) -> contextlib.AbstractContextManager[Transaction]:  # type: ignore[override]
        raise never_changes(self.location)

    def _extents_from(self, table: Table, key: bytes) -> list[tuple[bytes, bytes, int]]:
        """The key ranges in which the snapshot's files hold a table's rows, from an encoded `key` onward.

        Each is (last key, first key, file number).
        """
        self._rows.find(table)
        extents = self._extents.get((table.cluster, table.path), [])
        return extents[bisect.bisect_left(extents, key, key=itemgetter(0)) :]

    def _part_of(self, table: Table, key: RowKey) -> int | None:
        """The number of the snapshot's file whose key range covers a key, or None if no file's does."""
        encoded = order.encode(key)
        return next(
            (number for _, first, number in self._extents_from(table, encoded)[:1] if first <= encoded), None
        )

    def _part(self, number: int) -> SnapshotRows:
        """The rows in one of the snapshot's files, by its number. The file is downloaded on first use."""
        if number not in self._fetched:
            database = self._fetch(f"{self._path}/{number}", self._indexes[number])
            database.execute(f"pragma cache_size = -{_CACHE_KIB}")
            self._fetched[number] = SnapshotRows(database)
        return self._fetched[number]

    def _fetch(self, node: str, index: Value) -> Database:
        """Download one of the snapshot's files, check it against its `index` entry, and open it.

        A file that is missing or changed is an error, and never passes as a range with no keys.
        """
        with temporary_file(FORMAT) as file:
            try:
                with disk_errors(file.path), file.path.open("wb") as stream:
                    self._cypress.read_file(node, stream)
            except MissingError:
                problem = "is missing"
            else:
                problem = "is cut short" if file.path.stat().st_size < index["size"] else "has been replaced"
                with contextlib.suppress(UsageError):
                    if file_digest(file.path) == index["digest"]:
                        return Database.take_over(file, FORMAT)
        raise StoreError(
            f"The snapshot {self.location} is not whole: its part {node} {problem}. It may have expired, or been "
            "changed by hand. Use another snapshot, or select only keys that its other parts hold."
        )

    def close(self) -> None:
        super().close()
        self._fetched.clear()
        self._cypress.connection.close()


def never_changes(snapshot: Location) -> ReadOnlyStateError:
    """The error that refuses a write to a snapshot on a cluster, and says how to make a copy that can be edited."""
    return ReadOnlyStateError(
        f"{snapshot} is a snapshot on a cluster, which never changes. To rehearse a write, copy it to a file first: "
        f"flowstate snapshot {shlex.quote(str(snapshot))} copy.flowstate"
    )
