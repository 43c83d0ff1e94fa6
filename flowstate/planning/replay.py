"""Deriving a plan from an existing run: the run's undo, or the same changes for another pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowstate.allowances import Allowances
from flowstate.errors import RefusedError
from flowstate.flow import order
from flowstate.planning import latecomers
from flowstate.planning.draft import Draft
from flowstate.planning.planner import Planned
from flowstate.planning.transfer import Transfer
from flowstate.planning.triggers import warn_of_past_due
from flowstate.reporting import spelled
from flowstate.runs import chain, specs
from flowstate.runs.change import WAITING, Change
from flowstate.runs.header import Header, Reversal, new_header
from flowstate.runs.history import sample_refusal
from flowstate.runs.home import Home
from flowstate.runs.journal import Journal
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import PLANNED
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import counterpart, in_the_same_place
from flowstate.states.state import StateSpec
from flowstate.storage.store import Store
from flowstate.values.codecs import Codecs
from flowstate.workers.task import Job, Runner, Task


def undo_header(run: RunRecord, store: Store, home: Home) -> Header:
    """Build the header for the undo of a run. Raises if the run cannot be undone now."""
    run.check_has_data()
    if run.is_draft:  # It had no changes, so no run was kept.
        return new_header(store, "undo")
    if run.status == PLANNED and not home.holds(run.id):
        raise RefusedError(
            f"Run {run.id} is a plan that was never applied from this home. With {spelled('plan_for', '--to')} it "
            f"made a new run, which {spelled('flowstate.runs()', 'flowstate history')} lists.\nIf it was applied "
            f"elsewhere, undo it there, or copy runs/{run.id}.* from that home and undo the .run file."
        )
    chain.check_undoable(run.header, home, home.history())
    return new_header(store, "undo", undoes=Reversal.of(run.header, run.sent_by_part() or ()))


@dataclass(frozen=True)
class UndoPart(Task[Planned]):
    """The task that plans the undo of one key range of a run: it reverses each change that may have been written."""

    activity = "Planning"

    journals: Sequence[Journal]
    header: Header
    codecs: Codecs

    def run(self, job: Job) -> Planned:
        journal, draft = self.journals[job.number], Draft()
        part = journal.part
        numbers = _copy_outline(part, draft, {})
        if part.other_schema:
            draft.note_other_schema(part.other_schema.reversed())
        draft.add(change.inverse(numbers[change.state]) for change in journal.sent())
        latecomers.reverse_source(journal, draft.database, numbers)
        warn_of_past_due(inverse := draft.seal(self.header, key_range=part.key_range), "restored")
        return Planned(inverse, codecs=self.codecs)


def plan_undo(run: RunRecord, header: Header, codecs: Codecs, runner: Runner) -> RunRecord:
    inverses = runner.map(UndoPart(run.journals, header, codecs), len(run.parts))
    undo = RunRecord.draft([inverse.part for inverse in inverses])
    if header.undoes and not header.undoes.is_of([part.size for part in undo.parts]):
        raise RefusedError(f"Run {run.id} was being written while its undo was planned. Wait for it to end.")
    return undo


def plan_for(
    run: RunRecord, catalog: Catalog, home: Home, allow: Allowances, again: bool, fail_fast: bool
) -> RunRecord:
    """Make a plan that applies a run's changes to another pipeline, the one that `catalog` describes."""
    run.check_has_data()
    if run.header.migration and run.header.migration.is_sample:
        raise sample_refusal()
    if run.specs:
        specs.check_agrees(run.specs, run.written_states, catalog)
    find = in_the_same_place if run.specs else counterpart
    targets = {state.address: find(state, catalog) for state in run.states.values()}
    transfers = {
        state.address: Transfer(state, targets[state.address], run.header.origin, catalog, allow)
        for state in run.written_states
    }
    migration = run.header.migration and replace(run.header.migration, repeats=())
    header = replace(new_header(catalog.store, "apply", migration), about=run.header.about.applied_here(None))
    header = replace(header, typed=run.parts[0].typed, redoes=run.header.redoes)
    header = home.history().admit(header, again, fail_fast)
    return RunRecord.draft([_transferred(one, catalog, targets, transfers, header) for one in run.journals])


def _transferred(
    journal: Journal,
    catalog: Catalog,
    targets: dict[str, StateSpec],
    transfers: dict[str, Transfer],
    header: Header,
) -> Part:
    """Copy the changes of one key range of a run into a plan for another pipeline.

    `targets` and `transfers` are keyed by the addresses of the run's own states.
    """
    part = journal.part
    draft, own_targets = Draft(), {number: targets[state.address] for number, state in part.states.items()}
    numbers = _copy_outline(part, draft, own_targets)
    if part.other_schema:
        draft.note_other_schema(part.other_schema)
    if not part.specs:
        draft.note_specs([specs.outline(spec, own_targets.values()) for spec in catalog.specs()], False)

    def moved(change: Change) -> Change:
        key = order.decode(change.key)
        after = transfers[part.states[change.state].address].convert(key, change.after)
        if isinstance(after, bytes):
            catalog.rows.check_fits(own_targets[change.state], key, after, change.packed)
        return replace(change, state=numbers[change.state], after=after, inverts="", status=WAITING)

    draft.add(map(moved, journal.effective()))
    draft.add_reads(read._replace(state=numbers[read.state]) for read in part.reads())
    for group, key in part.sources():
        draft.add_source(group, key)
    draft.unchanged = part.unchanged
    latecomers.copy_source(part, draft.database, numbers)
    return draft.seal(header, key_range=part.key_range)


def _copy_outline(part: Part, draft: Draft, targets: dict[int, StateSpec]) -> dict[int, int]:
    """Copy all of a plan's description but its changes to a draft: its states, its specs and its split groups.

    `targets` replace the states with those numbers. Returns each state's number in the draft, by its old one.
    """
    numbers = {}
    for number, state in (part.states | targets).items():
        draft.record_state(state, part.codec_description(number))
        numbers[number] = draft.state_id(state)
    draft.note_specs(part.specs, part.is_for_a_release)
    draft.shares_rows = part.shares_rows
    draft.split(part.split_groups())
    return numbers
