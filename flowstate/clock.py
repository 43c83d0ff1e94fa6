"""The time, waiting, and work in the background. The simulator puts a clock of its own in `current`."""

from __future__ import annotations

import contextlib
import contextvars
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol


class Background(Protocol):
    """A handle on work that runs in the background, to wait for its end."""

    def join(self, timeout: float | None = None) -> None:
        """Wait until the work has ended, but at most `timeout` seconds."""


class Clock(Protocol):
    """The interface for telling the time, waiting and starting background work, which a simulator can replace.

    Each method is described at this module's function of the same name.
    """

    def now_ns(self) -> int: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def in_background(self, work: Callable[[], None]) -> Background: ...

    def every(self, seconds: float, work: Callable[[], None]) -> contextlib.AbstractContextManager[None]: ...

    def alarm(self, seconds: float, error: BaseException) -> contextlib.AbstractContextManager[None]: ...


class SystemClock:
    """The Clock of the real machine. Its threads are daemons, so that Ctrl-C never waits for a request."""

    def now_ns(self) -> int:
        return time.time_ns()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def in_background(self, work: Callable[[], None]) -> Background:
        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
        thread.start()
        return thread

    @contextlib.contextmanager
    def every(self, seconds: float, work: Callable[[], None]) -> Iterator[None]:
        has_ended = threading.Event()

        def repeat() -> None:
            while not has_ended.wait(seconds):
                work()

        threading.Thread(target=repeat, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()

    @contextlib.contextmanager
    def alarm(self, seconds: float, error: BaseException) -> Iterator[None]:
        def ring(*_: object) -> None:
            raise error

        # Only the main thread takes signals, and a program's own alarm is not ours to replace.
        is_free = signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
        if not is_free or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)


current: Clock = SystemClock()


def now() -> float:
    """The time in Unix seconds."""
    return current.now_ns() / 1e9


def now_ns() -> int:
    """The time in Unix nanoseconds."""
    return current.now_ns()


def monotonic() -> float:
    """Seconds from some fixed moment, for measuring a wait."""
    return current.monotonic()


def sleep(seconds: float) -> None:
    """Wait for this many seconds."""
    current.sleep(seconds)


def in_background(work: Callable[[], None]) -> Background:
    """Start `work` in the background. It sees the caller's context variables, and must catch its own errors."""
    return current.in_background(work)


def every(seconds: float, work: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """While the block lasts, do `work` in the background after each pause of this length."""
    return current.every(seconds, work)


def alarm(seconds: float, error: BaseException) -> contextlib.AbstractContextManager[None]:
    """Raise `error` in the block once it has lasted this long, even inside a user's code, where that can be done."""
    return current.alarm(seconds, error)
