"""Reading the keys to select from a user's static table, as if it were a file of keys.

It is read once, so every worker and every later pass sees one revision.
"""

from __future__ import annotations

import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO

from flowstate.storage.database import disk_errors
from flowstate.storage.table_reader import UserTable
from flowstate.values.files import table_copy


class KeyTable:
    """A static table of keys, as a file object to read. The table is copied when it is first read."""

    def __init__(self, table: UserTable) -> None:
        self.name, self._table = table.name, table

    def read(self, size: int) -> bytes:
        if not (data := self._copy.read(size)):
            self._copy.truncate(0)  # Like a pipe, it is read once.
        return data

    @cached_property
    def _copy(self) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object.
        weakref.finalize(self, copy.close)
        with self._table.open() as revision, disk_errors(Path(tempfile.gettempdir())):
            copy.writelines(table_copy.dump(revision.columns, revision.pages()))
            copy.seek(0)
        return copy
