"""The SQLite files that hold runs and snapshots: private to their owner, versioned, and visible only once whole."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sqlite3
import struct
import tempfile
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import FlowStateError, StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value

_MAGIC = b"SQLite format 3\0"
_PARTIAL = ".partial-flowstate-"
_BUSY_SECONDS = 15
_SCRATCH = "a temporary file (TMPDIR chooses its folder)"


@dataclass(frozen=True)
class FileFormat:
    """One kind of SQLite file that flowstate writes: its name in messages, its id, newest version and tables."""

    noun: str
    application_id: int
    version: int
    schema: str


class Database:
    """A connection to an SQLite database, which turns SQLite's errors into flowstate's, with advice for the user."""

    def __init__(self, address: str, name: str) -> None:
        self._name = name
        with self._translating():
            self._connection = sqlite3.connect(
                address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True, check_same_thread=False
            )
        weakref.finalize(self, self._connection.close)  # A plan's file lives as long as the plan does.

    @classmethod
    def open(cls, path: Path, file_format: FileFormat) -> Database:
        _check_header(path, file_format)
        database = cls(f"{path.absolute().as_uri()}?mode=rw", str(path))
        database.execute("pragma synchronous = extra")
        database.execute("pragma fullfsync = on")
        database.execute("pragma secure_delete = on")
        return database

    @classmethod
    def scratch(cls, schema: str) -> Database:
        """Create a temporary SQLite database with a `schema`. It is gone when it is closed or the process dies."""
        database = cls("", _SCRATCH)
        database.start_filling(schema)
        return database

    @classmethod
    def take_over(cls, file: NewFile, file_format: FileFormat) -> Database:
        """Reopen a temporary SQLite file as a scratch database, which stays usable after the file is unlinked."""
        database = cls.open(file.path, file_format)
        database.execute("pragma journal_mode = off")
        database.execute("pragma synchronous = off")
        return database

    @property
    def version(self) -> int:
        """The version of flowstate's file format that this SQLite file is written in."""
        return int(self.execute("pragma user_version")[0][0])

    def set_version(self, version: int) -> None:
        self.execute(f"pragma user_version = {version}")

    def start_filling(self, schema: str) -> None:
        """Create the tables of a new SQLite database, and begin the transaction that fills it.

        Nobody sees the file until it is complete, so it needs no journal.
        """
        with self._translating():
            self._connection.executescript(
                "pragma journal_mode = off; pragma synchronous = off; begin;"
                f"create table meta (name text primary key, value blob not null); {schema}"
            )

    def execute(self, statement: str, *parameters: Any) -> list[Any]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._translating():
            self._connection.executemany(statement, rows)

    def stream(self, statement: str, *parameters: Any) -> Generator[Any, None, None]:
        """A query's rows, one at a time. The file stays locked for reading until they end, or the stream is closed."""
        with self._translating():
            cursor = self._connection.execute(statement, parameters)
            try:
                yield from iter(cursor.fetchone, None)
            finally:
                # The database may have been closed first.
                with contextlib.suppress(sqlite3.ProgrammingError):
                    cursor.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("begin immediate")
        try:
            yield
            self.commit()
        finally:
            self.roll_back()

    def commit(self) -> None:
        with self._translating():
            self._connection.commit()

    def roll_back(self) -> None:
        with self._translating():
            self._connection.rollback()

    def meta(self, name: str) -> Value:
        try:
            return yson.loads(self.execute("select value from meta where name = ?", name)[0][0])
        except (IndexError, TypeError, yson.YsonError):
            raise self.damaged(f"its {name} is unreadable") from None

    def optional_meta(self, name: str) -> Value:
        """Read a value from the file's table of metadata, or None if it is absent, as it may be in an older file."""
        return self.meta(name) if self.execute("select 1 from meta where name = ?", name) else None

    def set_meta(self, name: str, value: Value) -> None:
        try:
            self.execute("insert or replace into meta values (?, ?)", name, yson.dumps(value))
        except yson.YsonError:
            raise UsageError("A file's path is not UTF-8, so it cannot be recorded. Move the file.") from None

    def copy_to(self, other: Database) -> None:
        with other._translating():
            self._connection.backup(other._connection)

    def scratch_copy(self) -> Database:
        """Copy the SQLite database to a temporary one, which is gone when it is closed or the process dies."""
        copy = Database("", _SCRATCH)
        copy.execute("pragma journal_mode = off")
        copy.execute("pragma synchronous = off")
        self.copy_to(copy)
        return copy

    def damaged(self, reason: object) -> UsageError:
        return UsageError(f"{self._name} is damaged or cut short ({reason}). Get a whole copy of it.")

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def _translate(self, error: sqlite3.Error) -> FlowStateError:
        if "closed database" in str(error):
            return UsageError(f"{self._name} has been closed. Use it inside its with block.")
        if type(error) is sqlite3.DatabaseError or str(error).startswith(("no such", "Could not decode")):
            return self.damaged(error)
        return StoreError(
            f"Cannot use {self._name}: {error}. Check the free space and the permissions there."
        )


