"""Plans that are made from a run: its undo, and the same changes for another pipeline."""

from __future__ import annotations

from dataclasses import replace

from flowstate.allowances import Allowances
from flowstate.errors import RefusedError
from flowstate.flow import order
from flowstate.planning.transfer import Transfer
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import counterpart, in_the_same_place
from flowstate.states.state import StateSpec
from flowstate.writing import guards, latecomers, specs
from flowstate.writing.change import WAITING, Change
from flowstate.writing.draft import Draft
from flowstate.writing.header import Header, Reversal, new_header
from flowstate.writing.history import sample_refusal
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import PLANNED, RunFile


def undo_header(run: Parts, catalog: Catalog, home: Home) -> Header:
    """The header of a run's undo. It raises if the run cannot be undone now."""
    run.check_has_data()
    if run.is_draft:  # It had no changes, so no run was kept.
        return new_header(catalog, "undo")
    if run.status == PLANNED and not home.holds(run.id):
        raise RefusedError(
            f"Run {run.id} is a plan that was never applied from this home. With {spelled('plan_for', '--to')} it "
            f"made a new run, which {spelled('flowstate.runs()', 'flowstate history')} lists.\nIf it was applied "
            f"elsewhere, undo it there, or copy runs/{run.id}.* from that home and undo the .run file."
        )
    guards.check_undoable(run.header, home, home.history())
    return new_header(catalog, "undo", undoes=Reversal.of(run.header, run.sent_by_part()))


def invert(part: RunFile, header: Header) -> RunFile:
    """The part of an undo that reverses this one."""
    draft = Draft()
    numbers = _copy_outline(part, draft, {})
    if part.other_schema:
        draft.note_other_schema(part.other_schema.reversed())
    draft.add(change.inverse(numbers[change.state]) for change in part.sent())
    return _sealed_like(part, draft, header)


def check_inverts_all(undo: Parts) -> None:
    if (undoes := undo.header.undoes) and not undoes.is_of([part.size for part in undo.files]):
        raise RefusedError(
            f"Run {undoes.run} was being written while its undo was planned. Wait for it to end."
        )


def plan_for(
    run: Parts, catalog: Catalog, home: Home, allow: Allowances, again: bool, fail_fast: bool
) -> list[RunFile]:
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
    header = replace(new_header(catalog, "apply", migration), about=run.header.about.applied_here(None))
    header = replace(header, typed=run.files[0].typed)
    header = home.history().admit(header, again, fail_fast)
    return [_transferred(part, catalog, targets, transfers, header) for part in run.files]


def _transferred(
    part: RunFile,
    catalog: Catalog,
    targets: dict[str, StateSpec],
    transfers: dict[str, Transfer],
    header: Header,
) -> RunFile:
    """One part for another pipeline. `targets` and `transfers` go by the address of the part's own states."""
    draft, own_targets = Draft(), {number: targets[state.address] for number, state in part.states.items()}
    numbers = _copy_outline(part, draft, own_targets)
    if part.other_schema:
        draft.note_other_schema(part.other_schema)
    if not part.specs:
        draft.note_specs([specs.outline(spec, own_targets.values()) for spec in catalog.specs()])

    def moved(change: Change) -> Change:
        key = order.decode(change.key)
        after = transfers[part.states[change.state].address].convert(key, change.after)
        if isinstance(after, bytes):
            catalog.check_fits(own_targets[change.state], key, after, change.packed)
        return replace(change, state=numbers[change.state], after=after, inverts="", status=WAITING)

    draft.add(map(moved, part.effective()))
    draft.add_reads(read._replace(state=numbers[read.state]) for read in part.reads())
    for group, key in part.sources():
        draft.add_source(group, key)
    draft.unchanged = part.notes.unchanged
    latecomers.copy_source(part, draft.database, numbers)
    return _sealed_like(part, draft, header)


def _sealed_like(part: RunFile, draft: Draft, header: Header) -> RunFile:
    sealed = draft.seal(header)
    sealed.describe_as(part.description)
    return sealed


def _copy_outline(part: RunFile, draft: Draft, targets: dict[int, StateSpec]) -> dict[int, int]:
    """Carry a part's states and groups over to a draft. Returns each state's new id."""
    numbers = {}
    for number, state in (part.states | targets).items():
        draft.record_state(state, part.codec_description(number))
        numbers[number] = draft.state_id(state)
    draft.note_specs(part.specs)
    draft.shares_rows = part.notes.shares_rows
    draft.split(part.split_groups())
    return numbers
