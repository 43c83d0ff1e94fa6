"""Limiting the rate of a run's transactions. If the run is kept in Cypress, each costs two writes to the master."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from flowstate import clock
from flowstate.runs.journal import Journal

# About how long a batch of the usual size takes to write.
_USUAL_SECONDS = 0.5
# The cap on `Pace.scale`. A job holds a whole batch in memory, and a transaction takes at most 100,000 rows.
_LARGEST_SCALE = 4


@dataclass(frozen=True)
class Pace:
    """One writer's rate limit, which keeps a run from overloading the cluster's master: a transaction per `seconds`."""

    seconds: float

    @classmethod
    def of(cls, journal: Journal, writers: int) -> Pace:
        """The rate limit for each of `writers` that write a run at once: an equal share of what its journal allows."""
        return cls(writers / journal.batches_a_second)

    @property
    def scale(self) -> int:
        """How many times the usual number of rows to put in a transaction, so that a rate-limited writer stays busy."""
        return min(max(math.ceil(self.seconds / _USUAL_SECONDS), 1), _LARGEST_SCALE)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Enforce the rate limit: make the block, one transaction, last at least `seconds`. An error does not wait."""
        ends_at = clock.monotonic() + self.seconds
        yield
        if (left := ends_at - clock.monotonic()) > 0:
            clock.sleep(left)
