"""What readers that work by key range share: their workers, the ranges, and one report of all their bad rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from flowstate.errors import FlowStateError, UserCodeError
from flowstate.reporting import SHOWN_FOR_A_CAUSE, BadRows, Warnings, bad_rows_error
from flowstate.selecting import key_range
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_range import KeyRange
from flowstate.selecting.row_scan import RowScan
from flowstate.storage.store import Location, Store
from flowstate.workers.task import Runner


class Workers(Protocol):
    """The workers that a user has asked for, and into how many `parts` to cut their work."""

    @property
    def parts(self) -> int: ...

    def for_reading(self, job: str) -> AbstractContextManager[Runner]: ...

    def check_reaches(self, place: Location) -> None: ...


def cut(store: Store, scans: Iterable[RowScan], most: int) -> KeyRange:
    """Cut the keys of some scans into at `most` so many ranges, and give range 0, which knows all the cuts."""
    sources = [source for scan in scans for source in itertools.chain(*scan.every_source)]
    return key_range.cut(store, sources, most) if sources and most > 1 else KeyRange(0, 1, ())


def in_part(criteria: Criteria, first: KeyRange, number: int) -> Criteria:
    """A copy of `criteria` that takes only the key range `number`, by the cuts that `first` holds."""
    return replace(criteria, part=replace(first, number=number))


@dataclass
class HeldRows(BadRows):
    """The bad rows of one worker, kept to be reported later: a count for each cause, and the first few messages."""

    counts: dict[str, int] = field(default_factory=dict)
    messages: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def add(self, error: FlowStateError) -> None:
        self.counts[error.cause] = self.counts.get(error.cause, 0) + 1
        if self.counts[error.cause] <= SHOWN_FOR_A_CAUSE:
            self.messages.setdefault(error.cause, []).append(str(error))

    def raise_if_any(self, consequence: str = "") -> None:
        if self:
            raise bad_rows_error(len(self), False, consequence)


def report(parts: Iterable[HeldRows], consequence: str = "") -> None:
    """Warn of the first bad rows of all the workers, count the rest, and raise if there are any."""
    warnings = Warnings()
    for part in parts:
        for cause, messages in part.messages.items():
            for message in messages:
                warnings.add(cause, message)
            warnings.counts[cause] += part.counts[cause] - len(messages)
    warnings.count_the_rest()
    if counts := warnings.counts:
        raise bad_rows_error(counts.total(), counts.keys() == {UserCodeError.cause}, consequence)
