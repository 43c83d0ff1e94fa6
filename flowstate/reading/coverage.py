"""Which keys a snapshot of only some keys included: those for which it holds any state, external row or timer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from flowstate.flow import order
from flowstate.flow.keys import StoredKey
from flowstate.selecting.sources import read_ranges, sources_of
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.opening import as_snapshot


class Coverage:
    """Tells whether a row that a partial snapshot lacks was absent from the pipeline, or was just not copied.

    With `speaks_for_keys`, a key that has any row in the snapshot counts as copied whole. Without it, or if the
    snapshot's keys were chosen state by state, nothing is known of a row that it lacks.
    """

    def __init__(self, catalog: Catalog, speaks_for_keys: bool) -> None:
        snapshot = as_snapshot(catalog.store)
        self.speaks_for_keys = speaks_for_keys and snapshot is not None and not snapshot.is_by_state
        self._catalog = live = catalog.live
        scope = names.with_held_timers(live, names.scope(live, (), system=True))
        sources = sources_of(live, scope) if self.speaks_for_keys else []
        self._sources = {(alike[0].computation, alike[0].key): alike for alike in sources}

    def among(self, state: StateSpec, keys: Sequence[StoredKey]) -> set[bytes]:
        """Find which of the sorted `keys` a partial snapshot included: those with a row in any state, or a timer.

        They are returned as `order.encode` gives them.
        """
        owners = {order.encode(owner): owner for owner in map(state.owner, keys)}
        held = {
            order.encode(source.owner(source.key_of(row)))
            for source in self._sources.get((state.computation, state.key), ())
            for row in itertools.chain.from_iterable(
                read_ranges(self._catalog, source, filter(source.can_hold, owners.values()), are_whole=True)
            )
        }
        return (
            {order.encode(key) for key in keys if order.encode(state.owner(key)) in held} if held else set()
        )
