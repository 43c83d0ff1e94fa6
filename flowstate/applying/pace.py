"""How fast a run may be written. Each batch of a shared run costs two writes to the cluster's master."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from flowstate import clock
from flowstate.runs.journal import Journal

# About how long a batch of the usual size takes to write.
_USUAL_SECONDS = 0.5
# A job holds a whole batch in memory, and a transaction takes at most twenty usual ones.
_LARGEST_SCALE = 4


@dataclass(frozen=True)
class Pace:
    """One writer's share of the rate at which a run's batches may be written: a batch every so many `seconds`."""

    seconds: float

    @classmethod
    def of(cls, journal: Journal, writers: int) -> Pace:
        """The pace of each of so many writers, who work on the parts of one run at the same time."""
        return cls(writers / journal.batches_a_second)

    @property
    def scale(self) -> int:
        """How many times the usual number of rows a batch is to have, so that its time goes to work, not to waiting."""
        return min(max(math.ceil(self.seconds / _USUAL_SECONDS), 1), _LARGEST_SCALE)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Make the block, which writes one batch, last at least `seconds`. An error does not wait."""
        ends_at = clock.monotonic() + self.seconds
        yield
        if (left := ends_at - clock.monotonic()) > 0:
            clock.sleep(left)
