"""A shelf is where the workers of one task leave their answers: a folder on this machine, or on the cluster."""

from __future__ import annotations

import contextlib
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from flowstate.errors import StoreError
from flowstate.flow.yson import Value
from flowstate.storage.store import LeaseLostError, MissingError
from flowstate.workers.messages import PART, Place
from flowstate.writing.run_file import RunFile
from flowstate.writing.shared_part import StagedPart

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction


class Shelf(ABC):
    """Each part's answer is some files, which appear together. Notes are small, and hold no user's data."""

    address: str

    @abstractmethod
    def publish(self, number: int, files: Mapping[str, Path], leases: Sequence[str]) -> None:
        """Give a part's answer, unless another worker was first. It may take the files away."""

    @abstractmethod
    def published(self) -> set[int]: ...

    @abstractmethod
    def read(self, number: int, name: str, target: IO[bytes]) -> None: ...

    @abstractmethod
    def fresh_part(self, number: int) -> RunFile:
        """The part that a worker has planned."""

    @abstractmethod
    def put(self, name: str, file: Path) -> Place:
        """Leave a file for the workers. It may take the file away."""

    @abstractmethod
    def note(self, name: str, value: Value) -> None: ...

    @abstractmethod
    def notes(self) -> dict[str, Value]: ...


class LocalShelf(Shelf):
    """A folder on this machine."""

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._path = path

    def publish(self, number: int, files: Mapping[str, Path], leases: Sequence[str]) -> None:
        (hidden := self._path / f".{number}").mkdir()
        for name, file in files.items():
            shutil.move(file, hidden / name)
        hidden.rename(self._path / f"{number}")

    def published(self) -> set[int]:
        return {int(path.name) for path in self._path.iterdir() if path.name.isdigit()}

    def read(self, number: int, name: str, target: IO[bytes]) -> None:
        with (self._path / f"{number}" / name).open("rb") as source:
            shutil.copyfileobj(source, target)

    def fresh_part(self, number: int) -> RunFile:
        return RunFile.open(self._path / f"{number}" / PART, is_draft=True)

    def put(self, name: str, file: Path) -> Place:
        return Place(path=str(shutil.move(file, self._path / name)))

    def note(self, name: str, value: Value) -> None:
        (self._path / f"{name}.note").write_text(json.dumps(value))

    def notes(self) -> dict[str, Value]:
        found = {}
        for path in self._path.glob("*.note"):
            with contextlib.suppress(ValueError):  # It is being written, and will be read next time.
                found[path.stem] = json.loads(path.read_text())
        return found


class ClusterShelf(Shelf):
    """A folder on the cluster. An operation may outlast it, since a run's own record is elsewhere."""

    def __init__(self, cypress: Cypress, path: str) -> None:
        self.address = path
        self._cypress = cypress

    def publish(self, number: int, files: Mapping[str, Path], leases: Sequence[str]) -> None:
        folder = f"{self.address}/{number}"

        def send(transaction: MasterTransaction) -> None:
            if not self._cypress.exists(folder):
                transaction.create(folder, "map_node", {})
                for name, file in files.items():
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

    def read(self, number: int, name: str, target: IO[bytes]) -> None:
        self._cypress.read_file(f"{self.address}/{number}/{name}", target)

    def fresh_part(self, number: int) -> RunFile:
        return StagedPart(self._cypress, f"{self.address}/{number}/{PART}")

    def put(self, name: str, file: Path) -> Place:
        self._cypress.upload(node := f"{self.address}/{name}", file)
        return Place(node=node)

    def note(self, name: str, value: Value) -> None:
        with contextlib.suppress(MissingError):
            self._cypress.set(f"{self.address}/@notes/{name}", value)

    def notes(self) -> dict[str, Value]:
        return dict(self._cypress.get(f"{self.address}/@notes") or {})