class PartialFile:
    """A file that appears atomically: it is filled under a hidden name in `folder`, and then published or deleted.

    Only its owner can read it.
    """

    def __init__(self, folder: Path) -> None:
        with disk_errors(folder):
            remove_abandoned(folder)
            self._descriptor, name = tempfile.mkstemp(prefix=_PARTIAL, dir=folder)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.path = Path(name).absolute()

    def publish(self, path: Path, overwrite: bool) -> None:
        with disk_errors(path):
            os.fsync(self._descriptor)
            if overwrite or not _link(self.path, path):
                self.path.replace(path)
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self.path.unlink(missing_ok=True)
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self._descriptor)


class NewFile:
    """A new SQLite file that is filled under a hidden name in `folder`, and gets its real name once it is whole."""

    def __init__(self, folder: Path, file_format: FileFormat) -> None:
        self._file = PartialFile(folder)
        self.path = self._file.path
        self._format = file_format
        self.database = Database(f"{self.path.as_uri()}?nolock=1", f"a new {file_format.noun} in {folder}")
        # Nobody sees it until it is whole, and another process would delete SQLite's journal as an abandoned file.
        self.database.execute("pragma journal_mode = off")

    def finish(self, version: int) -> None:
        """Stamp the new SQLite file with its format and `version`, commit it, and close it.

        `version` is the oldest format that can hold its contents, so that older releases can read it.
        """
        for name, value in (("application_id", self._format.application_id), ("user_version", version)):
            # A copy has them already, and a needless write would count as an edit.
            if self.database.execute(f"pragma {name}") != [(value,)]:
                self.database.execute(f"pragma {name} = {value}")
        self.database.commit()
        self.database.close()

    def publish(self, path: Path, version: int, overwrite: bool = False) -> None:
        """Commit and close the new SQLite file, and atomically give it its real name, `path`."""
        self.finish(version)
        self._file.publish(path, overwrite)

    def close(self) -> None:
        self.database.close()
        self._file.close()


def temporary_file(file_format: FileFormat) -> contextlib.closing[NewFile]:
    """Create an SQLite file in the temporary folder, which is deleted when the `with` block ends.

    If this process is killed, the next one removes the file.
    """
    return contextlib.closing(NewFile(Path(tempfile.gettempdir()), file_format))


def check_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and flowstate never overwrites it. Choose another name.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent} to write {path.name} in.")


def remove_abandoned(folder: Path) -> None:
    """Delete the half-written files that killed processes left in a folder, since they hold users' data.

    A live process keeps its file locked, so that one stays.
    """
    for path in folder.glob(f"{_PARTIAL}*"):
        with contextlib.suppress(OSError), path.open("rb") as stream:
            if stream.read(1):
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


@contextlib.contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {path}: {error.strerror}. Check the free space and the permissions there."
        ) from None


def _link(source: Path, path: Path) -> bool:
    """Hard-link `source` as `path`, which unlike a rename never replaces a file. False if links are not supported."""
    try:
        os.link(source, path)
    except OSError:
        check_absent(path)
        return False
    return True


def _check_header(path: Path, file_format: FileFormat) -> None:
    """Refuse a file that is of another format, too new or cut short, before SQLite opens it and may write to it."""
    noun = file_format.noun
    try:
        with path.open("rb") as stream:
            header, size = stream.read(100), os.fstat(stream.fileno()).st_size
    except PermissionError:
        raise StoreError(
            f"Cannot read {path}: permission denied. A {noun} is private to its owner."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot open the {noun} {path}: {error.strerror}.") from None
    fields = struct.unpack(">16sH10xI28xI4xI28x", header.ljust(100, b"\0"))
    magic, page_size, pages, version, application_id = fields
    if magic != _MAGIC or (application_id != file_format.application_id and len(header) == 100):
        raise UsageError(f"{path} is not a flowstate {noun}. It was left as it is.")
    if version > file_format.version:
        raise UsageError(
            f"{path} is a {noun} of format version {version}, from a newer flowstate. Upgrade to read it."
        )
    if size < max(page_size * pages, 512) and not Path(f"{path}-journal").exists():
        raise UsageError(f"The {noun} {path} is cut short. Get a whole copy of it.")
