"""Runs the command line, in this process or in its own, against the stand-in."""

import copy
import io
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from unittest.mock import patch

import pexpect

from flowstate.cli import boundary, main
from tests import shop as sample
from tests.standin.values import loads

P = sample.PATH
WORDS = "counter/word-state"
PROFILE = ("--proto", "profile.proto:shop.Profile")


@dataclass
class Done:
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode(errors="replace")


def run_in_process(arguments, stdin=b""):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        given = io.BytesIO(stdin)
        given.name = "<stdin>"
        kept_out = os.fdopen(os.dup(out.fileno()), "rb")  # A migration points stdout at stderr.
        with patch.multiple(sys, stdin=io.TextIOWrapper(given), stdout=out, stderr=err), kept_out:
            status = boundary.run(main.flowstate, list(map(str, arguments)))
            kept_out.seek(0)
            err.seek(0)
            return Done(status, kept_out.read(), err.read())


def program(arguments):
    """Python's own arguments, for a command with these. `tests/shortcuts.py` changes them for an operation."""
    return "-m", "flowstate"


class Cli:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, status=0, stdin=b"", **environment):
        with patch.dict(os.environ, environment):
            return _expect(run_in_process(arguments, stdin), status)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--format", "json", **options).stdout)

    def lines(self, *arguments, **options):
        return [
            json.loads(line) for line in self(*arguments, "--format", "json", **options).stdout.splitlines()
        ]

    def commit(self, *arguments, **options):
        return self.json(*arguments, "--commit", **options)

    def process(self, *arguments, status=0, python=None, preexec_fn=None, **environment):
        done = subprocess.run(
            [sys.executable, *(python or program(arguments)), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | environment,
            preexec_fn=preexec_fn,
            timeout=120,
        )
        return _expect(Done(done.returncode, done.stdout, done.stderr.decode()), status)

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, *program(arguments), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def terminal(self, *arguments, columns=100, **environment):
        return pexpect.spawn(
            sys.executable,
            ["-m", "flowstate", *arguments],
            env=os.environ | {"TERM": "xterm", "COLUMNS": str(columns)} | environment,
            dimensions=(40, columns),
            timeout=60,
        )

    def screen(self, *arguments, **options):
        with self.terminal(*arguments, **options) as child:
            return child.read().decode()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return name

    def home_files(self):
        return [path for path in (self.folder / "home").rglob("*") if path.is_file()]


def _expect(done, status):
    assert done.status in (status if isinstance(status, tuple) else [status]), (
        f"exit {done.status}\n{done.out[-800:]}\n{done.err[-2500:]}"
    )
    return done


def word(shop, key, name="/word-state"):
    payload = shop.payload("counter", name, key)
    return payload and loads(payload)


def put_word(shop, key, payload, name="/word-state"):
    """As a worker would now: an open transaction that writes this row will fail."""
    row = {"computation_id": "counter", "key": shop.key("counter", key), "name": name}
    shop.states.put(row | {"state": {"payload": payload}}, shop.cluster.timestamp())


def tally(summary):
    return {name: count for name, count in summary.items() if name not in ("run", "status") and count}


def contents(shop):
    tables = shop.cluster.tables.items()
    return {path: copy.deepcopy(dict(table.rows)) for path, table in tables if "flow_state" not in path}


def at(command, action, skip=0, times=1):
    """A fault hook: after `skip` requests for `command`, run or raise `action` at the next `times`."""

    def hook(request):
        hook.seen += request.command == command
        if request.command == command and skip < hook.seen <= skip + times:
            if isinstance(action, Exception):
                raise action
            action()

    hook.seen = 0
    return hook


def wait_until(is_so, seconds=90):
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)


def added(shop, count):
    """What has been added to the counts that `add_words` gave."""
    return {word(shop, f"w{number}")["count"] - number for number in range(count)}
