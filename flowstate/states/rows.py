"""The rows of a pipeline's states: looking them up by key, and how a new one is to be stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow.keys import StoredKey
from flowstate.flow.spec import packs_new_rows
from flowstate.flow.yson import Value
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.storage.store import Row, Store, Transaction


class StateRows:
    """Looks up rows in a pipeline or a snapshot by state and key, without decoding their values.

    It needs no spec and no codec, and is all that applying a plan uses.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._page_sizes: dict[StateSpec, paging.PageSize] = defaultdict(paging.PageSize)

    @cached_property
    def dynamic_spec(self) -> Value:
        return self.store.dynamic_spec()

    def look_up(
        self, state: StateSpec, keys: Sequence[StoredKey], transaction: Transaction | None = None
    ) -> Iterator[list[Entry]]:
        """Look keys up in a state, and give pages with an entry for each, in order, whether it has a value or not."""
        at = 0
        for rows in self.look_up_rows(state, keys, transaction):
            yield from state.entries(keys[at : at + len(rows)], rows)
            at += len(rows)

    def look_up_rows(
        self,
        state: StateSpec,
        keys: Sequence[StoredKey],
        transaction: Transaction | None = None,
        stamped: bool = False,
    ) -> Iterator[list[Row | None]]:
        row_keys = list(map(state.row_key, keys))
        if transaction:
            return paging.look_up(
                partial(transaction.lookup, state.table), row_keys, paging.PageSize(len(keys))
            )
        return paging.look_up(
            partial(self.store.lookup, state.table, stamped=stamped), row_keys, self._page_sizes[state]
        )

    def get(self, state: StateSpec, key: StoredKey) -> Entry:
        return next(self.look_up(state, [key]))[0]

    def packs(self, state: StateSpec, was_packed: bool | None) -> bool:
        """Whether to compress a row. One that exists keeps its layout, and a new one follows the dynamic spec."""
        if was_packed is None and not state.owns_table:
            return packs_new_rows(self.dynamic_spec, state.computation, state.name)
        return bool(was_packed)

    def check_fits(self, state: StateSpec, key: StoredKey, payload: bytes, was_packed: bool | None) -> None:
        if not state.fits(payload, False) and not state.fits(payload, self.packs(state, was_packed)):
            raise UsageError(
                f"The value for {state.name_key(key)} is too large: it has {len(payload):,} bytes, and a cell "
                f"holds at most {limits.CELL_BYTES // limits.MIB} MiB. Split it over several keys."
            )
