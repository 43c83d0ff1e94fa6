"""The folder where runs are kept."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.storage.database import NewFile, disk_errors, remove_abandoned
from flowstate.writing import run_file
from flowstate.writing.header import RUN_ID
from flowstate.writing.history import History, Listing
from flowstate.writing.run_file import RunFile


class Home:
    """A private folder of runs. It is created at the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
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

    def open(self, reference: str) -> RunFile:
        """A run by its id or its path. The home's own copy wins, since it knows what has been written."""
        if RUN_ID.fullmatch(reference) and self.holds(reference):
            return RunFile.open(self.run_path(reference))
        if not Path(reference).exists():
            lister = spelled("flowstate.runs()", "flowstate history")
            raise UsageError(f"{reference} is neither a run in {self.path} nor a file. {lister} lists runs.")
        run = RunFile.open(Path(reference))
        if not self.holds(run.id):
            return run
        run.close()
        return RunFile.open(self.run_path(run.id))

    @contextlib.contextmanager
    def newest(self, run: RunFile) -> Iterator[RunFile]:
        """This home's copy of a run if it has one, or else the given file."""
        if self.holds(run.id):
            with contextlib.closing(self.open(run.id)) as own:
                yield own
        else:
            yield run

    def keep(self, run: RunFile) -> None:
        """Copy a run in, unless it is here already."""
        if not self.holds(run.id):
            run.copy_to(self.folder("runs") / self.run_path(run.id).name)

    def forget(self, run: RunFile) -> None:
        """Delete a run's data. Its header stays, since the guards must know that it happened."""
        folder = self.folder("runs")
        with contextlib.closing(NewFile(folder, run_file.FORMAT)) as stub:
            stub.database.start_filling(run_file.FORMAT.schema)
            stub.database.set_meta("header", run.header.describe())
            stub.database.set_meta("status", run.status)
            stub.publish(self.run_path(run.id), run.header.version, overwrite=True)
        with disk_errors(folder):
            for path in set(folder.glob(f"{run.id}.*")) - {self.run_path(run.id)}:
                path.unlink()
            remove_abandoned(folder)

    def history(self) -> History:
        listings, unreadable = [], []
        for path in self._run_paths():
            try:
                with contextlib.closing(RunFile.open(path)) as run:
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
        """Hold a named lock. The system releases it when the process dies, however it dies."""
        path = self.folder("locks") / name
        with disk_errors(path):
            descriptor = _take_lock(path, wait)
        try:
            yield
        finally:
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
