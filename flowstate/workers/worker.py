"""The worker program, local or on the cluster, which runs one part of a task and publishes its result.

It starts in the folder of its input files.
"""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowstate import clock, reporting
from flowstate.errors import FlowStateError, RefusedError
from flowstate.reporting import Tally, spelled
from flowstate.storage.opening import reopen_store
from flowstate.storage.store import LeaseLostError, Store
from flowstate.tuning import tune_interpreter
from flowstate.workers import portable
from flowstate.workers.briefing import ANSWER, BRIEFING, CLAIM, STOP, TASK, Answer, Briefing
from flowstate.workers.shelves import ClusterShelf, LocalShelf, Shelf
from flowstate.workers.start_job import SHIPPED
from flowstate.workers.task import Holding, Job

# All the workers together note their progress about this often. On a cluster, each note is a master write.
_NOTES_A_SECOND = 8


class Worker(Job):
    """A worker process's job: to run part `number` of the task whose files are in `inputs`, and publish the result."""

    def __init__(self, inputs: Path, number: int, client_config: Any) -> None:
        self._inputs = inputs
        self._briefing: Briefing = portable.from_bytes((inputs / BRIEFING).read_bytes())
        super().__init__(
            number,
            None,
            self._note_progress,
            has_waited=True,
            client_config=client_config,
            at_once=self._briefing.at_once,
        )
        self._is_on_cluster, address = self._briefing.proxy is not None, self._briefing.shelf
        self._root = str(inputs / SHIPPED) if self._is_on_cluster else ""
        cypress = self._store.cypress if self._is_on_cluster else None
        self._shelf: Shelf = ClusterShelf(cypress, address) if cypress else LocalShelf(Path(address))
        self._rows, self._fraction, self._noted_at = 0, 0.0, 0.0

    @cached_property
    def _store(self) -> Store:
        """The pipeline or snapshot that the launching process works on, opened again in this worker.

        A local worker opens it only when it reads its task, so that a failure to do so is reported as its answer.
        """
        location, proxy = self._briefing.location, self._briefing.proxy
        try:
            store = reopen_store(replace(location, cluster=proxy or location.cluster), self.client_config)
        except RefusedError:
            if not location.snapshot_id:
                raise
            raise RefusedError(
                f"{location.path} was replaced while it was in use. Run the command again."
            ) from None
        store.location = location  # Messages name the cluster as the user knows it.
        return store

    def act_as_launcher(self) -> None:
        """Give this worker the working folder, import path and logging of the process that launched it."""
        briefing = self._briefing
        Path(folder := self._root + briefing.working_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        sys.path += [self._root + folder for folder in briefing.import_path]
        if briefing.proxy:
            os.environ.setdefault("YT_PROXY", briefing.proxy)  # For a script that has a client of its own.
        if briefing.is_verbose:
            logging.basicConfig(format=f"> part {self.number + 1}: %(message)s")
            logging.getLogger("flowstate.requests").setLevel(logging.DEBUG)

    def run(self) -> None:
        """Run this worker's part of the task and publish the result, unless an earlier job has already done so."""
        if not self._is_on_cluster:
            # The launcher's own claim, if the task writes.
            self.claim = portable.from_bytes((self._inputs / CLAIM).read_bytes())
            self._answer(())
        elif transaction := self._briefing.transaction:  # A job that writes no run ends with its launcher.
            self._answer([transaction])
        else:  # A job that writes a run outlives its launcher, and takes its part's own lease.
            holding: Holding = self._read(CLAIM)
            with holding.lease_of_part(self.number) as self.claim:
                if self.claim:
                    self._answer(self.claim.ids)

    def should_stop(self) -> bool:
        # A stop note with this part's own number is from an earlier job that died before it answered.
        # This job goes on, to find out why.
        return bool(self._shelf.notes().get(STOP, self.number) != self.number)

    def _read(self, name: str) -> Any:
        data = (self._inputs / name).read_bytes()
        return portable.from_bytes(data, self._store, self.progress, self._inputs, self._root)

    def _answer(self, leases: Sequence[str]) -> None:
        """Run the task, and publish its result or error for the launcher.

        If one of the `leases` ends first, nothing is published, and the work is left to another job.
        """
        if self.number in self._shelf.published():
            return
        warnings: list[str | Tally] = []
        packer = portable.Packer(self._shelf, f"{self.number}")
        with reporting.heard_by(reporting.Listener(warnings.append, print, self._briefing.is_command_line)):
            try:
                task = self._read(TASK)
                result = task.run(self)
                answer = Answer(self._rows, warnings, task.stops_the_rest(result), result)
                data = packer.dumps(answer)
            except Exception as error:
                if self._is_on_cluster and isinstance(error, LeaseLostError):
                    raise
                is_for_bad_rows = isinstance(error, FlowStateError) and error.bad_rows
                answer = Answer(self._rows, warnings, not is_for_bad_rows, error=self._with_advice(error))
                data = packer.dumps(answer)
        if answer.stops_the_rest and self.claim:  # First, since a job that finds an answer does nothing more.
            self._shelf.note(STOP, self.number, leases)
        self._shelf.publish(packer.box, packer.parcels | {ANSWER: data}, leases)

    def _with_advice(self, error: Any) -> Any:
        lacks_a_file = "No module named" in str(error) or "No such file" in str(error)
        if not (self._is_on_cluster and lacks_a_file and isinstance(error, FlowStateError)):
            return error
        ship = spelled("Operation(ship=…)", "--ship PATH")
        return error.wrapped(
            after=f"\nJobs get the Python and .proto files beside the script. Send more with {ship}."
        )

    def _note_progress(self, activity: str, rows: int, fraction: float | None) -> None:
        """Publish this worker's progress for the launcher to show, at a limited rate.

        A task may count several things, each from zero, so the highest count so far is the one published.
        """
        self._rows, self._fraction = max(rows, self._rows), fraction or self._fraction
        if clock.monotonic() - self._noted_at > self.at_once / _NOTES_A_SECOND:
            self._shelf.note(f"{self.number}", [self._rows, self._fraction])
            self._noted_at = clock.monotonic()


def _tie_to_launcher() -> Any:
    """Arrange for this worker, and any process that its script starts, to end when its launcher dies or says so.

    Stdin is a pipe from the launcher, which a script must not read. Returns the yt client's config, which comes on it.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    client_config = pickle.load(pipe)

    def watch() -> None:
        os.read(pipe.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    return client_config


def main() -> None:
    """Run a worker: as a local process if its part's number is the argument, and otherwise as a job on the cluster."""
    tune_interpreter()
    logging.getLogger("Yt").disabled = "YT_LOG_LEVEL" not in os.environ
    number, client_config = (
        (sys.argv[1], _tie_to_launcher()) if sys.argv[1:] else (os.environ["YT_JOB_COOKIE"], None)
    )
    try:
        worker = Worker(Path.cwd(), int(number), client_config)
        worker.act_as_launcher()
        worker.run()
    except FlowStateError as error:
        sys.exit(f"Error: {error}")
    finally:
        # Nothing may cut short the closing of a script's files.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


if __name__ == "__main__":
    main()
