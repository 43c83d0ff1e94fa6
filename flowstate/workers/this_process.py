"""The parts of a run, one after another, in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flowstate.planning import replay
from flowstate.reporting import warn
from flowstate.states.catalog import Catalog
from flowstate.writing.conflict_report import ConflictReport
from flowstate.writing.header import Header
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import RunFile
from flowstate.writing.steps import CheckPart, Wait, WritePart

if TYPE_CHECKING:
    from flowstate.planning.once import Once
    from flowstate.planning.planner import Planner


class ThisProcess:
    """The workers of a run when there are none. What it plans has one part."""

    are_elsewhere = hold_the_run = False
    flags = ()

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def plan(self, planner: Planner, once: Once) -> list[RunFile]:
        planned = planner.plan(planner.header(once))
        for doubt in planned.doubts:
            warn(doubt)
        return [planned.part]

    def plan_undo(self, run: Parts, header: Header) -> list[RunFile]:
        return [replay.invert(part, header) for part in run.files]

    def check(self, run: Parts, step: CheckPart, report: ConflictReport) -> None:
        for part in run.files:
            step(part, self._catalog, report)

    def start_writing(self, run: Parts, home: Home, step: WritePart) -> Wait:
        def write(report: ConflictReport) -> None:
            for part in run.files:
                if not step.stops_the_rest(len(report)):
                    step(part, self._catalog, report)

        return write

    def attach(self, run: Parts, home: Home) -> None:
        return None
