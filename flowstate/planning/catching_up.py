"""Catching up: bringing a plan up to date by planning again only the keys that have changed since it was made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowstate import reporting
from flowstate.errors import DecodeError, FlowStateError, RefusedError, UserCodeError
from flowstate.planning.changed_keys import ChangedKeys
from flowstate.planning.in_parts import PlanPart
from flowstate.planning.independence import check_independent
from flowstate.planning.merging import merge
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.recipe import Recipe
from flowstate.planning.timer_checks import check_timers
from flowstate.reporting import Tally
from flowstate.runs.briefs import with_brief
from flowstate.runs.header import Header
from flowstate.runs.journal import Journal
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.selecting.only_keys import OnlyKeys
from flowstate.storage.database import Database
from flowstate.workers.task import Job, Runner, Task

_GROUPS = "select grp from changes union select grp from reads union select grp from depends"


@dataclass(frozen=True)
class CaughtUp:
    """The result of bringing one key range of a plan up to date with the pipeline's latest writes.

    `keys` counts the keys that were planned again. `part` replaces the range's old changes, or is None if they stay as
    they are. `reads_outside` names a key that was read outside the range, by the address of each such state.
    """

    keys: int
    part: Part | None = None
    reads_outside: Mapping[str, str] = field(default_factory=dict)

    def as_sent(self) -> CaughtUp:
        return replace(self, part=with_brief(self.part)) if self.part else self


@dataclass(frozen=True)
class CatchUpPart(Task[CaughtUp]):
    """The task that brings one key range of a plan up to date, as if the `planning` were done now."""

    activity = "Catching up"

    planning: PlanPart
    parts: Sequence[Part]

    def run(self, job: Job) -> CaughtUp:
        old, planner = self.parts[job.number], self.planning.planner_of(job.number)
        now, copy = planner.catalog.store.timestamp(), old.database.scratch_copy()
        copy.execute("begin")
        outside = dict(copy.meta("reads_outside"))
        ChangedKeys(copy, old.states, planner.catalog, copy.meta("read_at")).find(planner.scan_for_new_keys())
        keys = OnlyKeys(key for (key,) in copy.stream("select key from dirty"))
        if not len(keys):
            has_joined = any(state.is_joined and state.owns_table for state in old.states.values())
            return CaughtUp(0, _sealed(copy, now, outside) if has_joined else None, outside)
        if (new := self._plan_only(keys, planner, old)) and merge(copy, old, new.part):
            outside |= new.reads_outside
            check_timers(Journal(part := _sealed(copy, now, outside)), planner.catalog)
            return CaughtUp(len(keys), part, outside)
        whole = planner.plan(self.planning.header)
        count = max(len(keys), whole.part.database.execute(f"select count(*) from ({_GROUPS})")[0][0])
        return CaughtUp(count, _sealed(whole.part.database, now, whole.reads_outside), whole.reads_outside)

    def _plan_only(self, keys: OnlyKeys, planner: Planner, old: Part) -> Planned | None:
        """Plan again for only the given keys. None if the result may depend on other keys, so all must be redone."""
        if old.outline.optional_meta("entangled") or planner.criteria.limit is not None:
            return None
        warnings: list[str | Tally] = []  # Held back: they describe only these keys, not the whole plan.
        try:
            with reporting.gathering_warnings(warnings):
                return replace(planner, criteria=replace(planner.criteria, only=keys)).plan(
                    self.planning.header
                )
        except FlowStateError as error:
            may_need_others = isinstance(error, (RefusedError, UserCodeError, DecodeError))
            if may_need_others and next(old.sources(), None):
                return None
            for warning in warnings:
                reporting.warn(warning)
            raise


def _sealed(file: Database, read_at: int, reads_outside: Mapping[str, str]) -> Part:
    """Mark a plan's file as brought up to date at the timestamp `read_at`, and commit it."""
    for name, value in {"read_at": read_at, "reads_outside": dict(reads_outside), "caught_up": True}.items():
        file.set_meta(name, value)
    file.set_version((part := Part.of(file)).version)
    file.commit()
    return part


def catch_up(run: RunRecord, recipe: Recipe, header: Header, runner: Runner) -> tuple[int, dict[int, Part]]:
    """Bring a planned run up to date, by planning again the keys that have changed since it was made.

    Returns how many keys that was, and the run's replacement parts by their numbers.
    """
    task = CatchUpPart(PlanPart(recipe.planner, header, recipe.first), run.parts)
    results = runner.map(task, len(run.parts))
    fresh = {number: result.part for number, result in enumerate(results) if result.part}
    outside = {name: key for result in results for name, key in result.reads_outside.items()}
    check_independent(run.with_parts(fresh), outside)
    return sum(result.keys for result in results), fresh
