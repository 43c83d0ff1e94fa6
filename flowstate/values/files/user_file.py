"""Reading an input file that a user gives as a path, or as an open file such as stdin."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from flowstate import limits
from flowstate.errors import RefusedError, UsageError
from flowstate.values.files.encoding import too_long


class UserFile:
    """An input file from a user: a path, a pipe or an open file, with a name for error messages.

    With `is_reread`, a pipe or an open file is copied as it is first read, so that it can be read again. `name` lets
    a copy of a file go by the name of its original.
    """

    def __init__(
        self, source: str | os.PathLike[str] | IO[Any], is_reread: bool = False, name: str = ""
    ) -> None:
        self._source: Path | IO[Any]
        if isinstance(source, (str, os.PathLike)):
            self.name, self._source = name or os.fspath(source), Path(source).absolute()
        elif hasattr(source, "read"):
            self.name, self._source = f"{getattr(source, 'name', 'the file')}".strip("<>"), source
        else:
            raise UsageError(f"A file is a path or a file object, not {type(source).__name__}.")
        self._needs_copy = is_reread and not (isinstance(self._source, Path) and self._source.is_file())
        self._copy: IO[bytes] | None = None
        self._is_copied = False
        self._digest = ""

    @property
    def path(self) -> Path | None:
        """The file's path, by which a later process can read it again. None for a pipe or an open file."""
        return self._source if isinstance(self._source, Path) and self._source.is_file() else None

    def digest(self) -> str:
        """The SHA-256 of the file's bytes, as they were when it was first read to its end."""
        if not self._digest:
            with self.open() as stream:
                while stream.read(limits.MIB):
                    pass
        return self._digest

    @contextlib.contextmanager
    def open(self) -> Iterator[io.RawIOBase]:
        """Open the file as a binary stream, from its start.

        When the block ends, it raises RefusedError if the file proved to have changed since it was first read.
        """
        if self._copy is not None:
            if not self._is_copied:
                raise UsageError(f"{self.name} was read only in part, and cannot be read again.")
            self._copy.seek(0)
            yield _Reader(self._copy, self.name, None)
            return
        if self._needs_copy:
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object.
            weakref.finalize(self, self._copy.close)
        try:
            opened = (
                self._source.open("rb")
                if isinstance(self._source, Path)
                else contextlib.nullcontext(self._source)
            )
        except OSError as error:
            raise UsageError(f"Cannot read {self.name}: {error.strerror}.") from None
        with opened as stream:
            yield (reader := _Reader(stream, self.name, self._copy))
        if reader.digest and reader.digest != (self._digest or reader.digest):
            raise RefusedError(f"{self.name} has changed since it was first read. Plan the change again.")
        self._digest = reader.digest or self._digest
        self._is_copied = True

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            data = io.BufferedReader(stream).read(limits.INPUT_BYTES + 1)
        if len(data) > limits.INPUT_BYTES:
            raise UsageError(too_long(self.name))
        return data

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """A context that puts this file's name in front of any UsageError raised inside it."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None


class _Reader(io.RawIOBase):
    """Reads a binary or a text stream as bytes, hashing them as they pass, and writing them to `copy` if given."""

    def __init__(self, stream: IO[Any], name: str, copy: IO[bytes] | None) -> None:
        self._stream = stream
        self._name = name
        self._copy = copy
        self._hash = hashlib.sha256()
        self.digest = ""  # The stream's SHA-256, once it has been read to its end.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(max(len(buffer) // 4, 1))  # A character takes up to four bytes.
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"Cannot read {self._name}: {getattr(error, 'strerror', None) or error}."
            ) from None
        data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
        if self._copy is not None:
            self._copy.write(data)
        self._hash.update(data)
        self.digest = "" if data else self._hash.hexdigest()
        buffer[: len(data)] = data
        return len(data)
