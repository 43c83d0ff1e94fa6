"""The home on a pipeline's cluster, which all who write to that pipeline share. docs/formats.md describes it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.errors import RefusedError, UsageError
from flowstate.flow.yson import Value
from flowstate.reporting import warn
from flowstate.storage.database import Database, NewFile, disk_errors
from flowstate.storage.retry import retry
from flowstate.storage.store import Location, LockedError, Store
from flowstate.writing import run_file
from flowstate.writing.header import RUN_ID, About, Header
from flowstate.writing.history import History, Listing
from flowstate.writing.home import Home
from flowstate.writing.local_home import LocalHome
from flowstate.writing.run_file import APPLIED, UNDONE, RunFile
from flowstate.writing.shared_run import SharedRun, unshared_marks

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

_VERSION, _VERSION_ATTRIBUTE = 1, "flowstate_format_version"
_ATTRIBUTES = ("run", "parts", "forgotten")
# A run is made of parts, each with a file and marks of its own. This release makes runs of one.
_PART = "0"


def home_of(store: Store, local: LocalHome) -> Home:
    """Where a store's runs are kept. A folder that cannot be seen is an error, and is not taken for absent."""
    if store.cypress is None or not store.cypress.exists(_folder(store.location)):
        return local
    found = store.cypress.get(f"{_folder(store.location)}/@", attributes=[_VERSION_ATTRIBUTE]) or {}
    if found.get(_VERSION_ATTRIBUTE) != _VERSION:
        advice = "is from a newer flowstate. Upgrade." if found else "is not flowstate's. Rename that node."
        raise RefusedError(f"{_folder(store.location)}, where a pipeline's shared runs are kept, {advice}")
    return SharedHome(store.cypress, store.location, local)


def share(store: Store, local: LocalHome) -> int:
    """Create a pipeline's folder, and move the local runs of it there. Returns how many those were."""
    if store.cypress is None:
        raise UsageError(f"{store.location} is a snapshot. Only a pipeline on a cluster can be shared.")
    store.cypress.create_folder(_folder(store.location), {_VERSION_ATTRIBUTE: _VERSION})
    home = home_of(store, local)
    headers = [
        run.header for run in local.history().runs.values() if run.header.location.path == store.location.path
    ]
    own = [header for header in headers if header.location == store.location]
    for root in sorted({header.root for header in own}):
        with home.lock(root):
            pass
    for other in sorted({str(header.location) for header in headers if header.location != store.location}):
        warn(
            f"This home also has runs of {other}, which may be another cluster. If it is this one, share it through "
            "that address too: until then no other machine knows of them."
        )
    return sum(not local.holds(header.id) for header in own)


def _folder(pipeline: Location) -> str:
    return f"{pipeline.path}/flowstate"


