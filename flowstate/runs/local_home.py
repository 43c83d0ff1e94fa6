"""Storing runs on this machine: a private folder with a file for each run, and lock files that keep writers apart."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.flow import yson
from flowstate.reporting import spelled, warn
from flowstate.runs import record_file
from flowstate.runs.header import About, Header
from flowstate.runs.history import History, Listing
from flowstate.runs.home import Home
from flowstate.runs.lease import Lease
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.storage.database import disk_errors, remove_abandoned
from flowstate.storage.store import Location


class LocalHome(Home):
    """The private folder on this machine that stores runs, for resuming and undo. It is created at the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._headers: dict[Path, Header] = {}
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

    def open(self, run_id: str) -> RunRecord:
        return record_file.open_run(self.run_path(run_id))

    def keep(
        self, run: RunRecord, lease: Lease, about: About | None = None, recipe: bytes | None = None
    ) -> None:
        if not self.holds(run.id):
            record_file.save_in_home(run, self.folder("runs") / self.run_path(run.id).name, about, recipe)

    def recipe(self, run_id: str) -> bytes | None:
        return record_file.read_recipe(self.run_path(run_id)) if self.holds(run_id) else None

    def replace_parts(self, run: RunRecord, fresh: Mapping[int, Part], lease: Lease) -> None:
        """Replace the files of some key ranges of a run with `fresh` ones that were planned again.

        Each file knows when it was planned, so a kill between two does no harm.
        """
        for number, part in fresh.items():
            record_file.replace_part(run, self.run_path(run.id), number, part)

    def forget(self, run: Header, lease: Lease) -> None:
        run_id = run.id
        if self.holds(run_id):
            with contextlib.closing(self.open(run_id)) as record:
                record_file.save_forgotten(record, self.run_path(run_id))
        with disk_errors(folder := self.path / "runs"):
            for path in set(folder.glob(f"{run_id}.*")) - {self.run_path(run_id)}:
                path.unlink()
            remove_abandoned(folder)

    def redo_file(self, run_id: str) -> Path:
        return self.folder("runs") / f"{run_id}.skipped.jsonl"

    def note_shared(self, run_id: str, pipeline: Location) -> None:
        """Note locally which pipeline's cluster stores a run, so that the run can be found by its id alone.

        A failure is ignored, since the run does not depend on the note.
        """
        with contextlib.suppress(StoreError, OSError):
            (self.folder("shared") / run_id).write_bytes(yson.dumps(asdict(pipeline)))

    def give_up(self, run_id: str, pipeline: Location) -> None:
        """Delete the local files of a run that has moved to its pipeline's cluster, and note where it went."""
        self.note_shared(run_id, pipeline)
        with disk_errors(self.path):
            for path in (self.run_path(run_id), *(self.path / "runs").glob(f"{run_id}.*.part")):
                path.unlink()

    def shared_runs(self, pattern: str = "*") -> dict[str, Location]:
        """The runs that were made here and are stored on a cluster: the pipeline of each whose id matches `pattern`."""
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
                with contextlib.closing(record_file.open_run(path)) as run:
                    self._headers[path] = run.header
                    listings.append(Listing.of(run))
            except (UsageError, StoreError) as error:
                unreadable.append(path.stem)
                if path not in self._warned_of:
                    warn(f"A run is left out: {error}")
                self._warned_of.add(path)
        return History(listings, unreadable)

    def chain(self, root: str) -> list[Header]:
        """The metadata of the run `root` and of all its undos that are stored locally, newest first.

        Metadata never changes, so each file is read once.
        """
        paths = self._run_paths()
        if any(path not in self._headers and path not in self._warned_of for path in paths):
            self.history()
        headers = (self._headers[path] for path in paths if path in self._headers)
        return sorted(
            (header for header in headers if header.root == root), key=lambda header: -header.time_ns
        )

    def _run_paths(self) -> list[Path]:
        folder = self.path / "runs"
        try:
            return sorted(path for path in folder.iterdir() if path.suffix == ".run")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"Cannot list the runs in {folder}: {error.strerror}.") from None

    def lease(self, run: Header, wait: bool = False) -> Lease:
        return self._lease(run.root, wait)

    def lease_migrations(self) -> Lease:
        return self._lease("migrations", wait=True)

    def _lease(self, name: str, wait: bool) -> Lease:
        path, locks = self.folder("locks") / name, contextlib.ExitStack()
        with disk_errors(path):
            descriptor = _take_lock(path, wait)
        locks.callback(_free_lock, path, descriptor)
        return Lease(descriptors=(descriptor,), locks=locks)


def _free_lock(path: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
    os.close(descriptor)


def _take_lock(path: Path, wait: bool) -> int:
    """Lock a file exclusively, and return its descriptor. If another process has the lock, `wait` or refuse.

    A holder removes the file as it leaves, so a lock counts only if its file is still there.
    """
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
