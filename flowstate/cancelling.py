"""Stopping a selection from another thread, even while it waits for a cluster to recover."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from flowstate import clock
from flowstate.errors import CancelledError, StoreError

Page = TypeVar("Page")


class Cancellation:
    """A request to stop some work. Any thread may make it, and the work looks for it between its steps."""

    def __init__(self) -> None:
        self.is_asked = False

    def check(self) -> None:
        if self.is_asked:
            raise CancelledError("The selection was cancelled.")

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Let this cancellation stop the current thread's work during a `with` block, at each `check_current`."""
        self.check()
        outer = _current.set(self)
        try:
            yield
        finally:
            _current.reset(outer)

    def watch(self, pages: Iterator[Page]) -> Iterator[Page]:
        """Yield `pages` of results until the work is cancelled, and then raise CancelledError, even during a fetch."""
        while True:
            with self.watched():
                page = next(pages, None)
            if page is None:
                return
            self.check()
            yield page


@dataclass
class TimeLimit(Cancellation):
    """A limit on how long some work may take: at the `deadline`, on the monotonic clock, it stops with a StoreError."""

    deadline: float
    message: str

    def check(self) -> None:
        if clock.monotonic() >= self.deadline:
            raise StoreError(self.message)

    @contextlib.contextmanager
    def enforced(self) -> Iterator[None]:
        """End a `with` block with StoreError at the deadline: between its steps, or else in the middle of one."""
        try:
            with self.watched(), clock.alarm(self.deadline - clock.monotonic(), _TimeIsUp()):
                yield
        except _TimeIsUp:
            raise StoreError(self.message) from None


class _TimeIsUp(KeyboardInterrupt):
    """What a TimeLimit raises in the middle of a step. A script's own `except Exception` does not swallow it."""


_current: ContextVar[Cancellation] = ContextVar("cancellation")


def check_current() -> None:
    """Raise CancelledError if the work that this thread is doing is no longer wanted."""
    if cancellation := _current.get(None):
        cancellation.check()