class SharedHome(Home):
    """The folder `flowstate` of a pipeline. It also sees the runs that are still in the `local` home.

    Locking a run moves it, and its undos, from there to here.
    """

    def __init__(self, cypress: Cypress, location: Location, local: LocalHome) -> None:
        self.pipeline = str(location)
        self._cypress = cypress
        self._location = location
        self._path = _folder(location)
        self._local = local
        self._leases: list[str] = []
        self._copies: dict[str, SharedRun] = {}

    def _attributes(self, run_id: str) -> Value:
        return self._cypress.get(f"{self._path}/{run_id}/@", attributes=list(_ATTRIBUTES))

    def holds(self, run_id: str) -> bool:
        return self._local.holds(run_id) or self._attributes(run_id) is not None

    def listing(self, run_id: str) -> Listing | None:
        """What the folder itself says of a run."""
        return None if (found := self._attributes(run_id)) is None else self._listing(run_id, found)

    def _listing(self, run_id: str, attributes: Value) -> Listing:
        try:
            record, parts = attributes["run"], attributes["parts"]
            if list(parts) != [_PART]:
                raise ValueError("it has several parts")
            header = Header.parse(record["header"], record["about"])
            is_forgotten = bool(attributes.get("forgotten"))
            return Listing(
                header, parts[_PART]["status"], is_forgotten, tuple(record["states"]), self._location
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self._path}/{run_id} is damaged, or is from a newer flowstate ({error})."
            ) from None

    def history(self) -> History:
        local = self._local.history()
        listings = {
            run_id: run
            for run_id, run in local.runs.items()
            if run.header.location.path == self._location.path
        }
        unreadable = list(local.unreadable)
        for run_id, attributes in self._cypress.children(self._path, _ATTRIBUTES).items():
            try:
                if RUN_ID.fullmatch(run_id):
                    listings[run_id] = self._listing(run_id, attributes)
            except UsageError as error:
                unreadable.append(run_id)
                warn(f"A run is left out: {error}")
        return History(listings.values(), unreadable, self.pipeline)

    def open(self, run_id: str) -> RunFile:
        if (attributes := self._attributes(run_id)) is None:
            return self._local.open(run_id)
        listing = self._listing(run_id, attributes)
        if listing.is_forgotten:
            self._copies.pop(run_id, None)
            stub = Database.scratch(run_file.FORMAT.schema)
            run_file.write_stub(stub, listing.header, listing.own_status)
            return RunFile(stub)
        if run_id not in self._copies:
            self._copies[run_id] = self._working_copy(run_id, self._download(run_id))
        copy = self._copies[run_id]
        copy.catch_up(attributes["parts"][_PART])
        copy.lease = self._leases[0] if self._leases else None
        return copy

    def _working_copy(self, run_id: str, database: Database) -> SharedRun:
        record = partial(self._cypress.set, f"{self._path}/{run_id}/@parts/{_PART}", leases=self._leases)
        return SharedRun(database, record)

    def _download(self, run_id: str) -> Database:
        with _temporary_file() as file:
            with disk_errors(file.path), file.path.open("wb") as stream:
                self._cypress.read_file(f"{self._path}/{run_id}/{_PART}", stream)
            with contextlib.closing(Database.open(file.path, run_file.FORMAT)) as whole:
                return whole.scratch_copy()

    def keep(self, run: RunFile, about: About | None = None) -> None:
        if self._attributes(run.id) is not None:
            return
        run.check_is_whole()
        copy = self._working_copy(run.id, run.database.scratch_copy())
        if about:
            copy.database.set_meta("about", asdict(about))
        copy.number_in_writing_order()
        record = {
            "header": run.header.describe(),
            "about": asdict(about or run.header.about),
            "states": list(run.labels),
        }
        attributes = {
            "run": record,
            "parts": {_PART: {"status": run.status, "marks": []}},
            "forgotten": run.is_forgotten,
        }
        with _temporary_file() as file:
            copy.database.copy_to(file.database)
            file.finish(run.version)
            self._change(partial(self._upload, run.id, attributes, file.path))
        self._copies[run.id] = copy
        self._local.note_shared(run.id, self._location)

    def _upload(
        self, run_id: str, attributes: dict[str, Value], file: Path, transaction: MasterTransaction
    ) -> None:
        if self._attributes(run_id) is not None:  # An earlier attempt landed.
            return
        transaction.create(f"{self._path}/{run_id}", "map_node", attributes)
        if not attributes["forgotten"]:
            with disk_errors(file), file.open("rb") as stream:
                transaction.write_file(f"{self._path}/{run_id}/{_PART}", stream)

    def forget(self, run_id: str) -> None:
        def remove_data(transaction: MasterTransaction) -> None:
            transaction.remove(f"{self._path}/{run_id}/{_PART}")
            transaction.set(f"{self._path}/{run_id}/@forgotten", True)

        self._change(remove_data)
        self._copies.pop(run_id, None)
        self._local.forget(run_id)

    def _change(self, change: Callable[[MasterTransaction], None]) -> None:
        """Make some changes to the folder, all or none, while our leases last."""

        def attempt() -> None:
            with self._cypress.transaction(_title(), self._leases) as transaction:
                change(transaction)
                transaction.commit()

        retry(attempt)

    @contextlib.contextmanager
    def lock(self, name: str, wait: bool = False) -> Iterator[None]:
        with self._cypress.transaction(_title()) as lease:
            retry(partial(self._take, lease, name, wait))
            self._leases.append(lease.id)
            try:
                self._adopt(name)
                yield
            finally:
                self._leases.remove(lease.id)

    def _take(self, lease: MasterTransaction, name: str, wait: bool) -> None:
        try:
            lease.lock(self._path, f"lease_{name}")
        except LockedError:
            if wait:
                raise
            holder = self._cypress.holder(self._path, f"lease_{name}") or "another process"
            raise RefusedError(
                f"Run {name}, or an undo of it, is being written by {holder}. Wait for it to end.\n"
                "If that process has died, the run is free within 30 seconds."
            ) from None

    def _adopt(self, root: str) -> None:
        """Move a run and its undos here from the local home: the newest first, so that none seems undone meanwhile."""
        listings = self._local.history().runs.values() if self.holds(root) else ()
        if not (chain := [listing.header for listing in listings if listing.header.root == root]):
            return
        with self._local.lock(root):
            moved = [header for header in chain if self._move_in(header.id)]
            for header in moved:
                # Another address may be another cluster, which the local copy must go on guarding.
                if header.location == self._location:
                    self._local.give_up(header.id, self._location)

    def _move_in(self, run_id: str) -> bool:
        """Returns whether the folder now knows all that the local copy does."""
        with contextlib.closing(self._local.open(run_id)) as run:
            if (listing := self.listing(run_id)) is None:
                self.keep(run)
                return True
            if listing.is_forgotten or run.is_forgotten or not run.sent_count():
                return True
            shared, is_undone = self.open(run_id), self.history().status(run_id) == UNDONE
            for marks in unshared_marks(run, shared):
                if is_undone:
                    path = self._local.run_path(run_id)
                    warn(
                        f"Run {run_id} was undone elsewhere. Only {path} knows what this home wrote, so it stays."
                    )
                    return False
                shared.mark(marks)
            if shared.status not in (APPLIED, run.status):
                shared.set_status(run.status)
        return True

    def redo_file(self, run_id: str) -> Path:
        return self._local.redo_file(run_id)


def _title() -> str:
    about = About.here()
    return f"{about.user} on {about.host} (flowstate, process {os.getpid()})"


def _temporary_file() -> contextlib.closing[NewFile]:
    """A file for a run on its way. If this process is killed, the next one removes it."""
    return contextlib.closing(NewFile(Path(tempfile.gettempdir()), run_file.FORMAT))
