"""Shelves: the folders, local or on the cluster, in which a launching process and its workers exchange files."""

from __future__ import annotations

import contextlib
import io
import json
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.errors import StoreError
from flowstate.flow.yson import Value
from flowstate.storage.parcel import Parcel
from flowstate.storage.store import LeaseLostError, MissingError

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

# What a box holds, by name.
Contents = Mapping[str, Parcel | Path | bytes]


class Shelf(ABC):
    """A shared folder through which a launching process and the workers of one task exchange files.

    A box is a subfolder that appears whole: there is one from the launcher, and one from each worker. Notes are small
    named values, such as a worker's progress. They hold no user's data.
    """

    address: str

    @abstractmethod
    def reaches(self, parcel: Parcel) -> bool:
        """Whether the launcher and all its workers can open a database file where it is, so that it needs no copy."""

    @abstractmethod
    def parcel_at(self, box: str, name: str, like: Parcel) -> Parcel:
        """A handle to where the database `like` will be, once it is published as `name` in the subfolder `box`."""

    @abstractmethod
    def publish(self, box: str, contents: Contents, leases: Sequence[str] = ()) -> None:
        """Add a subfolder of files to the shared folder, all at once, unless another worker has already added it.

        On a cluster, it fails once one of the `leases` has ended.
        """

    @abstractmethod
    def published(self) -> set[int]:
        """The numbers of the task's parts whose workers have published an answer."""

    @abstractmethod
    def read(self, number: int, name: str) -> bytes: ...

    @abstractmethod
    def note(self, name: str, value: Value, leases: Sequence[str] = ()) -> None:
        """Set a small named value, such as a worker's progress, for the launcher and the other workers to read.

        On a cluster, it is dropped if one of the `leases` has ended.
        """

    @abstractmethod
    def notes(self) -> dict[str, Value]: ...


class LocalShelf(Shelf):
    """A folder on this machine through which a launcher and its local worker processes exchange files."""

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._path = path

    def reaches(self, parcel: Parcel) -> bool:
        return bool(parcel.path or parcel.node)

    def parcel_at(self, box: str, name: str, like: Parcel) -> Parcel:
        return Parcel(like.file_format, self._path / box / name)

    def publish(self, box: str, contents: Contents, leases: Sequence[str] = ()) -> None:
        (hidden := self._path / f".{box}").mkdir()
        for name, content in contents.items():
            if isinstance(content, bytes):
                (hidden / name).write_bytes(content)
                continue
            with _as_file(content) as file:
                shutil.move(file, hidden / name)
        hidden.rename(self._path / box)

    def published(self) -> set[int]:
        return {int(path.name) for path in self._path.iterdir() if path.name.isdigit()}

    def read(self, number: int, name: str) -> bytes:
        return (self._path / f"{number}" / name).read_bytes()

    def note(self, name: str, value: Value, leases: Sequence[str] = ()) -> None:
        (self._path / f"{name}.note").write_text(json.dumps(value))

    def notes(self) -> dict[str, Value]:
        found = {}
        for path in self._path.glob("*.note"):
            with contextlib.suppress(ValueError):  # It is being written, and will be read next time.
                found[path.stem] = json.loads(path.read_text())
        return found


class ClusterShelf(Shelf):
    """A Cypress folder through which a launcher and an operation's jobs exchange files.

    The operation may outlast the folder, since a run's own record is elsewhere.
    """

    def __init__(self, cypress: Cypress, path: str) -> None:
        self.address = path
        self._cypress = cypress

    def reaches(self, parcel: Parcel) -> bool:
        return bool(parcel.node)

    def parcel_at(self, box: str, name: str, like: Parcel) -> Parcel:
        return Parcel(like.file_format, None, f"{self.address}/{box}/{name}", self._cypress)

    def publish(self, box: str, contents: Contents, leases: Sequence[str] = ()) -> None:
        folder = f"{self.address}/{box}"

        def send(transaction: MasterTransaction) -> None:
            if self._cypress.exists(folder):
                return
            transaction.create(folder, "map_node", {})
            for name, content in contents.items():
                with _as_file(content) as file:
                    transaction.write_file(f"{folder}/{name}", file)

        try:
            self._cypress.change(send, leases)
        except (LeaseLostError, MissingError):
            if self._cypress.exists(self.address):
                raise
        except StoreError:
            if not self._cypress.exists(folder):
                raise

    def published(self) -> set[int]:
        try:
            return {int(name) for name in self._cypress.children(self.address, ()) if name.isdigit()}
        except MissingError:
            return set()

    def read(self, number: int, name: str) -> bytes:
        self._cypress.read_file(f"{self.address}/{number}/{name}", data := io.BytesIO())
        return data.getvalue()

    def note(self, name: str, value: Value, leases: Sequence[str] = ()) -> None:
        with contextlib.suppress(MissingError, LeaseLostError):
            self._cypress.set(f"{self.address}/@notes/{name}", value, leases)

    def notes(self) -> dict[str, Value]:
        return dict(self._cypress.get(f"{self.address}/@notes") or {})


@contextlib.contextmanager
def _as_file(content: Parcel | Path | bytes) -> Iterator[Path]:
    if isinstance(content, Parcel):
        with content.as_file() as path:
            yield path
    elif isinstance(content, Path):
        yield content
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield Path(file.name)
