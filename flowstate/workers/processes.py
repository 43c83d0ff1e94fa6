"""Running tasks in parallel worker processes on this machine."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import StoreError
from flowstate.reporting import Progress
from flowstate.storage.store import Store
from flowstate.workers import portable
from flowstate.workers.briefing import BRIEFING, CLAIM, TASK, Briefing
from flowstate.workers.launch import Launch
from flowstate.workers.private_folder import PrivateFolder
from flowstate.workers.shelves import LocalShelf
from flowstate.workers.task import Claim, Handle, Result, Runner, Task

Process = subprocess.Popen[bytes]

_EXIT_SECONDS = 3


@dataclass
class Processes(Runner):
    """The runner that starts a local process for each part of a task, `at_once` at a time.

    They share this process's right to write, and end when it does.
    """

    store: Store
    progress: Progress | None
    client_config: Any
    folder: PrivateFolder
    at_once: int

    def start(self, task: Task[Result], count: int, claim: Claim | None = None) -> Handle[Result]:
        inputs, shelf = self.folder.new_folder(), LocalShelf(self.folder.new_folder())
        packer = portable.Packer(shelf, "inputs", inputs, location=self.store.location)
        (inputs / TASK).write_bytes(packer.dumps(task))
        (inputs / CLAIM).write_bytes(packer.dumps(claim))
        briefing = Briefing(self.store.location, min(count, self.at_once), shelf.address)
        (inputs / BRIEFING).write_bytes(packer.dumps(briefing))
        shelf.publish(packer.box, packer.parcels)
        return _LocalLaunch(self, inputs, shelf, count, task.activity, claim)


class _LocalLaunch(Launch[Result]):
    """A handle on the local worker processes of one task. It starts further ones as others end."""

    pauses = 0.03, 0.1

    def __init__(
        self,
        runner: Processes,
        inputs: Path,
        shelf: LocalShelf,
        count: int,
        activity: str,
        claim: Claim | None,
    ) -> None:
        super().__init__(runner.store, runner.progress, shelf, count, activity, is_writing=claim is not None)
        self._runner = runner
        self._inputs = inputs
        self._inherited = [runner.folder.descriptor, *(claim.descriptors if claim else ())]
        self._started: list[Process] = []

    def _spawn(self, number: int) -> Process:
        paths = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(self._runner.folder.path),
        }
        process = subprocess.Popen(
            [sys.executable, "-m", "flowstate.workers.worker", f"{number}"],
            stdin=subprocess.PIPE,
            cwd=self._inputs,
            env=os.environ | paths,
            pass_fds=self._inherited,
            start_new_session=True,  # Ctrl-C is for the launcher to act on.
        )
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            # A client's config may hold a token, so it goes through no file.
            pickle.dump(self._runner.client_config, process.stdin)
            process.stdin.flush()
        return process

    def is_running(self, is_stopping: bool) -> bool:
        running = sum(process.poll() is None for process in self._started)
        waiting = range(0) if is_stopping else range(len(self._started), self.count)
        for number in waiting[: self._runner.at_once - running]:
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

    def abort(self, cause: BaseException | None = None) -> None:
        """End the worker processes that are still running, along with any that a user's script has started."""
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
    """Send SIGTERM to worker processes, and give them a few seconds to exit.

    Killing one outright would lose what its script has written to a file and not flushed.
    """
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
