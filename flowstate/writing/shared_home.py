"""The home on a pipeline's cluster, which all who write to that pipeline share. docs/formats.md describes it."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.errors import RefusedError, UsageError
from flowstate.flow.yson import Value
from flowstate.reporting import spelled, warn
from flowstate.storage.database import Database
from flowstate.storage.retry import retry
from flowstate.storage.store import Location, LockedError, Store
from flowstate.writing import run_file
from flowstate.writing.header import RUN_ID, About, Header
from flowstate.writing.history import History, Listing
from flowstate.writing.holds import Holds, being_written, workspace_prefix
from flowstate.writing.home import MIGRATIONS, Home
from flowstate.writing.local_home import LocalHome
from flowstate.writing.parts import Parts, overall_status
from flowstate.writing.progress import Progress
from flowstate.writing.run_file import APPLIED, PLANNED, UNDONE, RunFile
from flowstate.writing.shared_part import BRIEF, SharedPart, download, unshared_marks
from flowstate.writing.upload import Upload

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

_VERSION, _VERSION_ATTRIBUTE = 1, "flowstate_format_version"
_ATTRIBUTES = ("run", "parts", "forgotten")


def home_of(store: Store, local: LocalHome) -> Home:
    """Where a store's runs are kept. A folder that cannot be seen is an error, and is not taken for absent."""
    if store.cypress is None or not store.cypress.exists(_folder(store.location)):
        return local
    found = store.cypress.get(f"{_folder(store.location)}/@", attributes=[_VERSION_ATTRIBUTE]) or {}
    if found.get(_VERSION_ATTRIBUTE) != _VERSION:
        advice = "is from a newer flowstate. Upgrade." if found else "is not flowstate's. Rename that node."
        raise RefusedError(f"{_folder(store.location)}, where a pipeline's shared runs are kept, {advice}")
    return SharedHome(store.cypress, store.location, local)


def share(store: Store, local: LocalHome, dry_run: bool) -> int:
    """Create a pipeline's folder, and move the local runs of it there. Returns how many those were."""
    if store.cypress is None:
        raise UsageError(f"{store.location} is a snapshot. Only a pipeline on a cluster can be shared.")
    if dry_run:
        return 0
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


def share_command(pipeline: Location) -> str:
    return spelled("pipeline.share()", f"flowstate share {shlex.quote(str(pipeline))}")


def _folder(pipeline: Location) -> str:
    return f"{pipeline.path}/flowstate"


def _progress(attributes: Value) -> list[Progress]:
    parts = attributes["parts"]
    return [Progress.parse(parts[f"{number}"]) for number in range(len(parts))]


def _sent(attributes: Value) -> list[int] | None:
    """How many changes of each part of a forgotten run had been sent, if that is known."""
    if "sent" in attributes["run"]:  # It was forgotten before it came here.
        return list(attributes["run"]["sent"] or ()) or None
    counts = [part.counts for part in _progress(attributes)]
    return None if None in counts else [own.sent for own in counts if own]


