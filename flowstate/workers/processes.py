"""Workers that are processes on this machine."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from flowstate.errors import StoreError
from flowstate.workers import portable
from flowstate.workers.elsewhere import Elsewhere, activity
from flowstate.workers.launch import Launch
from flowstate.workers.messages import BRIEFING, Briefing, Task
from flowstate.workers.shelves import LocalShelf, Shelf
from flowstate.writing.header import Header
from flowstate.writing.home import Home
from flowstate.writing.shared_home import SharedHome

Process = subprocess.Popen[bytes]

_EXIT_SECONDS = 3


class Processes(Elsewhere):
    """They write under this process's own lock or lease, and end when it does."""

    hold_the_run, see_local_files = False, True
    flags = ()

    def _new_shelf(self, header: Header) -> Shelf:
        return LocalShelf(self._folder.new_folder())

    def _start(self, task: Task, briefing: Briefing, inputs: Path, shelf: Shelf, home: Home | None) -> Launch:
        leases = list(home.leases) if isinstance(home, SharedHome) else []
        portable.save(replace(briefing, leases=leases), inputs / BRIEFING)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(self._folder.path),
        }

        def spawn(number: int) -> Process:
            process = subprocess.Popen(
                [sys.executable, "-m", "flowstate.workers.worker", f"{number}"],
                stdin=subprocess.PIPE,
                cwd=inputs,
                env=environment,
                pass_fds=[self._folder.descriptor, *self._surroundings.home.descriptors],
                start_new_session=True,  # Ctrl-C is for the launcher to act on.
            )
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                # A client's config may hold a token, so it goes through no file.
                pickle.dump(self._surroundings.client_config, process.stdin)
                process.stdin.flush()
            return process

        count = briefing.parts
        return _LocalLaunch(shelf, count, activity(type(task), count), home is not None, spawn, self.at_once)


class _LocalLaunch(Launch):
    """A process for each part, started as others end."""

    pauses = 0.03, 0.1

    def __init__(
        self,
        shelf: Shelf,
        count: int,
        activity: str,
        is_writing: bool,
        spawn: Callable[[int], Process],
        at_once: int,
    ) -> None:
        super().__init__(shelf, count, activity, is_writing)
        self._spawn = spawn
        self._at_once = at_once
        self._started: list[Process] = []

    def is_running(self, is_stopping: bool) -> bool:
        running = sum(process.poll() is None for process in self._started)
        waiting = range(0) if is_stopping else range(len(self._started), self.count)
        for number in waiting[: self._at_once - running]:
            self._started.append(self._spawn(number))
        return bool(running or waiting)

    def failure(self, silent: list[int]) -> Exception | None:
        for number in silent:
            if number < len(self._started) and (code := self._started[number].returncode) is not None:
                how = f"was ended by {signal.strsignal(-code)!r}" if code < 0 else f"exited with {code}"
                return StoreError(
                    f"The process for part {number + 1} of {self.count} {how}, and gave no result. "
                    "It may have run out of memory, or the script may have ended it."
                )
        return None

    def end(self, error: BaseException | None) -> None:
        """End each with whatever its script has started."""
        running = [process for process in self._started if process.returncode is None]
        try:
            if not self.is_writing:
                _ask_to_exit(running)
        finally:
            for process in running:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            for process in self._started:
                process.communicate()


def _ask_to_exit(processes: Sequence[Process]) -> None:
    """A process that is killed loses what its script has written to a file and not flushed."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
