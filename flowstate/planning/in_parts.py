"""Planning a run a part at a time, wherever a runner does that."""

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
    """Plan the keys of one range. `first` is range 0, and holds the boundaries of all the ranges."""

    activity = "Planning"

    planner: Planner
    header: Header
    first: KeyRange

    def planner_of(self, number: int) -> Planner:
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
    """Compare the timers that some parts write. It is a task, so that their rows do not pass through a launcher."""

    activity = "Checking"

    parts: Sequence[Part]

    def run(self, job: Job) -> None:
        check_ids_across(self.parts)


def cut(planner: Planner, most: int) -> KeyRange:
    """Cut a write's keys into no more than `most` ranges. Returns the first, which holds all the boundaries."""
    if most == 1:
        return KeyRange(0, 1, ())
    planner.check_can_be_cut()
    return key_range.cut(planner.catalog.store, planner.sources(), most)


def plan_in_parts(planner: Planner, header: Header, first: KeyRange, runner: Runner) -> RunRecord:
    """The draft of a run, with a part for each key range."""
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
