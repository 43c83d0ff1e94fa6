"""What stands between the product and this machine while schedules are played."""

import contextlib
import fcntl
import gc
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
import weakref
from functools import partial
from pathlib import Path
from unittest.mock import patch

import greenlet

from flowstate import StoreError, clock
from flowstate.storage import connection
from tests.simulation import children, faults, internals
from tests.simulation.cluster import URL, MemoryTransport
from tests.simulation.commands import numbers_of
from tests.simulation.migrations import write_scripts

_IN_MEMORY = "/dev/shm"
_flock, _init_finalizer = fcntl.flock, weakref.finalize.__init__


class Sandbox(contextlib.ExitStack):
    """In its `with` block, the product's clock, cluster, chance and file locks are those of the current `world`.

    Homes and plans are real files, in a folder that is in memory where the machine has one.
    """

    def __enter__(self):
        internals.import_everything()
        self.world, self._lock_owners, self._finalizers = None, {}, []
        parent = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="simulation-", dir=parent)))
        write_scripts(self._root)
        self._folder = self._root / "schedule"
        environment = {"FLOWSTATE_RETRY_SECONDS": "0.5", "YT_PROXY": URL, "LOGNAME": "someone"}
        for replacement in [
            patch.dict(os.environ, environment, clear=True),
            patch.object(tempfile, "tempdir", str(self._folder)),
            patch.object(
                connection, "open_transport", lambda *_: MemoryTransport(partial(_deliver, self.world))
            ),
            patch.object(clock, "current", clock.current),
            patch.object(os, "urandom", random.randbytes),
            patch.object(os, "cpu_count", lambda: 2),
            patch.object(sys, "unraisablehook", partial(_unless_interrupted, sys.unraisablehook)),
            patch.object(os, "fsync", lambda descriptor: None),
            patch.object(
                subprocess, "Popen", lambda *given, **named: children.Child(self.world, *given, **named)
            ),
            patch.object(os, "killpg", children.killpg),
            patch.object(
                weakref.finalize, "__init__", lambda *given, **named: self._add_finalizer(*given, **named)
            ),
            patch.object(fcntl, "flock", self._lock),
            patch.object(logging.getLogger("flowstate"), "disabled", True),
            *internals.replacements(),
            *internals.watching_plans(lambda: self.world, numbers_of),
        ]:
            self.enter_context(replacement)
        # A finalizer may send a request, so cycles are collected only between schedules.
        gc.collect()
        gc.disable()
        self.callback(gc.enable)
        self.callback(random.setstate, random.getstate())
        return self

    @contextlib.contextmanager
    def schedule(self, seed, loop):
        """Give one schedule an empty folder, and clear up after it."""
        clock.current, import_path = loop, list(sys.path)
        gc.collect(0)
        random.seed(seed)
        self._folder.mkdir()
        try:
            yield self._folder
        finally:
            loop.close()
            # None may be left for later, when it would reach for a real cluster.
            while self._finalizers:
                self._finalizers.pop()()
            self.world = None
            self._lock_owners.clear()
            sys.path[:] = import_path
            shutil.rmtree(self._folder)

    def _add_finalizer(self, finalizer, *given, **named):
        _init_finalizer(finalizer, *given, **named)
        self._finalizers.append(finalizer)
        if process := clock.current.process:
            process.finalizers.append(finalizer)

    def _lock(self, file, operation):
        """`flock`, which waits in simulated time, and lets go when its process is killed."""
        loop = self.world.loop
        while True:
            try:
                _flock(file, operation | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if operation & fcntl.LOCK_NB:
                    raise
                loop.sleep(0.1)
        if isinstance(file, int):
            self._lock_owners[file] = loop.process
            loop.process.at_exit.append(partial(self._unlock, file, loop.process))

    def _unlock(self, descriptor, process):
        if self._lock_owners[descriptor] is process:
            with contextlib.suppress(OSError):  # It has been closed.
                _flock(descriptor, fcntl.LOCK_UN)


def _unless_interrupted(report, unraisable):
    """A process may get Ctrl-C, or be killed, in a finalizer. That needs no report."""
    if not isinstance(unraisable.exc_value, (KeyboardInterrupt, greenlet.GreenletExit)):
        report(unraisable)


def _deliver(world, request):
    if world.loop.is_closed or world.loop.process is None:
        raise StoreError("The process has ended.")
    return faults.deliver(world, request)
