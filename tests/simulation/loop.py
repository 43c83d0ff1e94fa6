"""Simulated time, and the processes that take turns in it."""

import contextlib
import contextvars
import heapq
import itertools
import math
from dataclasses import dataclass, field

import greenlet

from tests.simulation import internals

# 2027-01-15, in Unix seconds.
EPOCH = 1_800_000_000


@dataclass(eq=False)
class Process:
    """One command, worker or job. A worker's `command` is the process that launched it, and any other's is itself."""

    name: str
    command: "Process" = None
    # The chance of a fault at one of its requests.
    risk: float = 0.0
    # The run that it is applying, to which its commits are credited.
    run: object = None
    # When it began to apply that, where, with what options, and the lease in the last window that it recorded.
    began: float = 0.0
    machine: str | None = None
    options: dict = field(default_factory=dict)
    window_lease: str | None = None
    read_spec_at: float = 0.0
    # If positive, it is cut short after that many more of the requests that decide a batch.
    countdown: int = 0
    is_alive: bool = True
    frozen_until: float = 0.0
    cut_off_until: float = 0.0
    main: "Thread" = None
    globals: tuple = internals.FRESH_GLOBALS
    # What is to happen when it ends, in whatever way.
    at_exit: list = field(default_factory=list)
    # Its `weakref.finalize` objects, which Python calls at an orderly exit.
    finalizers: list = field(default_factory=list)

    def __post_init__(self):
        self.command = self.command or self


class Thread(greenlet.greenlet):
    """A thread of a process. It runs until it sleeps."""

    def __init__(self, loop, process, work):
        super().__init__(work, loop.hub)
        self.loop, self.process = loop, process
        self.gr_context = contextvars.copy_context()
        self.has_ended, self.joiners = False, []
        # The number of the one alarm that may wake it.
        self.alarm = None

    def join(self, timeout=None):
        if not self.has_ended and not self.loop.is_closed:
            self.joiners.append(waiter := greenlet.getcurrent())
            self.loop.sleep(math.inf if timeout is None else timeout)
            self.joiners.remove(waiter)


class Loop:
    """A `flowstate.clock.Clock` in which time jumps to the next thread that is due. Nothing else orders them."""

    def __init__(self):
        self.time = 0.0
        self.hub = greenlet.getcurrent()
        self.is_closed = False
        self._threads, self._alarms, self._numbers = [], [], itertools.count()

    @property
    def process(self):
        """The one that is running, or None outside the loop."""
        return getattr(greenlet.getcurrent(), "process", None)

    def now_ns(self):
        return EPOCH * 10**9 + int(self.time * 1e9)

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        if self.is_closed:
            raise greenlet.GreenletExit
        thread, due = greenlet.getcurrent(), self.time + seconds
        if self._alarms and thread.process.frozen_until <= due < self._alarms[0][0]:
            self.time = due  # It would be the next to wake anyway.
        else:
            self._wake(thread, due)
            self.hub.switch()

    def in_background(self, work):
        return self._start_thread(self.process, work)

    def alarm(self, seconds, error):
        """No simulated script hangs, so a time limit is always met between two steps."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def every(self, seconds, work):
        def repeat():
            self.sleep(seconds)
            while lasts:
                work()
                self.sleep(seconds)

        lasts = True
        self.in_background(repeat)
        try:
            yield
        finally:
            lasts = False

    def start(self, process, work):
        def work_and_exit():
            work()
            with contextlib.suppress(KeyboardInterrupt):
                while process.finalizers:
                    process.finalizers.pop()()

        process.main = self._start_thread(process, work_and_exit)
        return process

    def kill(self, process):
        """As `kill -9` does: none of its threads runs again, not even a `finally`."""
        if process.is_alive:
            process.is_alive = False
            self._end(process.main)
            for action in process.at_exit:
                action()
        if process is self.process:
            self.hub.switch()

    def run(self, work):
        """Run `work` as a process, and all that it starts, until it ends. An error in any thread is raised here."""
        first = self.start(Process("the simulation"), work)
        while first.is_alive:
            due, number, thread = heapq.heappop(self._alarms)
            process = thread.process
            if number != thread.alarm or not process.is_alive:
                continue
            if due < process.frozen_until:
                self._wake(thread, process.frozen_until)
                continue
            self.time = due
            outer = internals.swap_globals(process.globals)
            try:
                thread.switch()
            finally:
                process.globals = internals.swap_globals(outer)
            if thread.dead:
                self.kill(process) if thread is process.main else self._end(thread)

    def close(self):
        """Unwind the threads that are left, so that they close their files."""
        self.is_closed = True
        for thread in self._threads:
            outer = internals.swap_globals(thread.process.globals)
            with contextlib.suppress(Exception):
                thread.throw()
            internals.swap_globals(outer)

    def _start_thread(self, process, work):
        self._threads.append(thread := Thread(self, process, work))
        self._wake(thread, self.time)
        return thread

    def _wake(self, thread, due):
        thread.alarm = next(self._numbers)
        if due < math.inf:
            heapq.heappush(self._alarms, (due, thread.alarm, thread))

    def _end(self, thread):
        thread.has_ended = True
        for waiter in thread.joiners:
            self._wake(waiter, self.time)
