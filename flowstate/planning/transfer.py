"""Carrying a state's stored values to another pipeline, for `restore` and `apply --to`."""

from __future__ import annotations

from flowstate.allowances import Allowances
from flowstate.errors import RefusedError, UsageError
from flowstate.flow import yson
from flowstate.flow.keys import StoredKey
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import check_still_declared
from flowstate.states.state import StateSpec, StoredPayload
from flowstate.storage.store import Location


class Transfer:
    """Carries values from `source`, a state of the pipeline at `origin`, to the matching state `target` elsewhere.

    Unless it is allowed, it refuses an external table that the two pipelines share.
    """

    def __init__(
        self, source: StateSpec, target: StateSpec, origin: Location, catalog: Catalog, allow: Allowances
    ) -> None:
        self.target = target
        self._source = source
        self._catalog = catalog
        here = catalog.store.location
        is_other_pipeline = here.is_live and here.path != origin.path
        if is_other_pipeline and source.owns_table and source.table.path == self.target.table.path:
            allow.require(
                "shared-table",
                f"{here.path} keeps {source.label} in {source.table.path}, and so does {origin.path}, where these "
                "values are from. Writing it would change both.\nGive it its own table, or name only the other states.",
            )

    def convert(self, key: StoredKey, payload: StoredPayload) -> StoredPayload:
        """Convert a stored value of the source state to the form that the target stores.

        Raises if it cannot be held.
        """
        target = self.target
        if payload is not None:
            check_still_declared(self._source, target, self._catalog)
        return payload_in(target, self._source, key, payload)


def payload_in(target: StateSpec, source: StateSpec, key: StoredKey, payload: StoredPayload) -> StoredPayload:
    """Convert a stored value of the state `source` to the form that `target` stores.

    Raises RefusedError if the target's table cannot hold each of the row's cells exactly.
    """
    codec = target.own_codec
    if not isinstance(payload, bytes) or codec is source.own_codec:
        return payload
    problem = f"{target.table.path} cannot hold {source.name_key(key)}."
    try:
        admitted = codec.admit(payload)
    except UsageError as error:
        raise RefusedError(f"{problem} {error}") from None
    cells = codec.decode(admitted)
    for name, cell in source.own_codec.decode(payload).items():
        if cell != cells.get(name) and not yson.same(cell, cells.get(name)):
            raise RefusedError(f'{problem} Column "{name}" would round its value.')
    return admitted