class SharedHome(Home):
    """The folder `flowstate` of a pipeline. It also sees the runs that are still in the `local` home.

    Locking a run moves it, and its undos, from there to here.
    """

    def __init__(self, cypress: Cypress, location: Location, local: LocalHome) -> None:
        self.pipeline = str(location)
        self._cypress = cypress
        self._location = location
        self.path = _folder(location)
        self._local = local
        self.leases: list[str] = []
        self.operations = Holds(cypress, self.path, self.pipeline)
        self._copies: dict[str, list[SharedPart]] = {}

    def _attributes(self, run_id: str) -> Value:
        return self._cypress.get(f"{self.path}/{run_id}/@", attributes=list(_ATTRIBUTES))

    def holds(self, run_id: str) -> bool:
        return self._local.holds(run_id) or self._attributes(run_id) is not None

    def listing(self, run_id: str) -> Listing | None:
        """What the folder itself says of a run."""
        return None if (found := self._attributes(run_id)) is None else self._listing(run_id, found)

    def _listing(self, run_id: str, attributes: Value) -> Listing:
        try:
            record, status = attributes["run"], overall_status(part.status for part in _progress(attributes))
            header, is_forgotten = (
                Header.parse(record["header"], record["about"]),
                attributes.get("forgotten"),
            )
            return Listing(header, status, bool(is_forgotten), tuple(record["states"]), self._location)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self.path}/{run_id} is damaged, or is from a newer flowstate ({error})."
            ) from None

    def history(self) -> History:
        local = self._local.history()
        listings = {
            run_id: run
            for run_id, run in local.runs.items()
            if run.header.location.path == self._location.path
        }
        unreadable = list(local.unreadable)
        for run_id, attributes in self._cypress.children(self.path, _ATTRIBUTES).items():
            try:
                if RUN_ID.fullmatch(run_id):
                    listings[run_id] = self._listing(run_id, attributes)
            except UsageError as error:
                unreadable.append(run_id)
                warn(f"A run is left out: {error}")
        return History(listings.values(), unreadable, self.pipeline)

    def open(self, run_id: str) -> Parts:
        if (attributes := self._attributes(run_id)) is None:
            return self._local.open(run_id)
        listing = self._listing(run_id, attributes)
        if listing.is_forgotten:
            self._copies.pop(run_id, None)
            stub = Database.scratch(run_file.FORMAT.schema)
            run_file.write_stub(stub, listing.header, listing.own_status, _sent(attributes))
            return Parts([RunFile(lambda: stub)])
        if run_id not in self._copies:
            numbers = range(len(attributes["parts"]))
            self._copies[run_id] = [
                self._part(listing.header, number, attributes["run"]) for number in numbers
            ]
        for part, progress in zip(self._copies[run_id], _progress(attributes), strict=True):
            part.catch_up(progress)
            part.lease = self.leases[0] if self.leases else None
        return Parts(self._copies[run_id])

    def _part(self, header: Header, number: int, record: Value, copy: RunFile | None = None) -> SharedPart:
        """One part of a run, by its `record`. A `copy` saves fetching the file."""
        node = f"{self.path}/{header.id}/{number}"

        def fetch() -> Database:
            file = copy or RunFile(partial(download, self._cypress, node))
            if record.get("drops_idle_reads"):
                file.drop_idle_reads()
            return file.database

        fetch_brief = partial(download, self._cypress, node + BRIEF) if record.get("has_briefs") else None

        def send(place: str, value: Value) -> None:
            self._cypress.set(f"{self.path}/{header.id}/@parts/{number}{place}", value, self.leases)

        return SharedPart(header, fetch, fetch_brief, send)

    def keep(self, run: Parts, about: About | None = None) -> None:
        if self._attributes(run.id) is not None:
            return
        upload = Upload(run, about or run.header.about, f"{self.path}/{run.id}")

        def send(transaction: MasterTransaction) -> None:
            if self._attributes(run.id) is None:  # Or else an earlier attempt landed.
                upload.send(transaction)

        self._cypress.change(send, self.leases)
        upload.note_arrival()
        if len(upload.copies) == len(run.files) == 1:
            self._copies[run.id] = [self._part(upload.header, 0, upload.record, upload.copies[0])]
        self._local.note_shared(run.id, self._location)

    def forget(self, run_id: str) -> None:
        def remove_data(transaction: MasterTransaction) -> None:
            for name in self._cypress.children(f"{self.path}/{run_id}", ()):
                transaction.remove(f"{self.path}/{run_id}/{name}")
            for name in workspaces:
                transaction.remove(f"{self.path}/{name}")
            transaction.set(f"{self.path}/{run_id}/@forgotten", True)

        listing = self.listing(run_id)
        prefix = workspace_prefix(listing.header.root if listing else run_id)
        workspaces = [name for name in self._cypress.children(self.path, ()) if name.startswith(prefix)]
        self._cypress.change(remove_data, self.leases)
        self._copies.pop(run_id, None)
        self._local.forget(run_id)

    def check_no_operation(self, root: str) -> None:
        self.operations.check_is_over(root)

    @contextlib.contextmanager
    def lock(self, name: str, wait: bool = False) -> Iterator[None]:
        with self._cypress.transaction() as lease:
            retry(partial(self._take, lease, name, wait))
            with self.fenced_by(lease.id):
                if name != MIGRATIONS:
                    self.operations.take_back(name, self.leases)
                    self._adopt(name)
                yield

    @contextlib.contextmanager
    def fenced_by(self, *leases: str) -> Iterator[None]:
        """In this block, nothing is changed here once any of these has ended."""
        self.leases += leases
        try:
            yield
        finally:
            self.leases[:] = [lease for lease in self.leases if lease not in leases]

    def _take(self, lease: MasterTransaction, name: str, wait: bool) -> None:
        try:
            lease.lock(self.path, f"lease_{name}")
        except LockedError:
            if wait:
                raise
            self.check_no_operation(name)
            raise being_written(name, self._cypress.holder(self.path, f"lease_{name}")) from None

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
            if listing.is_forgotten or run.is_forgotten or not run.counts().sent:
                return True
            is_undone = self.history().status(run_id) == UNDONE
            for own, shared in zip(run.files, self.open(run_id).files, strict=True):
                for marks in unshared_marks(own, shared):
                    if is_undone:
                        path = self._local.run_path(run_id)
                        warn(
                            f"Run {run_id} was undone elsewhere. Only {path} knows what this home wrote, so it stays."
                        )
                        return False
                    shared.mark(marks)
                if shared.status != APPLIED and own.status not in (PLANNED, shared.status):
                    shared.set_status(own.status)
        return True

    def redo_file(self, run_id: str) -> Path:
        return self._local.redo_file(run_id)
