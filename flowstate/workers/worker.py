"""One worker: a process that does one task on one part, and answers. It starts in the folder of its inputs."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowstate import reporting
from flowstate.errors import FlowStateError, StoreError
from flowstate.planning import replay
from flowstate.planning.planner import Planned
from flowstate.reading import review
from flowstate.reporting import Tally, spelled
from flowstate.states.catalog import Catalog
from flowstate.storage.opening import reopen_store
from flowstate.storage.store import LeaseLostError, Store
from flowstate.tuning import tune_interpreter
from flowstate.workers import portable
from flowstate.workers.messages import (
    BRIEFING,
    KEYS_TO_REDO,
    OUTCOME,
    PART,
    STOP,
    TASK,
    Briefing,
    Outcome,
    PlanPart,
    UndoPart,
    described,
)
from flowstate.workers.shelves import ClusterShelf, LocalShelf, Shelf
from flowstate.workers.start_job import SHIPPED
from flowstate.writing import gate
from flowstate.writing.briefs import brief_of
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.holds import Hold
from flowstate.writing.local_home import LocalHome
from flowstate.writing.run_file import APPLIED, RunFile, as_file
from flowstate.writing.shared_home import SharedHome, home_of
from flowstate.writing.shared_part import BRIEF, download
from flowstate.writing.steps import WritePart

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress

_SECONDS_BETWEEN_TRIES = 1.0
# All the workers together note their progress about this often. On a cluster, each note is a master write.
_NOTES_A_SECOND = 8


class _StoppedError(Exception):
    """Another part has failed."""


class Worker:
    """The worker for part `number`."""

    def __init__(self, inputs: Path, number: int, client_config: Any) -> None:
        self._inputs = inputs
        self._number = number
        self._client_config = client_config
        self._briefing: Briefing = portable.load(inputs / BRIEFING)
        self._is_job = self._briefing.proxy is not None
        self._root = str(inputs / SHIPPED) if self._is_job else ""
        self._is_writing = False
        self._rows, self._fraction, self._noted_at = 0, 0.0, 0.0
        self._report = ConflictReport()
        # The files that it will publish, and what keeps them until then.
        self._files: dict[str, Path] = {}
        self._temporary = contextlib.ExitStack()

    def run(self) -> None:
        briefing = self._briefing
        Path(folder := self._root + briefing.working_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        sys.path += [self._root + folder for folder in briefing.import_path]
        if briefing.proxy:
            os.environ.setdefault("YT_PROXY", briefing.proxy)  # For a script that has a client of its own.
        if briefing.is_verbose:
            logging.basicConfig(format=f"> part {self._number + 1}: %(message)s")
            logging.getLogger("flowstate.requests").setLevel(logging.DEBUG)
        if briefing.hold:
            self._answer_under_a_lease(briefing.hold)
        elif self._number not in self._shelf.published():
            self._answer(briefing.leases)

    def _answer_under_a_lease(self, hold: Hold) -> None:
        """An earlier job of this part may have died with the lease, or may still be at work."""
        operations = self._home.operations
        while True:
            with operations.lease_of_part(hold, self._number) as lease:
                live = operations.live(self._briefing.first_run)
                if not (live and live[0] == hold) or self._number in self._shelf.published():
                    return
                if lease:
                    self._answer([lease])
                    return
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _answer(self, leases: Sequence[str]) -> None:
        warnings: list[str | Tally] = []
        with (
            self._temporary,
            reporting.heard_by(reporting.Listener(warnings.append, print, self._briefing.is_command_line)),
        ):
            outcome = self._outcome(leases)
            outcome = replace(
                outcome,
                rows=self._rows,
                warnings=[self._as_launched(one) if isinstance(one, str) else one for one in warnings],
                conflicts=self._report.found,
            )
            self._new_file(OUTCOME).write_bytes(portable.to_bytes(outcome))
            self._shelf.publish(self._number, self._files, leases)
        if outcome.stops_the_rest and self._is_writing:
            self._shelf.note(STOP, True)

    def _outcome(self, leases: Sequence[str]) -> Outcome:
        try:
            return self._do_task(leases)
        except _StoppedError:
            return Outcome()
        except Exception as error:
            if self._is_job and isinstance(error, LeaseLostError):
                raise  # The part is another job's to finish, and to answer for.
            kind, message = described(error)
            if self._is_job and ("No module named" in message or "No such file" in message):
                ship = spelled("Operation(ship=…)", "--ship PATH")
                message += f"\nJobs get the Python and .proto files beside the script. Send more with {ship}."
            bad_rows = error.bad_rows if isinstance(error, FlowStateError) else 0
            return Outcome(
                error=(kind, self._as_launched(message)), bad_rows=bad_rows, stops_the_rest=not bad_rows
            )

    def _do_task(self, leases: Sequence[str]) -> Outcome:
        catalog, task = portable.load(self._inputs / TASK, self._store, self._note_progress, self._root)
        if isinstance(task, PlanPart):
            keys = replace(task.first, number=self._number) if task.first.count > 1 else None
            planner = replace(task.planner, criteria=replace(task.planner.criteria, part=keys))
            planned = planner.plan(task.header)
            planned.part.describe_as(keys and keys.describe())
            return self._with_part(planned, planner.catalog)
        if isinstance(task, UndoPart):
            return self._with_part(Planned(replay.invert(self._part(), task.header)), catalog)
        if isinstance(task, WritePart):
            return self._write(task, catalog, leases)
        task(self._part(), catalog, self._report)
        return Outcome()

    def _with_part(self, planned: Planned, catalog: Catalog) -> Outcome:
        part = planned.part
        review.count_for_preview(part, catalog.choices)
        if self._is_job:
            self._files[PART + BRIEF] = self._temporary.enter_context(as_file(brief_of(part), part.version))
            part.number_in_writing_order()
        self._files[PART] = self._temporary.enter_context(part.as_file())
        return Outcome(doubts=planned.doubts, reads_outside=planned.reads_outside)

    def _write(self, step: WritePart, catalog: Catalog, leases: Sequence[str]) -> Outcome:
        self._is_writing = True
        self._stop_if_told()
        with self._home.fenced_by(*leases) if leases else contextlib.nullcontext():
            part = self._part()
            if part.size and part.status != APPLIED:  # It may have waited long for its turn.
                gate.check_run_state(self._store, step.options)
            step(part, catalog, self._report)
        if self._report.found.are_skipped:
            self._report.keys_to_redo.seek(0)
            with self._new_file(KEYS_TO_REDO).open("wb") as copy:
                shutil.copyfileobj(self._report.keys_to_redo, copy)
        return Outcome(stops_the_rest=step.stops_the_rest(len(self._report)))

    def _note_progress(self, activity: str, rows: int, fraction: float | None) -> None:
        self._rows, self._fraction = rows, fraction or self._fraction
        if time.monotonic() - self._noted_at > self._briefing.parts / _NOTES_A_SECOND:
            self._shelf.note(f"{self._number}", [self._rows, self._fraction])
            self._noted_at = time.monotonic()
        if self._is_writing and self._fraction < 1:
            self._stop_if_told()

    def _stop_if_told(self) -> None:
        if STOP in self._shelf.notes():
            raise _StoppedError

    def _as_launched(self, message: str) -> str:
        """A message with its paths as they are on the launcher's machine."""
        return message.replace(self._root, "") if self._root else message

    def _new_file(self, name: str) -> Path:
        self._files[name] = Path(self._temporary.enter_context(tempfile.TemporaryDirectory()), name)
        return self._files[name]

    def _part(self) -> RunFile:
        place = self._briefing.places[self._number]
        if place.run:
            return self._home.open(place.run).files[self._number]
        return (
            RunFile(partial(download, self._cypress, place.node))
            if place.node
            else RunFile.open(Path(place.path))
        )

    @cached_property
    def _store(self) -> Store:
        location = self._briefing.location
        store = reopen_store(
            replace(location, cluster=self._briefing.proxy or location.cluster), self._client_config
        )
        store.location = location  # Messages name the cluster as the user knows it.
        return store

    @property
    def _cypress(self) -> Cypress:
        assert self._store.cypress is not None
        return self._store.cypress

    @cached_property
    def _home(self) -> SharedHome:
        home = home_of(self._store, LocalHome(Path(self._root + self._briefing.home)))
        if not isinstance(home, SharedHome):
            raise StoreError(f"The folder that keeps the runs of {self._store.location} is gone.")
        return home

    @cached_property
    def _shelf(self) -> Shelf:
        address = self._briefing.shelf
        return ClusterShelf(self._cypress, address) if self._is_job else LocalShelf(Path(address))


def _tie_to_launcher() -> Any:
    """End this process, and any that its script starts, when its launcher is gone or says so.

    Returns the client's config.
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
    """With a part's number for an argument it is a local process, and with none it is a job."""
    tune_interpreter()
    logging.getLogger("Yt").disabled = "YT_LOG_LEVEL" not in os.environ
    number, client_config = (
        (sys.argv[1], _tie_to_launcher()) if sys.argv[1:] else (os.environ["YT_JOB_COOKIE"], None)
    )
    try:
        Worker(Path.cwd(), int(number), client_config).run()
    except FlowStateError as error:
        sys.exit(f"Error: {error}")
    finally:
        signal.signal(
            signal.SIGTERM, signal.SIG_IGN
        )  # Nothing may cut short the closing of a script's files.


if __name__ == "__main__":
    main()
