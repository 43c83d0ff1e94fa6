"""A seeded simulation of writes under faults.

For a random plan, each kind of fault is injected at each request in turn. The run is then finished or
undone, with a second fault during that, and the tables are compared with a plain model. A command that is
killed or frozen has a process of its own. Every other plan uses the shared home, where each command comes
from a new, empty machine. In every other dozen plans, those that can be are in two parts.
`job_simulation.py` does the same to jobs.

    python -m tests.writing.simulation --plans 24 --seed 0
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import textwrap
import threading
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

from flowstate.applying import comparison
from flowstate.storage import retry
from tests import shop as sample
from tests.harness import WORDS, P, put_word, run_in_process
from tests.standin import Cluster, DropConnection, YtError, serve
from tests.standin.clock import Clock
from tests.standin.values import loads

FAULTS = [
    "lost request",
    "lost reply",
    "outage",
    "unmounted",
    "late commit",
    "kill before",
    "kill after",
    "interrupt",
    "start",
]
# These happen only to the first command.
FIRST_FAULTS = ["race", "freeze"]
OWN_PROCESS = ("kill before", "kill after", "interrupt", "freeze")
LEASE_IS_OVER = 31
RACED = -1000
SCRIPTS = {
    "increment": 'own.get()["n"] += 1',
    "rename": 'ctx.state("word-state-v2", key).set(own.get()); own.clear()',
    "to a table": 'ctx.computation("visits").external_state("totals", (key[0], 1))'
    '.set({"hits": own.get()["n"]}); own.clear()',
    "merge": 'ctx.state("word-state-v2", "sum").get_or_default({"n": 0})["n"] += own.get()["n"]; own.clear()',
}
COMMANDS = {"clear": ["clear", P, WORDS, "--all"], "set": ["set", P, WORDS, "--all", "--value", "{n=0}"]}
KINDS = [*SCRIPTS, *COMMANDS]
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "tenacity",
        "platformdirs",
        "orjson",
        "tests.harness",
        "flowstate.storage.cluster",
        "flowstate.pipeline",
        "flowstate.plan",
        "flowstate.history",
        "flowstate.planning.migrate",
        *(f"flowstate.cli.commands.{name}" for name in ("bulk", "runs", "writing")),
    ]
)
# The client tries to import this at every request. It is absent, and saying so spares a search of the path.
sys.modules.setdefault("library", None)


def model(kind, rows):
    """The groups of a plan, as {(state, key): new number}. None deletes."""
    if kind == "merge":
        return [{("v2", "sum"): sum(rows.values())} | dict.fromkeys(rows)]
    effects = {
        "increment": lambda key, number: {("v1", key): number + 1},
        "rename": lambda key, number: {("v1", key): None, ("v2", key): number},
        "to a table": lambda key, number: {("v1", key): None, ("table", key): number},
        "clear": lambda key, number: {("v1", key): None},
        "set": lambda key, number: {("v1", key): 0},
    }
    return [effects[kind](key, number) for (_, key), number in rows.items()]


def in_this_process(arguments, environment, batch_rows):
    with (
        patch.dict(os.environ, environment, clear=True),
        patch.object(retry, "clock", Clock()),
        patch.object(comparison, "BATCH_ROWS", batch_rows),
    ):
        done = run_in_process([*arguments, "--format", "json"])
    return done.status, done.out, done.err


def work(pipe):
    with contextlib.suppress(EOFError):
        while True:
            command = pipe.recv()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            outcome = in_this_process(*command)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            pipe.send(outcome)


class Worker:
    """A process that runs one command after another, until it gets a signal."""

    idle: ClassVar[list["Worker"]] = []

    def __init__(self):
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=work, args=(theirs,), daemon=True)
        self.is_signalled = False
        self.process.start()
        theirs.close()

    @classmethod
    def take(cls):
        return cls.idle.pop() if cls.idle else cls()

    def signal(self, number):
        self.is_signalled = True
        os.kill(self.process.pid, number)

    def run(self, *command):
        self.pipe.send(command)
        try:
            outcome = self.pipe.recv()
        except EOFError:
            outcome = "killed", "", ""
        if self.is_signalled or outcome[0] == "killed":
            self.pipe.close()
            self.process.join()
        else:
            self.idle.append(self)
        return outcome


class Schedule:
    """One plan on a fresh cluster, with one story of faults."""

    def __init__(self, seed, folder, address, cluster):
        chance = random.Random(seed)
        self.kind, self.is_shared = KINDS[seed // 2 % len(KINDS)], seed % 2 == 1
        self.batch_rows, self.is_saved = chance.randint(2, 4), chance.random() < 0.5
        self.has_parts = seed // (2 * len(KINDS)) % 2 == 1 and self.kind not in ("merge", "to a table")
        self.is_saved |= self.has_parts
        self.before = {("v1", f"k{index}"): chance.randint(1, 99) for index in range(chance.randint(3, 5))}
        self.groups = model(self.kind, self.before)
        self.folder = folder
        self.environment = {
            "YT_PROXY": address,
            "HOME": str(folder),
            "FLOWSTATE_HOME": str(folder / "home"),
            "YT_USE_TOKEN": "0",  # Otherwise the client looks for one at every request.
            "FLOWSTATE_TRACEBACK": "1",
            "FLOWSTATE_RETRY_SECONDS": "0.05",  # Three attempts.
            # A process asks for this patch only once, so that request would shift the positions of the others.
            "YT_APPLY_REMOTE_PATCH_AT_START": "none",
        }
        cluster.__init__()
        self.shop = sample.build(cluster)
        self.shop.states.rows.clear()
        self.shop.totals.rows.clear()
        for (_, key), number in self.before.items():
            self.shop.put_payload(
                "counter", "/word-state", [key], b"{n=%d}" % number, packed=chance.random() < 0.3
            )
        if self.is_shared:
            cluster.attributes[f"{P}/flowstate"] = {"flowstate_format_version": 1}
            cluster.checks_tablet_prerequisites = False
        self.held, self.raced, self.requests, self.log = [], None, [], []
        self.is_done = self.heirs_failure = None
        self.heir_at_work = threading.RLock()

    def tables(self):
        names = {"/word-state": "v1", "/word-state-v2": "v2"}
        rows = [(row["name"], row["key"][1]) for row in self.shop.states.rows.values()]
        found = {
            (names[name], key): loads(self.shop.payload("counter", name, key))["n"] for name, key in rows
        }
        return found | {("table", row["user"]): row["hits"] for row in self.shop.totals.rows.values()}

    def run(self, *arguments, fault=None, position=0):
        environment, self.requests = dict(self.environment), []
        if self.is_shared:
            environment["FLOWSTATE_HOME"] = tempfile.mkdtemp(dir=self.folder)
            arguments += ("--pipeline", P) if arguments[0] in ("history", "apply", "undo") else ()
        if fault in OWN_PROCESS:
            worker = Worker.take()
            self.arm(fault, position, worker)
            status, out, err = worker.run(arguments, environment, self.batch_rows)
            with (
                self.heir_at_work
            ):  # On a slow machine, the frozen request times out before its heir is done.
                pass
        else:
            self.arm(fault, position, None)
            status, out, err = in_this_process(arguments, environment, self.batch_rows)
        self.shop.cluster.advance(LEASE_IS_OVER)
        self.arm(None, 0, None)
        self.shop.set_run_state("stopped")
        self.log.append(f"{arguments[:2]} under {fault} at {position}: {status} {out} {err[-600:]}")
        assert status in (0, 3, 4, 6, 130, "killed") and (
            status != "killed" or fault in ("kill before", "kill after", "interrupt")
        )
        return status, [json.loads(line) for line in out.splitlines()]

    def arm(self, fault, position, worker):
        def before(request):
            self.requests.append(request.command)
            request.number = len(self.requests) - 1
            if request.command == "commit_transaction" and self.held and self.chance.random() < 0.5:
                self.land_late_commits()
            is_now = request.number == position
            if is_now and fault == "late commit" and request.command in ("commit_transaction", "set"):
                self.held.append(request)
            if is_now and fault == "freeze":
                self.take_over()
            if is_now and fault in ("kill before", "interrupt"):
                worker.signal(signal.SIGKILL if fault == "kill before" else signal.SIGINT)
            if is_now and fault == "start":
                self.shop.set_run_state("working")
            if is_now and fault == "race" and not self.raced:
                self.raced = self.chance.choice(list(self.before))
                put_word(self.shop, self.raced[1], b"{n=%d}" % RACED)
            if is_now and fault == "unmounted":
                raise YtError("Tablet is not mounted", 1702)
            is_cut_off = fault == "outage" or (
                fault == "late commit" and (self.stays_down or request.command == "abort_transaction")
            )
            if (is_now and fault in ("lost request", "late commit", "kill before")) or (
                is_cut_off and request.number >= position
            ):
                raise DropConnection

        def after(request):
            if getattr(request, "number", -1) == position and fault in ("lost reply", "kill after"):
                if fault == "kill after":
                    worker.signal(signal.SIGKILL)
                raise DropConnection

        self.stays_down = fault == "late commit" and self.chance.random() < 0.5
        self.shop.cluster.before, self.shop.cluster.after = before, after

    def take_over(self):
        """While the first writer's request is on its way, its lease ends and another machine recovers the run."""
        self.shop.cluster.advance(LEASE_IS_OVER)
        with self.heir_at_work:
            try:
                self.recover()
            except Exception as error:
                self.heirs_failure = error

    def land_late_commits(self):
        while self.held:
            with contextlib.suppress(YtError), self.shop.cluster._lock:
                self.shop.cluster._run_once(self.held.pop())

    def start(self, **fault):
        return self.write(*self.first_command(), **fault)

    def first_command(self):
        command = COMMANDS.get(self.kind) or ["migrate", P, WORDS, self.folder / "m.py"]
        body = f'own = ctx.state("word-state", key)\n{SCRIPTS.get(self.kind)}'
        (self.folder / "m.py").write_text(f"def migrate(ctx, key):\n{textwrap.indent(body, '    ')}\n")
        if self.is_saved:
            shared, own = self.folder.parent / "p.plan", self.folder / "p.plan"
            if not shared.exists():  # All the schedules of a plan start from the same rows.
                assert self.run(*command, "--plan", shared, *["--jobs", "2"] * self.has_parts)[0] == 0
            command = ["apply", shutil.copy(shared, own)]
        return command

    def write(self, *arguments, **fault):
        """Whatever happens, no group is torn, no raced value is lost, and no write is claimed that did not land."""
        start = self.tables()
        if self.has_parts:  # Only in one process does a position always mean the same request.
            arguments += ("--jobs", "2" if self.log[1:] and self.chance.random() < 0.1 else "1")
        status, lines = self.run(*arguments, "--commit", *["--skip-conflicts"] * bool(self.raced), **fault)
        now = self.tables()
        assert self.raced is None or now[self.raced] == RACED
        for group in self.groups:
            landed = {name: now.get(name) == new for name, new in group.items() if name != self.raced}
            assert all(is_new or now.get(name) == self.before.get(name) for name, is_new in landed.items())
            if self.kind == "merge":  # Its calls share a row, so it is split, with deletions last.
                assert landed["v2", "sum"] or not any(landed.values())
            else:
                assert len(set(landed.values())) <= 1
        if lines and not self.log[:-1] and not self.raced:
            changed = sum(now.get(name) != start.get(name) for name in now | start)
            claimed = sum(lines[0][effect] for effect in ("created", "updated", "deleted"))
            assert claimed == changed if status == 0 else claimed <= changed
        return status

    def play(self, fault, position, seed):
        self.chance = random.Random(seed)
        self.start(fault=fault, position=position)
        if self.heirs_failure:
            raise self.heirs_failure
        if self.is_done is None:
            self.recover()
        self.expect(self.is_done)

    def any_fault(self):
        return {
            "fault": self.chance.choice(FAULTS),
            "position": self.chance.randrange(44 if self.is_shared else 26),
        }

    def recover(self):
        """Finish or undo the run, if there is one yet."""
        goal, second = self.chance.choice(["finish", "undo", "undo and redo"]), self.any_fault()
        if not (runs := self.history()):
            return
        (run,) = runs
        if goal == "finish":
            self.write("apply", run, **second)
            assert self.write("apply", run) == 0 or self.raced
        else:
            undo = self.undo(run, second)
            if goal == "undo and redo" and not self.raced:
                self.expect(is_done=False)
                self.undo(undo, self.any_fault())
                assert self.write("apply", run) == 0
        self.is_done = goal == "finish" or (goal != "undo" and not self.raced)

    def undo(self, run, fault):
        self.write("undo", run, **fault)
        undos = [other for other, line in self.history().items() if line["undoes"] == run]
        status = self.write("apply", undos[0]) if undos else self.write("undo", run)
        history = self.history()
        assert (status == 0 and history[run]["status"] == "undone") or self.raced
        return next(other for other, line in history.items() if line["undoes"] == run)

    def history(self):
        return {line["run"]: line for line in self.run("history")[1]}

    def expect(self, is_done):
        self.land_late_commits()
        expected = dict(self.before)
        for group in self.groups if is_done else ():
            expected |= group
        skipped = next((group for group in self.groups if self.raced in group), {})
        found = {name: number for name, number in self.tables().items() if name not in skipped}
        assert found == {
            name: number for name, number in expected.items() if number is not None and name not in skipped
        }


