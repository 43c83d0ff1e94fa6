"""`stats`: how many keys each state holds, and where its bytes are."""

from __future__ import annotations

import heapq
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from flowstate.errors import UsageError
from flowstate.flow.keys import Key, StoredKey
from flowstate.reading.breakdowns import AgeBucket, ByAge, ByColumn, ByField, FieldSize, GroupSize
from flowstate.reporting import Warnings, did_you_mean, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.selecting.sources import KeyedRow
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Kind, StateSpec

_LARGEST = 5


@dataclass(frozen=True)
class KeySize:
    """The stored size of one key's value."""

    key: Key
    bytes: int


@dataclass(frozen=True)
class SizeBucket:
    """One bar of a histogram of sizes: how many `keys` are smaller than `below` bytes, and at least half that."""

    below: int
    keys: int


@dataclass(frozen=True)
class Stats:
    """How much one state stores, from `Pipeline.stats`. Sizes are of the packed rows, but for those of `fields`.

    `fields`, `ages` and `groups` are None unless they were asked for. If they are not `exact`, they are lower
    bounds: there were too many names to keep, or `fields` leaves out some `undecodable` rows.
    """

    state: str
    kind: Kind
    keys: int
    bytes: int
    largest: tuple[KeySize, ...]
    histogram: tuple[SizeBucket, ...]
    fields: tuple[FieldSize, ...] | None = None
    ages: tuple[AgeBucket, ...] | None = None
    groups: tuple[GroupSize, ...] | None = None
    exact: bool = True
    undecodable: int = 0


@dataclass
class _Tally:
    """The running totals of one state, and the breakdowns that were asked for."""

    state: StateSpec
    fields: ByField | None
    ages: ByAge | None
    groups: ByColumn | None

    def __post_init__(self) -> None:
        self._bytes = self._undecodable = 0
        self._by_bit_length: Counter[int] = Counter()
        self._largest: list[tuple[int, StoredKey]] = []

    def add(self, rows: Sequence[KeyedRow], warnings: Warnings) -> None:
        sizes = self.state.stored_sizes([row or {} for _, _, row in rows])
        sized = [(size, row[1]) for size, row in zip(sizes, rows, strict=True) if size]
        self._bytes += sum(sizes)
        self._by_bit_length.update(size.bit_length() for size, _ in sized)
        self._largest = heapq.nlargest(_LARGEST, self._largest + sized, itemgetter(0))
        if self.ages:
            self.ages.add(rows, sizes)
        if self.groups:
            self.groups.add(rows, sizes)
        for error in self.fields.add(rows) if self.fields else ():
            warnings.add(error.cause, str(error))
            self._undecodable += 1

    def result(self) -> Stats:
        return Stats(
            self.state.label,
            self.state.kind,
            self._by_bit_length.total(),
            self._bytes,
            tuple(KeySize(self.state.public_key(key), size) for size, key in self._largest),
            tuple(SizeBucket(2**bits, keys) for bits, keys in sorted(self._by_bit_length.items())),
            self.fields.result() if self.fields else None,
            self.ages.result() if self.ages else None,
            self.groups.result() if self.groups else None,
            not self._undecodable and all(part.is_exact for part in (self.fields, self.groups) if part),
            self._undecodable,
        )


def stats(
    catalog: Catalog, states: Sequence[str], criteria: Criteria, fields: bool, ages: bool, by: str | None
) -> list[Stats]:
    """Count the selected keys and their bytes, for each state that holds rows and each that was named."""
    scope, now = names.scope(catalog, states, system=True), time.time()
    scan, tallies, warnings = Scan(catalog, scope, criteria, stamped=ages), dict[str, _Tally](), Warnings()
    if by is not None and by not in scan.key_columns:
        raise UsageError(f'No key here has a column "{by}". {did_you_mean(by, scan.key_columns)}')
    # As in a scan of several states, nobody has claimed that each of them is YSON.
    is_survey = not states or any(map(names.is_several, states))

    def tally(state: StateSpec) -> _Tally:
        if state.label not in tallies:
            takes_raw = fields and is_survey and state.named_codec(catalog.choices) is None
            tallies[state.label] = _Tally(
                state,
                ByField(state, scan.codec(state), takes_raw) if fields else None,
                ByAge(now) if ages else None,
                ByColumn(state, by) if by in state.key.names else None,
            )
        return tallies[state.label]

    for page in scan.all_rows():
        for state, rows in by_state(page).items():
            tally(state).add(rows, warnings)
    warnings.count_the_rest()
    scan.finish()
    for state in names.labelled(catalog, scope) if states else ():
        if state.label not in tallies and not state.declared:
            warn(f"{state.label} holds no rows. Is it misspelt?")
        tally(state)
    return [
        tallies[label].result() for label in sorted(tallies, key=lambda name: (name.startswith("/"), name))
    ]
