"""Handing an SQLite database to another process, through a local file or a file on the cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.storage.database import Database, FileFormat, disk_errors, temporary_file

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress


@dataclass(eq=False)
class Parcel:
    """A handle to an SQLite database that can be passed between processes, and is opened only where it is used.

    The database is a file at a `path` on this machine, or at a `node` of a `cypress`, or is only `opened` here. A
    file on the cluster is downloaded on first use, and changes to that copy stay in this process.
    """

    file_format: FileFormat
    path: Path | None = None
    node: str = ""
    cypress: Cypress | None = None
    opened: Database | None = None

    @property
    def database(self) -> Database:
        """The SQLite database that this handle stands for. On first use its file is opened, or downloaded."""
        if self.opened is None:
            self.opened = Database.open(self.path, self.file_format) if self.path else self._download()
        return self.opened

    def _download(self) -> Database:
        assert self.cypress is not None
        with temporary_file(self.file_format) as file:
            with disk_errors(file.path), file.path.open("wb") as stream:
                self.cypress.read_file(self.node, stream)
            return Database.take_over(file, self.file_format)

    @contextlib.contextmanager
    def as_file(self) -> Iterator[Path]:
        """Copy the SQLite database to a temporary file that lasts for the block, so that it can be uploaded or sent."""
        with temporary_file(self.file_format) as file:
            self.database.copy_to(file.database)
            file.finish(self.database.version)
            yield file.path

    def close(self) -> None:
        if self.opened is not None:
            self.opened.close()
