"""Local workers: what `subprocess.Popen` gives in a schedule."""

import io
import signal
from functools import partial
from pathlib import Path

from flowstate import FlowStateError
from tests.simulation import internals
from tests.simulation.loop import Process


class Child:
    """A worker that is a simulated process, and dies with its launcher. Any other program is not run at all."""

    def __init__(self, world, arguments, cwd=None, **_):
        self.stdin = _Pipe()
        self._loop, self._exit_code = world.loop, -signal.SIGKILL
        self._process = None
        if internals.WORKER_MODULE in arguments:
            launcher, number = world.loop.process, int(arguments[-1])
            self._process = Process(
                f"worker {number} of {launcher.name}", launcher, launcher.risk, launcher.run
            )
            world.start(self._process, partial(self._work, Path(cwd), number))
            launcher.at_exit.append(self.terminate)

    @property
    def pid(self):
        """It is only ever given to `killpg`, below."""
        return self

    @property
    def returncode(self):
        return None if self._process.is_alive else self._exit_code

    def poll(self):
        return self.returncode

    def terminate(self):
        self._loop.kill(self._process)

    def wait(self, timeout=None):
        self._process.main.join(timeout)

    def communicate(self, given=None):
        if self._process:
            self.wait()

    def _work(self, inputs, number):
        try:
            internals.run_worker(inputs, number)
            self._exit_code = 0
        except FlowStateError:
            self._exit_code = 1


def killpg(child, signal_number):
    child.terminate()


class _Pipe(io.BytesIO):
    def fileno(self):
        return -1
