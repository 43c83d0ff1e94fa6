"""The one loop in which a launcher waits for its workers, wherever they are."""

from __future__ import annotations

import contextlib
import io
import math
import time
from abc import ABC, abstractmethod

from flowstate.reporting import added_up, warn
from flowstate.states.catalog import Catalog
from flowstate.storage.store import MissingError
from flowstate.workers import portable
from flowstate.workers.messages import KEYS_TO_REDO, OUTCOME, Outcome, raise_first_error
from flowstate.workers.shelves import Shelf
from flowstate.writing.conflict_report import ConflictReport

# How long workers get to end by themselves, once they have all answered or one writer has told the others to stop.
_GRACE_SECONDS = 10


class Launch(ABC):
    """One task under way, on each of `count` parts."""

    # The pause between two looks grows with the time gone by, from the first figure to the second.
    pauses: tuple[float, float]

    def __init__(self, shelf: Shelf, count: int, activity: str, is_writing: bool) -> None:
        self.shelf = shelf
        self.count = count
        self.activity = activity
        self.is_writing = is_writing
        self._outcomes: dict[int, Outcome] = {}
        self._progress: dict[int, tuple[int, float]] = {}

    @abstractmethod
    def is_running(self, is_stopping: bool) -> bool:
        """Whether any worker runs, or will."""

    @abstractmethod
    def failure(self, silent: list[int]) -> Exception | None:
        """Why these parts will never answer, if it is known that they will not."""

    @abstractmethod
    def end(self, error: BaseException | None) -> None:
        """Stop the workers that are left. `error` is what has interrupted the wait."""

    def wait(self, catalog: Catalog, report: ConflictReport) -> list[Outcome]:
        """The outcomes, in the order of the parts. Their warnings are given once, and the first error is raised."""
        try:
            failure = self._watch(catalog)
        except BaseException as error:
            self.end(error)
            raise
        self.end(None)
        outcomes = dict(sorted(self._outcomes.items()))
        for warning in added_up(warning for outcome in outcomes.values() for warning in outcome.warnings):
            warn(warning)
        for number, outcome in outcomes.items():
            report.found += outcome.conflicts
            if outcome.conflicts.are_skipped:
                self.shelf.read(number, KEYS_TO_REDO, report.keys_to_redo)
        raise_first_error(list(outcomes.values()))
        if failure and not self._is_stopping:
            raise failure
        return list(outcomes.values())

    @property
    def _is_stopping(self) -> bool:
        return any(outcome.stops_the_rest for outcome in self._outcomes.values())

    def _watch(self, catalog: Catalog) -> Exception | None:
        started, deadline = time.monotonic(), math.inf
        while True:
            is_running = self.is_running(self._is_stopping)
            self._collect()
            silent = [number for number in range(self.count) if number not in self._outcomes]
            failure, now = self.failure(silent) if silent else None, time.monotonic()
            if not silent or self._is_stopping:
                # A writer stops at the end of its batch, so that none is left in doubt.
                deadline = min(deadline, now + (_GRACE_SECONDS if self.is_writing or not silent else 0))
            if failure or not is_running or now >= deadline:
                return failure
            if not self.is_writing:
                catalog.cancellation.check()
            self._report(catalog)
            time.sleep(min(self.pauses[0] + (now - started) / 50, self.pauses[1]))

    def _collect(self) -> None:
        for number in self.shelf.published() - self._outcomes.keys():
            with contextlib.suppress(MissingError):  # Whoever else follows these workers has cleaned up.
                self.shelf.read(number, OUTCOME, data := io.BytesIO())
                self._outcomes[number] = portable.from_bytes(data.getvalue())

    def _report(self, catalog: Catalog) -> None:
        if catalog.progress:
            notes = self.shelf.notes()
            self._progress |= {int(name): tuple(note) for name, note in notes.items() if name.isdigit()}
            self._progress |= {number: (outcome.rows, 1.0) for number, outcome in self._outcomes.items()}
            rows, fractions = zip((0, 0.0), *self._progress.values(), strict=True)
            catalog.report(self.activity, sum(rows), sum(fractions) / self.count)
