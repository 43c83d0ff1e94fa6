"""Where one run is: its pipeline, and the home or the file that has it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.runs.history import Listing
from flowstate.runs.home import Home
from flowstate.runs.local_home import LocalHome
from flowstate.runs.record import RunRecord
from flowstate.runs.record_file import open_run
from flowstate.runs.shared_home import SharedHome
from flowstate.runs.sharing import home_of
from flowstate.storage.opening import reopen_store
from flowstate.storage.store import Location, Store


@dataclass
class Whereabouts:
    """What is known of where a run is. The rest is looked up when it is needed.

    `address` is its pipeline as it was reached, if not as it was recorded. `path` is the file that it was found in.
    """

    listing: Listing
    local: LocalHome
    client_config: Any
    address: Location | None = None
    path: Path | None = None
    known_store: Store | None = None
    known_home: Home | None = None

    @property
    def location(self) -> Location:
        return self.address or self.listing.shared_in or self.listing.header.location

    def store(self) -> Store:
        """Its pipeline. By default that is opened anew, since the one that made the run may have been closed."""
        self.known_store = self.known_store or reopen_store(self.location, self.client_config)
        return self.known_store

    def home_for_writing(self) -> Home:
        """A writer always looks on the cluster, and writes only to the path that the run was made for."""
        if (made_for := self.listing.header.location.path) != self.location.path:
            raise RefusedError(
                f"Run {self.listing.header.id} was made for {made_for}, not {self.location.path}.\n"
                f"To make the same changes there, use {spelled('plan_for', 'apply --to')}."
            )
        if not isinstance(self.known_home, SharedHome):
            self.known_home = home_of(self.store(), self.local)
        return self.known_home

    def home(self) -> Home:
        """A reader asks the cluster only for a run that is not in the local home."""
        if (
            self.known_home is None
            and not self.listing.shared_in
            and self.local.holds(self.listing.header.id)
        ):
            return self.local
        return self.look()

    def look(self) -> Home:
        """Its pipeline's home, or the local one if the run can be read without that."""
        if self.known_home is None:
            try:
                self.known_home = home_of(self.store(), self.local) if self.location.cluster else self.local
            except (StoreError, UsageError) as error:
                if self.listing.shared_in:
                    raise
                warn(f"Going by this machine's copy of the run. Its pipeline may keep another: {error}")
                self.known_home = self.local
        return self.known_home

    def home_for_forgetting(self) -> Home:
        """One that is only local is not moved to the cluster just to be forgotten."""
        home = self.home()
        is_only_local = isinstance(home, SharedHome) and home.listing(self.listing.header.id) is None
        return self.local if is_only_local else home

    def open(self) -> RunRecord:
        """A home's copy wins over a file, since it knows what has been written."""
        home, run_id = self.home(), self.listing.header.id
        return open_run(self.path) if self.path and not home.holds(run_id) else home.open(run_id)
