"""Finding a run's pipeline, and the place that stores the run: a local folder, Cypress or a plan file."""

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
    """A locator for one run, which finds its pipeline and the place that stores the run when they are first needed.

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
        """The pipeline that the run writes to. By default it is opened anew, since the original may be closed."""
        self.known_store = self.known_store or reopen_store(self.location, self.client_config)
        return self.known_store

    def home_for_writing(self) -> Home:
        """The place to record the run in when it is applied or undone. It always asks the cluster if runs are shared.

        It refuses a pipeline whose path is not the one that the run was made for.
        """
        if (made_for := self.listing.header.location.path) != self.location.path:
            raise RefusedError(
                f"Run {self.listing.header.id} was made for {made_for}, not {self.location.path}.\n"
                f"To make the same changes there, use {spelled('plan_for', 'apply --to')}."
            )
        if not isinstance(self.known_home, SharedHome):
            self.known_home = home_of(self.store(), self.local)
        return self.known_home

    def home(self) -> Home:
        """The place to read the run from. The cluster is asked only if the run is not in the local folder."""
        if (
            self.known_home is None
            and not self.listing.shared_in
            and self.local.holds(self.listing.header.id)
        ):
            return self.local
        return self.look()

    def look(self) -> Home:
        """Find where the run's pipeline stores its runs, by asking the cluster the first time.

        If that fails, and the run can be read without the cluster, it warns and gives the local folder.
        """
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
        """The place to delete the run's data from. A run that is only local is not uploaded just to be deleted."""
        home = self.home()
        is_only_local = isinstance(home, SharedHome) and home.listing(self.listing.header.id) is None
        return self.local if is_only_local else home

    def open(self) -> RunRecord:
        """Open the run. A copy in a folder of runs wins over a plan file, since it knows what has been written."""
        home, run_id = self.home(), self.listing.header.id
        return open_run(self.path) if self.path and not home.holds(run_id) else home.open(run_id)