def simulate(seed, share=1.0):
    """Play `share` of one plan's schedules, and return how many that was."""
    cluster, count, sampler = Cluster(), 0, random.Random(seed)
    with serve(cluster) as address, tempfile.TemporaryDirectory() as scratch:

        def new_schedule():
            return Schedule(seed, Path(tempfile.mkdtemp(dir=scratch)), address, cluster)

        clean = new_schedule()
        assert clean.start() == 0, clean.log
        requests = clean.requests
        clean.expect(is_done=True)
        for position, command in enumerate(requests):
            for fault in FAULTS + FIRST_FAULTS:
                # A race before planning would change the plan, and in a merge it would need split-groups.
                is_moot = {
                    "late commit": command not in ("commit_transaction", "set"),
                    "freeze": not clean.is_shared,
                    "race": not clean.is_saved or clean.kind == "merge",
                }
                if is_moot.get(fault) or sampler.random() > share * (
                    8 if command == "commit_transaction" else 1
                ):
                    continue
                schedule = new_schedule()
                try:
                    schedule.play(fault, position, f"{seed} {fault} {position}")
                except Exception as error:
                    raise AssertionError(
                        "\n".join([f"Plan {seed}, {schedule.kind}", *schedule.log])
                    ) from error
                count += 1
    return count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--plans", type=int, default=4 * len(KINDS))
    parser.add_argument("--share", type=float, default=1.0, help="of each plan's schedules")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    total = 0
    for plan in range(options.seed, options.seed + options.plans):
        total += simulate(plan, options.share)
        print(f"plan {plan}: {total} schedules so far, all equal to the model", flush=True)
