"""A snapshot's destination on this machine."""

from __future__ import annotations

import contextlib
from functools import cached_property
from pathlib import Path

from flowstate.errors import UsageError
from flowstate.reading.copying import Copied, Timestamps, catch_up_rows, copy_rows
from flowstate.reading.snapshot import NewSnapshot
from flowstate.storage.database import check_absent
from flowstate.storage.snapshot_head import Head
from flowstate.storage.snapshot_writer import SnapshotWriter


class ToFile:
    """Writes a snapshot as one new file on this machine."""

    def __init__(self, name: str) -> None:
        if name == "-":
            raise UsageError(
                "A snapshot is a database file, and cannot go to stdout. Name a file, such as before.flowstate."
            )
        self.name, self._path, self._opened = name, Path(name), contextlib.ExitStack()
        self._is_published = False
        check_absent(self._path)

    @cached_property
    def _file(self) -> SnapshotWriter:
        return self._opened.enter_context(contextlib.closing(SnapshotWriter(self._path.parent)))

    def copy(self, snapshot: NewSnapshot) -> Copied:
        return copy_rows(snapshot.scan, self._file)

    def catch_up(self, snapshot: NewSnapshot, since: Timestamps) -> Copied:
        return catch_up_rows(snapshot.scan, self._file, since)

    def publish(self, head: Head) -> int:
        self._file.describe(head)
        self._file.publish(self._path)
        self._is_published = True
        return self._path.stat().st_size

    def withdraw(self) -> None:
        if self._is_published:
            with contextlib.suppress(OSError):
                self._path.unlink(missing_ok=True)
                self._is_published = False

    @property
    def outcome(self) -> str:
        if self._is_published:
            return f"The snapshot is complete, and is saved in {self.name}."
        return "No snapshot was made."

    def close(self) -> None:
        self._opened.close()
