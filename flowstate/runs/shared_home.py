"""Storing runs in Cypress, where all who write to a pipeline share them. docs/formats.md describes the layout."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flowstate.errors import UsageError
from flowstate.flow.yson import Value
from flowstate.reporting import warn
from flowstate.runs import upload
from flowstate.runs.header import RUN_ID, About, Header
from flowstate.runs.history import History, Listing
from flowstate.runs.hold import Hold, being_written
from flowstate.runs.home import Home
from flowstate.runs.lease import Lease
from flowstate.runs.local_home import LocalHome
from flowstate.runs.part import FORMAT, Part
from flowstate.runs.record import RunRecord
from flowstate.runs.shared_journal import SharedJournal, recorded_standing, recorded_status
from flowstate.runs.standing import APPLIED, PLANNED, UNDONE, overall_status
from flowstate.storage.database import Database
from flowstate.storage.parcel import Parcel
from flowstate.storage.retry import retry
from flowstate.storage.store import Location, LockedError

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

_ATTRIBUTES = ("run", "parts", "forgotten")


def folder_of(pipeline: Location) -> str:
    return f"{pipeline.path}/flowstate"


class SharedHome(Home):
    """The Cypress folder `flowstate` of a pipeline, which stores its runs for all users and machines.

    It also sees the runs that are still in the `local` folder. Taking a run's lease moves it, and its undos, from there
    to here.
    """

    def __init__(self, cypress: Cypress, location: Location, local: LocalHome) -> None:
        self.pipeline = str(location)
        self.path = folder_of(location)
        self._cypress = cypress
        self._location = location
        self._local = local
        # By the run's id: how often its parts had been replaced, and their journals.
        self._journals: dict[str, tuple[int, list[SharedJournal]]] = {}
        self._children: list[str] = []  # The folder's nodes, as `history` last listed them.

    def workspace_prefix(self, name: str) -> str:
        """The Cypress path prefix of the temporary folders in which cluster jobs get their task and leave results.

        `name` says what the work is on, such as the id of an original run.
        """
        return f"{self.path}/work-{name}-"

    def redo_file(self, run_id: str) -> Path:
        return self._local.redo_file(run_id)

    # Listing runs

    def _attributes(self, run_id: str) -> Value:
        return self._cypress.get(f"{self.path}/{run_id}/@", attributes=list(_ATTRIBUTES))

    def holds(self, run_id: str) -> bool:
        return self._local.holds(run_id) or self._attributes(run_id) is not None

    def listing(self, run_id: str) -> Listing | None:
        """A run's metadata and status as Cypress records them, ignoring any local copy. None if it is not there."""
        return None if (found := self._attributes(run_id)) is None else self._listing(run_id, found)

    def _listing(self, run_id: str, attributes: Value) -> Listing:
        try:
            record, status = attributes["run"], overall_status(map(recorded_status, _journals(attributes)))
            header = Header.parse(record["header"], record["about"], record.get("redoes"))
            return Listing(
                header, status, bool(attributes.get("forgotten")), tuple(record["states"]), self._location
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self.path}/{run_id} is damaged, or is from a newer flowstate ({error})."
            ) from None

    def history(self) -> History:
        local, children = self._local.history(), self._cypress.children(self.path, _ATTRIBUTES)
        listings = {
            run_id: run
            for run_id, run in local.runs.items()
            if run.header.location.path == self._location.path
        }
        unreadable, self._children = list(local.unreadable), list(children)
        for run_id in filter(RUN_ID.fullmatch, children):
            try:
                listings[run_id] = self._listing(run_id, children[run_id])
            except UsageError as error:
                unreadable.append(run_id)
                warn(f"A run is left out: {error}")
        return History(listings.values(), unreadable, self.pipeline)

    # One run

    def open(self, run_id: str) -> RunRecord:
        attributes = self._attributes(run_id)
        if attributes is None and not self._local.holds(run_id):
            attributes = self._attributes(run_id)  # Another process may just have moved it here.
        if attributes is None:
            return self._local.open(run_id)
        listing, recorded = self._listing(run_id, attributes), _journals(attributes)
        if listing.is_forgotten:
            self._journals.pop(run_id, None)
            return RunRecord(listing.header, [], last_status=listing.own_status, last_sent=_sent(attributes))
        revision, journals = self._journals.get(run_id, (None, []))
        if revision != (record := attributes["run"]).get("revision", 0):
            journals = [self._journal(run_id, number, record) for number in range(len(recorded))]
            self._journals[run_id] = record.get("revision", 0), journals
        for journal, own in zip(journals, recorded, strict=True):
            journal.catch_up(own)
        return RunRecord(listing.header, journals)

    def _journal(
        self, run_id: str, number: int, record: Value, copy: Database | None = None
    ) -> SharedJournal:
        """Make the object that tracks the progress of key range `number` of a run that is stored in Cypress.

        `record` is the run's attribute `run`. A local `copy` of the range's file saves fetching it.
        """
        node, cypress = f"{self.path}/{run_id}/{number}", self._cypress
        brief = Parcel(FORMAT, None, node + upload.BRIEF, cypress) if record.get("has_briefs") else None
        part = Part(Parcel(FORMAT, None, node, cypress, copy), brief, bool(record.get("drops_idle_reads")))
        return SharedJournal(part, cypress=cypress, attribute=f"{self.path}/{run_id}/@parts/{number}")

    def keep(
        self, run: RunRecord, lease: Lease, about: About | None = None, recipe: bytes | None = None
    ) -> None:
        if self._attributes(run.id) is None:
            path = f"{self.path}/{run.id}"
            if copy := upload.send(run, about or run.header.about, recipe, self._cypress, path, lease):
                self._journals[run.id] = 0, [self._journal(run.id, 0, {}, copy)]
            self._local.note_shared(run.id, self._location)

    def recipe(self, run_id: str) -> bytes | None:
        if not self._cypress.exists(node := f"{self.path}/{run_id}/{upload.RECIPE}"):
            return self._local.recipe(run_id)
        self._cypress.read_file(node, data := io.BytesIO())
        return data.getvalue()

    def replace_parts(self, run: RunRecord, fresh: Mapping[int, Part], lease: Lease) -> None:
        record = self._attributes(run.id)["run"]
        record |= {"revision": record.get("revision", 0) + 1, "states": list(run.with_parts(fresh).labels)}
        if copy := upload.replace(
            fresh, record, run.header.about, self._cypress, f"{self.path}/{run.id}", lease
        ):
            self._journals[run.id] = record["revision"], [self._journal(run.id, 0, record, copy)]

    def forget(self, run: Header, lease: Lease) -> None:
        """Delete a run's saved values, from Cypress and from this machine. Its metadata stays.

        It also removes the working folders of operations on the run and its undos, as `history` last listed them.
        """
        node, children = f"{self.path}/{run.id}", (f"{self.path}/{name}" for name in self._children)
        workspaces = [path for path in children if path.startswith(self.workspace_prefix(run.root))]

        def remove_data(transaction: MasterTransaction) -> None:
            for path in [*(f"{node}/{name}" for name in self._cypress.children(node, ())), *workspaces]:
                transaction.remove(path)
            transaction.set(f"{node}/@forgotten", True)

        self._cypress.change(remove_data, lease.ids)
        self._journals.pop(run.id, None)
        self._local.forget(run, lease)

    # Leases

    def _hold(self, run: Header) -> Hold:
        return Hold(self._cypress, str(self._location), self.path, run.root, run.id)

    def check_no_operation(self, run: Header) -> None:
        self._hold(run).check_none_is_live()

    def lease(self, run: Header, wait: bool = False) -> Lease:
        hold = self._hold(run)
        with contextlib.ExitStack() as locks:
            transaction = locks.enter_context(self._cypress.transaction())
            retry(partial(self._lock, transaction, hold, wait))
            lease = Lease((transaction.id,), hold=hold)
            hold.take_back(lease)
            self._adopt(run.root, lease)
            lease.locks = locks.pop_all()
        return lease

    def _lock(self, transaction: MasterTransaction, hold: Hold, wait: bool) -> None:
        try:
            transaction.lock(self.path, f"lease_{hold.root}")
        except LockedError:
            if wait:
                raise
            hold.check_none_is_live()
            raise being_written(hold.root, self._cypress.holder(self.path, f"lease_{hold.root}")) from None

    def lease_migrations(self) -> Lease:
        with contextlib.ExitStack() as locks:
            transaction = locks.enter_context(self._cypress.transaction())
            retry(partial(transaction.lock, self.path, "lease_migrations"))
            return Lease((transaction.id,), locks=locks.pop_all())

    # Runs from before the pipeline was shared

    def _adopt(self, root: str, lease: Lease) -> None:
        """Move the run `root` and its undos from this machine to Cypress.

        The newest goes first, so that none seems undone meanwhile.
        """
        if not (chain := self._local.chain(root)):
            return
        with self._local.lease(chain[0]):
            for header in [header for header in chain if self._move_in(header.id, lease)]:
                # Another address may be another cluster, which the local copy must go on guarding.
                if header.location == self._location:
                    self._local.give_up(header.id, self._location)

    def _move_in(self, run_id: str, lease: Lease) -> bool:
        """Upload a local run to Cypress, or add its progress to the copy that is there.

        Returns whether Cypress now knows all that the local copy does.
        """
        with contextlib.closing(self._local.open(run_id)) as run:
            if (listing := self.listing(run_id)) is None:
                self.keep(run, lease, recipe=self._local.recipe(run_id))
                return True
            if listing.is_forgotten or run.is_forgotten or not run.standing.sent:
                return True
            is_undone = self.history().status(run_id) == UNDONE
            pairs = list(zip(run.journals, self.open(run_id).journals, strict=True))
            if any(own.part.read_at != shared.part.read_at for own, shared in pairs):
                return self._stays(run_id, "was caught up otherwise elsewhere")
            for own, shared in pairs:
                for marking in upload.unshared_marks(own, shared):
                    if is_undone:
                        return self._stays(run_id, "was undone elsewhere")
                    shared.mark(marking, lease)
                if shared.status != APPLIED and own.status not in (PLANNED, shared.status):
                    shared.set_status(own.status, lease)
        return True

    def _stays(self, run_id: str, reason: str) -> bool:
        """Warn that a run's local copy must be kept, since it disagrees with the one in Cypress. Returns False."""
        warn(
            f"Run {run_id} {reason}. Only {self._local.run_path(run_id)} knows what this home wrote, so it stays."
        )
        return False


def _journals(attributes: Value) -> list[Value]:
    """The recorded progress of each of a run's key ranges, in order, taken from the run's Cypress attributes."""
    parts = attributes["parts"]
    return [parts[f"{number}"] for number in range(sum(map(str.isdigit, parts)))]


def _sent(attributes: Value) -> list[int] | None:
    """From the Cypress attributes of a run whose data is deleted: how many changes each key range sent, if known."""
    if "sent" in attributes["run"]:  # It was forgotten before it came here.
        return list(attributes["run"]["sent"] or ()) or None
    standings = list(map(recorded_standing, _journals(attributes)))
    return [standing.sent for standing in standings if standing] if all(standings) else None
