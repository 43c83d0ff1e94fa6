"""Local workers that are forked from a process that has already imported what they need.

Importing is nine tenths of a small worker's life. A forked worker is still a process of its own, with the
arguments, folder, environment and descriptors that flowstate gave it, and it exits as any interpreter does.
"""

import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

_IMPORTED = ("applying", "planning", "reading", "runs", "storage", "values")
_NUMBER = struct.Struct("i")
_MOST_DESCRIPTORS = 64


class ForkServer:
    """The process that workers are forked from. It ends when this one does."""

    def __init__(self):
        self._socket, theirs = socket.socketpair()
        # The client reads its variables as it is imported, and those of one test must not reach the next.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("YT_")}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__], stdin=theirs, cwd=Path(__file__).parents[1], env=environment
            )

    def popen(self, arguments, *, stdin, cwd, env, pass_fds, start_new_session):
        """`subprocess.Popen`, for the one way in which flowstate calls it to start a worker."""
        assert (arguments[:2], stdin, start_new_session) == ([sys.executable, "-m"], subprocess.PIPE, True)
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
        reading, writing = os.pipe()
        socket.send_fds(ours, [b"."], [reading, 1, 2, *pass_fds])
        os.close(reading)
        ours.sendall(pickle.dumps((arguments[2:], cwd, dict(env), [0, 1, 2, *pass_fds])))
        return Forked(ours, os.fdopen(writing, "wb"))

    def close(self):
        self._socket.close()
        self._process.wait()


class Forked:
    """What flowstate uses of a `Popen`. The process's id comes down the `line`, and later its exit code."""

    def __init__(self, line, stdin):
        self._line, self.stdin, self.returncode = line, stdin, None
        self.pid = self._receive()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._line.settimeout(timeout and max(timeout, 0))
            try:
                self.returncode = self._receive()
            except (BlockingIOError, TimeoutError):
                raise subprocess.TimeoutExpired("a worker", timeout) from None
            self._line.close()
        return self.returncode

    def terminate(self):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def communicate(self):
        with contextlib.suppress(BrokenPipeError):
            self.stdin.close()
        self.wait()

    def _receive(self):
        return _NUMBER.unpack(self._line.recv(_NUMBER.size))[0]


def _serve():
    """Fork for each line that arrives. Only a worker returns, with its line."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, _reap)
    while received := socket.recv_fds(requests, 1, 1)[1]:
        line = socket.socket(fileno=received[0])
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if not (worker := os.fork()):
                return line
            try:  # Only a worker's parent can learn how it ended.
                line.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
            finally:
                os._exit(0)
        line.close()
    sys.exit()


def _reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _become_worker(line):
    """Take on all that `popen` sent, and run the module."""
    os.setsid()
    received = socket.recv_fds(line, 1, _MOST_DESCRIPTORS)[1]
    with line, line.makefile("rb") as file:
        sys.argv, folder, environment, numbers = pickle.load(file)
        line.sendall(_NUMBER.pack(os.getpid()))
    aside = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(*numbers, *received) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(aside, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = [str(folder), *environment["PYTHONPATH"].split(os.pathsep)]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for package in (importlib.import_module(f"flowstate.{name}") for name in _IMPORTED):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith(".arrow"):  # pyarrow starts threads, which a fork would lose.
                importlib.import_module(module.name)
    gc.freeze()  # Or each worker's collector would touch, and so copy, all of the memory.
    gc.enable()
    _become_worker(_serve())
