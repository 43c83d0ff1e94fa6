"""Stopping a selection from another thread, even while it waits for a cluster to recover."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

from flowstate.errors import CancelledError

Page = TypeVar("Page")


class Cancellation:
    """A flag that any thread may raise, and that work looks at between its steps."""

    def __init__(self) -> None:
        self.is_asked = False

    def check(self) -> None:
        if self.is_asked:
            raise CancelledError("The selection was cancelled.")

    def watch(self, pages: Iterator[Page]) -> Iterator[Page]:
        """The same pages. While one is being fetched, `check_current` looks at this flag."""
        while True:
            self.check()
            outer = _current.set(self)
            try:
                page = next(pages)
            except StopIteration:
                return
            finally:
                _current.reset(outer)
            self.check()
            yield page


_current: ContextVar[Cancellation] = ContextVar("cancellation")


def check_current() -> None:
    """Raise CancelledError if the page that this thread is fetching is no longer wanted."""
    if cancellation := _current.get(None):
        cancellation.check()
