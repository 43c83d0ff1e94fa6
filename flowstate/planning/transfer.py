"""Taking a state's payloads to another pipeline, for `restore` and `apply --to`."""

from __future__ import annotations

from flowstate.allowances import Allowances
from flowstate.errors import RefusedError, UsageError
from flowstate.flow.keys import StoredKey
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import check_still_declared
from flowstate.states.state import StateSpec, StoredPayload
from flowstate.storage.store import Location


class Transfer:
    """The way from `source`, a state of the pipeline at `origin`, to its counterpart `target` in a catalog."""

    def __init__(
        self, source: StateSpec, target: StateSpec, origin: Location, catalog: Catalog, allow: Allowances
    ) -> None:
        self.target = target
        self._source = source
        self._catalog = catalog
        here = catalog.store.location
        is_other_pipeline = bool(here.cluster) and here.path != origin.path
        if is_other_pipeline and source.owns_table and source.table.path == self.target.table.path:
            allow.require(
                "shared-table",
                f"{here.path} keeps {source.label} in {source.table.path}, and so does {origin.path}, where these "
                "values are from. Writing it would change both.\nGive it its own table, or name only the other states.",
            )

    def convert(self, key: StoredKey, payload: StoredPayload) -> StoredPayload:
        """A payload as the target will hold it. Raises if it cannot."""
        target = self.target
        if payload is not None:
            check_still_declared(self._source, target, self._catalog)
        if not isinstance(payload, bytes) or target.own_codec is self._source.own_codec:
            return payload
        try:
            return target.own_codec.admit(payload)
        except UsageError as error:
            raise RefusedError(f"{target.table.path} cannot hold {target.name_key(key)}. {error}") from None
