"""What local processes and an operation's jobs have in common: each is told a task, and answers on a shelf."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from flowstate.planning.independence import check_independent
from flowstate.planning.once import Once
from flowstate.planning.planner import Planner
from flowstate.reporting import counted, is_command_line, warn
from flowstate.selecting import key_range
from flowstate.states.catalog import Catalog
from flowstate.values.codecs import Codecs
from flowstate.workers import portable
from flowstate.workers.launch import Launch
from flowstate.workers.messages import TASK, Briefing, Place, PlanPart, Task, UndoPart
from flowstate.workers.options import Surroundings
from flowstate.workers.private_folder import PrivateFolder
from flowstate.workers.shelves import Shelf
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.header import Header
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import RunFile
from flowstate.writing.shared_part import SharedPart
from flowstate.writing.steps import CheckPart, Wait, WritePart

_ACTIVITIES = {PlanPart: "Planning", UndoPart: "Planning", CheckPart: "Checking", WritePart: "Writing"}


def activity(kind: type, parts: int) -> str:
    return f"{_ACTIVITIES[kind]} {counted(parts, 'part')}"


class Elsewhere(ABC):
    """Workers in other processes. `at_once` is set for each use: how many run together, or how many parts to plan."""

    are_elsewhere = True
    hold_the_run: bool
    see_local_files: bool
    at_once: int

    def __init__(self, catalog: Catalog, surroundings: Surroundings) -> None:
        self._catalog = catalog
        self._surroundings = surroundings

    @property
    @abstractmethod
    def flags(self) -> Sequence[str]: ...

    @abstractmethod
    def _new_shelf(self, header: Header) -> Shelf: ...

    @abstractmethod
    def _start(self, task: Task, briefing: Briefing, inputs: Path, shelf: Shelf, home: Home | None) -> Launch:
        """Add the briefing to the `inputs`, and start the workers. Only writers have a `home`."""

    def plan(self, planner: Planner, once: Once) -> list[RunFile]:
        header = planner.header(once)
        first = key_range.cut(self._catalog.store, planner.sources(), self.at_once)
        if self.at_once > 1:
            planner.check_can_be_cut()
        if first.count < self.at_once:
            warn(
                f"The key has no leading hash, and the table's pivot keys cut it into only "
                f"{counted(first.count, 'part')}. Reshard the table for more."
            )
        launch = self._launch(PlanPart(planner, header, first), header, first.count)
        outcomes = launch.wait(self._catalog, ConflictReport())
        parts = list(map(launch.shelf.fresh_part, range(first.count)))
        check_independent(
            Parts(parts), {name: key for one in outcomes for name, key in one.reads_outside.items()}
        )
        for doubt in outcomes[0].doubts:
            if all(doubt in outcome.doubts for outcome in outcomes):
                warn(doubt)
        return parts

    def plan_undo(self, run: Parts, header: Header) -> list[RunFile]:
        launch = self._launch(UndoPart(header), header, len(run.files), run.files)
        launch.wait(self._catalog, ConflictReport())
        return list(map(launch.shelf.fresh_part, range(len(run.files))))

    def check(self, run: Parts, step: CheckPart, report: ConflictReport) -> None:
        self._launch(step, run.header, len(run.files), run.files).wait(self._catalog, report)

    def start_writing(self, run: Parts, home: Home, step: WritePart) -> Wait:
        return partial(self._wait, self._launch(step, run.header, len(run.files), run.files, home))

    def attach(self, run: Parts, home: Home) -> Wait | None:
        return None

    def _wait(self, launch: Launch, report: ConflictReport) -> None:
        launch.wait(self._catalog, report)
        if not report:  # The home has the run, and no answer is of any more use.
            self.close()

    def close(self) -> None:  # noqa: B027 - a local folder can wait until this object is dropped.
        """Remove all that the workers have left, fresh parts too."""

    @cached_property
    def _folder(self) -> PrivateFolder:
        return PrivateFolder()

    def _launch(
        self,
        task: Task,
        header: Header,
        count: int,
        parts: Sequence[RunFile] = (),
        home: Home | None = None,
    ) -> Launch:
        inputs = self._folder.new_folder()
        # Only an undo's workers need codecs beside those of their task, and finding a schema takes time.
        catalog = self._catalog if isinstance(task, UndoPart) else replace(self._catalog, choices=Codecs())
        portable.save((catalog, task), inputs / TASK)
        shelf = self._new_shelf(header)
        briefing = Briefing(
            self._catalog.store.location,
            header.id,
            header.root,
            count,
            [self._place(part, f"part-{number}", shelf) for number, part in enumerate(parts)],
            str(self._surroundings.home.path),
            str(Path.cwd()),
            is_command_line(),
            logging.getLogger("flowstate.requests").isEnabledFor(logging.DEBUG),
            shelf.address,
        )
        return self._start(task, briefing, inputs, shelf, home)

    def _place(self, part: RunFile, name: str, shelf: Shelf) -> Place:
        """Where the workers find a part. One that is out of their reach is put on the shelf."""
        if isinstance(part, SharedPart):
            return Place(run=part.header.id)
        if part.node:
            return Place(node=part.node)
        if part.path and self.see_local_files:
            return Place(path=str(part.path))
        with part.as_file() as file:
            return shelf.put(name, file)
