"""What parallel `check`, `export` and `snapshot` share: splitting keys into ranges, and reporting workers' bad rows."""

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
    """The processes or cluster jobs that share a parallel read, and how many key ranges (`parts`) to split it into."""

    @property
    def parts(self) -> int: ...

    def for_reading(self, job: str) -> AbstractContextManager[Runner]: ...

    def check_reaches(self, place: Location) -> None: ...


def cut(store: Store, scans: Iterable[RowScan], most: int) -> KeyRange:
    """Split the keys that some scans read into up to `most` ranges for workers.

    Returns the first range, which holds the boundaries of them all.
    """
    sources = [source for scan in scans for source in itertools.chain(*scan.every_source)]
    return key_range.cut(store, sources, most) if sources and most > 1 else KeyRange(0, 1, ())


def in_part(criteria: Criteria, first: KeyRange, number: int) -> Criteria:
    """Restrict a selection's `criteria` to one worker's key range: range `number`, by the boundaries in `first`."""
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
