"""Planning a write one key range at a time, in this process or in parallel workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowstate.planning.independence import check_independent
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.timer_checks import check_ids_across
from flowstate.reporting import warn
from flowstate.runs.header import Header
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.selecting import key_range
from flowstate.selecting.key_range import KeyRange
from flowstate.workers.task import Job, Runner, Task


@dataclass(frozen=True)
class PlanPart(Task[Planned]):
    """The task that plans a write's changes for one key range. `first` is range 0, and holds every range's bounds."""

    activity = "Planning"

    planner: Planner
    header: Header
    first: KeyRange

    def planner_of(self, number: int) -> Planner:
        """The planner, narrowed to the keys of range `number`."""
        keys = replace(self.first, number=number) if self.first.count > 1 else None
        return (
            replace(self.planner, criteria=replace(self.planner.criteria, part=keys))
            if keys
            else self.planner
        )

    def run(self, job: Job) -> Planned:
        planner = self.planner_of(job.number)
        read_at = planner.catalog.store.timestamp()
        planned = planner.plan(self.header)
        planned.part.database.set_meta("read_at", read_at)
        planned.part.database.set_meta("reads_outside", dict(planned.reads_outside))
        return replace(planned, codecs=planner.catalog.choices)


@dataclass(frozen=True)
class CheckTimerIds(Task[None]):
    """The task that refuses a plan if two of its key ranges write timers with the same stream and id.

    Being a task, it runs in a worker, so the rows do not pass through the process that launched it.
    """

    activity = "Checking"

    parts: Sequence[Part]

    def run(self, job: Job) -> None:
        check_ids_across(self.parts)


def cut(planner: Planner, most: int) -> KeyRange:
    """Divide the keys that a write selects into at `most` so many ranges, to be planned in parallel.

    Returns the first range, which holds the bounds of them all.
    """
    if most == 1:
        return KeyRange(0, 1, ())
    planner.check_can_be_cut()
    return key_range.cut(planner.catalog.store, planner.sources(), most)


def plan_in_parts(planner: Planner, header: Header, first: KeyRange, runner: Runner) -> RunRecord:
    """Plan a write on a runner, one key range at a time, and gather the results as a run that is yet to be applied."""
    planned = runner.map(PlanPart(planner, header, first), first.count)
    run = RunRecord.draft([one.part for one in planned])
    check_independent(run, {name: key for one in planned for name, key in one.reads_outside.items()})
    if header.command == "restore" and len(timed := list(filter(_writes_timers, run.parts))) > 1:
        runner.map(CheckTimerIds(timed), 1)
    for doubt in planned[0].doubts:
        if all(doubt in one.doubts for one in planned):
            warn(doubt)
    return run


def _writes_timers(part: Part) -> bool:
    return any(part.states[number].is_timers and any(counts[:2]) for number, counts in part.effects.items())
