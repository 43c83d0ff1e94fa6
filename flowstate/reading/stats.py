"""`stats`: how many keys each state holds, and where its bytes are."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from flowstate.flow.keys import Key, StoredKey
from flowstate.reporting import warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import KeyedRow
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec

_LARGEST = 5


@dataclass(frozen=True)
class KeySize:
    """The stored size of one key's value."""

    key: Key
    bytes: int


@dataclass(frozen=True)
class SizeBucket:
    """How many keys are smaller than `below` bytes, and at least half that."""

    below: int
    keys: int


@dataclass(frozen=True)
class Stats:
    """What one state stores. Sizes are of the rows as they are packed."""

    state: str
    kind: str
    keys: int
    bytes: int
    largest: tuple[KeySize, ...]
    histogram: tuple[SizeBucket, ...]


class _Tally:
    """The running totals of one state."""

    def __init__(self, state: StateSpec) -> None:
        self.state = state
        self._bytes = 0
        self._by_bit_length: Counter[int] = Counter()
        self._largest: list[tuple[int, StoredKey]] = []

    def add(self, rows: Sequence[KeyedRow]) -> None:
        sizes = self.state.stored_sizes([row or {} for _, _, row in rows])
        sized = [(size, row[1]) for size, row in zip(sizes, rows, strict=True) if size]
        self._bytes += sum(sizes)
        self._by_bit_length.update(size.bit_length() for size, _ in sized)
        self._largest = heapq.nlargest(_LARGEST, self._largest + sized, itemgetter(0))

    def result(self) -> Stats:
        return Stats(
            self.state.label,
            self.state.kind,
            self._by_bit_length.total(),
            self._bytes,
            tuple(KeySize(self.state.public_key(key), size) for size, key in self._largest),
            tuple(SizeBucket(2**bits, keys) for bits, keys in sorted(self._by_bit_length.items())),
        )


def stats(catalog: Catalog, states: Sequence[str], criteria: Criteria) -> list[Stats]:
    """The totals of each state that holds rows, and of each that was named."""
    scope = names.scope(catalog, states, system=True)
    scan, tallies = Scan(catalog, scope, criteria), dict[str, _Tally]()
    for page in scan.all_rows():
        for state, rows in by_state(page).items():
            tallies.setdefault(state.label, _Tally(state)).add(rows)
    scan.finish()
    for state in names.labelled(catalog, scope) if states else ():
        if state.label not in tallies and not state.declared:
            warn(f"{state.label} holds no rows. Is it misspelt?")
        tallies.setdefault(state.label, _Tally(state))
    return [
        tallies[label].result() for label in sorted(tallies, key=lambda name: (name.startswith("/"), name))
    ]
