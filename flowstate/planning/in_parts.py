"""Planning a run a part at a time, wherever a runner does that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from flowstate.planning.independence import check_independent
from flowstate.planning.planner import Planned, Planner
from flowstate.reading import review
from flowstate.reporting import warn
from flowstate.runs.briefs import brief_of
from flowstate.runs.header import Header
from flowstate.runs.part import number_in_writing_order
from flowstate.runs.record import RunRecord
from flowstate.selecting import key_range
from flowstate.selecting.key_range import KeyRange
from flowstate.values.codecs import Codecs
from flowstate.workers.task import NOT_SENT, Job, Runner, Task


@dataclass(frozen=True)
class FreshPart:
    """What a task has `planned`, and the `codecs` that its preview will use."""

    planned: Planned
    codecs: Codecs = field(default_factory=Codecs, metadata=NOT_SENT)

    def as_sent(self) -> FreshPart:
        """With a brief, so that its launcher can show it and keep it without reading its changes."""
        part = self.planned.part
        review.count_for_preview(part, self.codecs)
        brief = brief_of(part)
        number_in_writing_order(part.database)
        return FreshPart(replace(self.planned, part=replace(part, brief=brief)))


@dataclass(frozen=True)
class PlanPart(Task[FreshPart]):
    """Plan the keys in one of the ranges. `first` has the cuts of them all."""

    activity = "Planning"

    planner: Planner
    header: Header
    first: KeyRange

    def run(self, job: Job) -> FreshPart:
        planner = self.planner
        if self.first.count > 1:
            keys = replace(self.first, number=job.number)
            planner = replace(planner, criteria=replace(planner.criteria, part=keys))
        return FreshPart(planner.plan(self.header), planner.catalog.choices)


def plan_in_parts(planner: Planner, header: Header, runner: Runner, most: int) -> RunRecord:
    """The draft of a run, whose keys are cut into at `most` so many parts."""
    first = KeyRange(0, 1, ())
    if most > 1:
        first = key_range.cut(planner.catalog.store, planner.sources(), most)
        planner.check_can_be_cut()
    planned = [fresh.planned for fresh in runner.map(PlanPart(planner, header, first), first.count)]
    run = RunRecord.draft([one.part for one in planned])
    check_independent(run, {name: key for one in planned for name, key in one.reads_outside.items()})
    for doubt in planned[0].doubts:
        if all(doubt in one.doubts for one in planned):
            warn(doubt)
    return run
