"""The home on this machine."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.flow import yson
from flowstate.reporting import spelled, warn
from flowstate.storage.database import NewFile, disk_errors, remove_abandoned
from flowstate.storage.store import Location
from flowstate.writing import plan_file, run_file
from flowstate.writing.header import About
from flowstate.writing.history import History, Listing
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts


class LocalHome(Home):
    """A private folder of runs. It is created at the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The locks that this process holds. A worker inherits them, so they last while it does.
        self.descriptors: list[int] = []
        self._warned_of: set[Path] = set()

    def folder(self, name: str) -> Path:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / name).mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot keep a backup in {self.path}: {error.strerror}. Without one nothing is written.\n"
                f"Set {spelled('home= or FLOWSTATE_HOME', 'FLOWSTATE_HOME')} to a folder that you can write to."
            ) from None
        return self.path / name

    def run_path(self, run_id: str) -> Path:
        return self.path / "runs" / f"{run_id}.run"

    def holds(self, run_id: str) -> bool:
        return os.path.isfile(self.run_path(run_id))  # noqa: PTH113 - Path's own raises for a closed folder.

    def open(self, run_id: str) -> Parts:
        return plan_file.open_run(self.run_path(run_id))

    def keep(self, run: Parts, about: About | None = None) -> None:
        if not self.holds(run.id):
            plan_file.save_in_home(run, self.folder("runs") / self.run_path(run.id).name, about)

    def forget(self, run_id: str) -> None:
        if self.holds(run_id):
            with (
                contextlib.closing(self.open(run_id)) as run,
                contextlib.closing(NewFile(self.folder("runs"), run_file.FORMAT)) as stub,
            ):
                stub.database.start_filling(run_file.FORMAT.schema)
                sent = run.sent_when_forgotten if run.is_forgotten else run.sent_by_part()
                run_file.write_stub(stub.database, run.header, run.status, sent)
                stub.publish(self.run_path(run_id), run.header.version, overwrite=True)
        with disk_errors(folder := self.path / "runs"):
            for path in set(folder.glob(f"{run_id}.*")) - {self.run_path(run_id)}:
                path.unlink()
            remove_abandoned(folder)

    def redo_file(self, run_id: str) -> Path:
        return self.folder("runs") / f"{run_id}.skipped.jsonl"

    def note_shared(self, run_id: str, pipeline: Location) -> None:
        """Remember which pipeline keeps a run, so that its bare id works here. The run does not depend on this."""
        with contextlib.suppress(StoreError, OSError):
            (self.folder("shared") / run_id).write_bytes(yson.dumps(asdict(pipeline)))

    def give_up(self, run_id: str, pipeline: Location) -> None:
        """Delete a run that its pipeline now keeps."""
        self.note_shared(run_id, pipeline)
        with disk_errors(self.path):
            for path in (self.run_path(run_id), *(self.path / "runs").glob(f"{run_id}.*.part")):
                path.unlink()

    def shared_runs(self, pattern: str = "*") -> dict[str, Location]:
        """The pipeline of each shared run that was made here, by its id."""
        found = {}
        with contextlib.suppress(OSError):
            for path in (self.path / "shared").glob(pattern):
                with contextlib.suppress(OSError, ValueError, TypeError):
                    found[path.name] = Location(**yson.loads(path.read_bytes()))
        return found

    def history(self) -> History:
        listings, unreadable = [], []
        for path in self._run_paths():
            try:
                with contextlib.closing(plan_file.open_run(path)) as run:
                    listings.append(Listing.of(run))
            except (UsageError, StoreError) as error:
                unreadable.append(path.stem)
                if path not in self._warned_of:
                    warn(f"A run is left out: {error}")
                self._warned_of.add(path)
        return History(listings, unreadable)

    def _run_paths(self) -> list[Path]:
        folder = self.path / "runs"
        try:
            return sorted(path for path in folder.iterdir() if path.suffix == ".run")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"Cannot list the runs in {folder}: {error.strerror}.") from None

    @contextlib.contextmanager
    def lock(self, name: str, wait: bool = False) -> Iterator[None]:
        path = self.folder("locks") / name
        with disk_errors(path):
            descriptor = _take_lock(path, wait)
        self.descriptors.append(descriptor)
        try:
            yield
        finally:
            self.descriptors.remove(descriptor)
            with contextlib.suppress(OSError):
                path.unlink()
            os.close(descriptor)


def _take_lock(path: Path, wait: bool) -> int:
    """Lock a file. A holder removes it as it leaves, so a lock counts only if its file is still there."""
    while True:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            os.close(descriptor)
            raise RefusedError(
                f"Another flowstate process is writing run {path.name}, or an undo of it. Wait for it to end."
            ) from None
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)
