"""The loop that waits for workers in other processes, local or on the cluster, and collects their answers."""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod

from flowstate import cancelling, clock
from flowstate.reporting import Progress, added_up, counted, warn
from flowstate.storage.store import MissingError, Store
from flowstate.workers import portable
from flowstate.workers.briefing import ANSWER, Answer, first_error
from flowstate.workers.shelves import Shelf
from flowstate.workers.task import Handle, Result

# How long workers get to end by themselves, once they have all answered or one writer has told the others to stop.
_GRACE_SECONDS = 10


class Launch(Handle[Result]):
    """A handle on a task that `count` worker processes are running. It polls the folder `shelf` for their answers."""

    # The shortest and the longest pause between polls, in seconds. The pause grows with the time gone by.
    pauses: tuple[float, float]

    def __init__(
        self,
        store: Store,
        progress: Progress | None,
        shelf: Shelf,
        count: int,
        activity: str,
        is_writing: bool,
    ) -> None:
        self.results = {}
        self.count = count
        self.activity = f"{activity} {counted(count, 'part')}"
        self.is_writing = is_writing
        self._store = store
        self._progress = progress
        self._shelf = shelf
        self._answers: dict[int, Answer] = {}
        self._rows_and_fractions: dict[int, tuple[int, float]] = {}

    @abstractmethod
    def is_running(self, is_stopping: bool) -> bool:
        """Whether any worker is still running, or is yet to start. `is_stopping` means that no more should start."""

    @abstractmethod
    def failure(self, silent: list[int]) -> Exception | None:
        """The error that explains why the workers numbered in `silent` will never answer. None if they still may."""

    def wait(self) -> None:
        try:
            failure = self._watch()
        except BaseException as error:
            self.abort(error)
            raise
        self.abort()
        answers = [answer for _, answer in sorted(self._answers.items())]
        for warning in added_up(warning for answer in answers for warning in answer.warnings):
            warn(warning)
        if first := first_error(answers):
            raise first
        if failure and not self._is_stopping:
            raise failure

    @property
    def _is_stopping(self) -> bool:
        return any(answer.stops_the_rest for answer in self._answers.values())

    def _watch(self) -> Exception | None:
        started, deadline = clock.monotonic(), math.inf
        while True:
            is_running = self.is_running(self._is_stopping)
            self._collect()
            silent = [number for number in range(self.count) if number not in self._answers]
            failure, now = self.failure(silent) if silent else None, clock.monotonic()
            if not silent or self._is_stopping:
                # A writer stops at the end of its batch, so that none is left in doubt.
                deadline = min(deadline, now + (_GRACE_SECONDS if self.is_writing or not silent else 0))
            if failure or not is_running or now >= deadline:
                return failure
            if not self.is_writing:
                cancelling.check_current()
            self._report()
            clock.sleep(min(self.pauses[0] + (now - started) / 50, self.pauses[1]))

    def _collect(self) -> None:
        for number in sorted(self._shelf.published() - self._answers.keys()):
            with contextlib.suppress(MissingError):  # Whoever else follows these workers has cleaned up.
                answer = self._answers[number] = portable.from_bytes(
                    self._shelf.read(number, ANSWER), self._store
                )
                if answer.error is None:
                    self.results[number] = answer.result

    def _report(self) -> None:
        if self._progress:
            known, notes = self._rows_and_fractions, self._shelf.notes()
            known |= {int(name): tuple(note) for name, note in notes.items() if name.isdigit()}
            known |= {number: (answer.rows, 1.0) for number, answer in self._answers.items()}
            rows, fractions = zip((0, 0.0), *known.values(), strict=True)
            self._progress(self.activity, sum(rows), sum(fractions) / self.count)
