"""The user's pipeline, as `doctor`'s reading checks share it."""

from __future__ import annotations

from flowstate.checkup.diagnosis import NothingToTryError
from flowstate.errors import FlowStateError, RefusedError, UsageError
from flowstate.flow import tables
from flowstate.flow.tables import Table
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.cluster import ClusterStore
from flowstate.storage.store import SNAPSHOT_ATTRIBUTE


class SnapshotGivenError(UsageError):
    """The refusal to run `doctor` on a snapshot."""

    def __init__(self, address: str) -> None:
        super().__init__(
            f"doctor tries a pipeline on a cluster, which is //path or cluster://path, and {address} is not one. "
            "A snapshot needs no doctor."
        )


class Patient:
    """A pipeline under examination. Unlike any other reader, it goes on with a format that it does not know."""

    def __init__(self, store: ClusterStore) -> None:
        self.store = store
        self.path = store.location.path
        self.connection = store.cypress.connection
        self.keeps_transactions = True
        self._catalog = Catalog(store)
        self._spec_error: FlowStateError | None = None

    @property
    def own_tables(self) -> list[Table]:
        """The tables of Flow's that flowstate writes, with the columns that it expects of them."""
        return [tables.states(self.path), tables.partition_states(self.path), tables.timers(self.path)]

    def check_is_there(self) -> None:
        """Skip a check if the path holds no pipeline. Refuses a snapshot."""
        try:
            self.store.check_format()
        except RefusedError:
            return  # Only the check of the layout minds another version.
        except UsageError:
            if self.store.cypress.exists(f"{self.path}/@{SNAPSHOT_ATTRIBUTE}"):
                raise SnapshotGivenError(self.path) from None
            raise NothingToTryError(f"There is no pipeline at {self.path}.") from None

    def catalog(self) -> Catalog:
        """The pipeline's states. Skips a check if the spec cannot be read, which is tried only once."""
        if self._spec_error is None:
            try:
                self._catalog.declared  # noqa: B018 - this reads the spec.
            except FlowStateError as error:
                self._spec_error = error
        if self._spec_error:
            raise NothingToTryError(f"The spec could not be read: {self._spec_error}")
        return self._catalog

    def external_states(self) -> list[StateSpec]:
        """The states that are kept in the user's own tables, joined ones too."""
        return [state for state in self.catalog().declared if state.owns_table]
