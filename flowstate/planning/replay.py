"""Plans that are made from a run: its undo, and the same changes for another pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flowstate.allowances import Allowances
from flowstate.errors import RefusedError
from flowstate.flow import order
from flowstate.planning.transfer import Transfer
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import counterpart, in_the_same_place
from flowstate.states.state import StateSpec
from flowstate.writing import guards, specs
from flowstate.writing.change import WAITING, Change
from flowstate.writing.draft import Draft
from flowstate.writing.header import Reversal, new_header
from flowstate.writing.history import sample_refusal
from flowstate.writing.home import Home
from flowstate.writing.run_file import PLANNED, RunFile


def plan_undo(run: RunFile, catalog: Catalog, home: Home) -> RunFile:
    run.check_has_data()
    if run.is_draft:  # It had no changes, so no run was kept.
        return Draft().seal(new_header(catalog, "undo"))
    if run.status == PLANNED and not home.holds(run.id):
        raise RefusedError(
            f"Run {run.id} is a plan that was never applied from this home. With {spelled('plan_for', '--to')} it "
            f"made a new run, which {spelled('flowstate.runs()', 'flowstate history')} lists.\nIf it was applied "
            f"elsewhere, undo it there, or undo the file runs/{run.id}.run from that home."
        )
    guards.check_undoable(run.header, home, home.history())
    draft, count = Draft(), 0
    numbers = _copy_outline(run, draft, {})

    if run.other_schema:
        draft.note_other_schema(run.other_schema.reversed())

    def inverses() -> Iterator[Change]:
        nonlocal count
        for count, change in enumerate(run.sent(), 1):  # noqa: B007 - the header needs it.
            yield change.inverse(numbers[change.state])

    draft.add(inverses())
    return draft.seal(new_header(catalog, "undo", undoes=Reversal(run.id, run.header.root, count)))


def plan_for(
    run: RunFile, catalog: Catalog, home: Home, allow: Allowances, again: bool, fail_fast: bool
) -> RunFile:
    run.check_has_data()
    if run.header.migration and run.header.migration.is_sample:
        raise sample_refusal()
    if run.specs:
        specs.check_agrees(run.specs, run.written_states, catalog)
    find = in_the_same_place if run.specs else counterpart
    targets = {number: find(state, catalog) for number, state in run.states.items()}
    transfers = {
        number: Transfer(run.states[number], targets[number], run.header.origin, catalog, allow)
        for number in run.effects
    }
    migration = run.header.migration and replace(run.header.migration, repeats=())
    header = replace(new_header(catalog, "apply", migration), about=run.header.about.applied_here(None))
    header, draft = home.history().admit(header, again, fail_fast), Draft()
    numbers = _copy_outline(run, draft, targets)

    if run.other_schema:
        draft.note_other_schema(run.other_schema)
    if not run.specs:
        draft.note_specs([specs.outline(spec, targets.values()) for spec in catalog.specs()])

    def moved(change: Change) -> Change:
        key = order.decode(change.key)
        after = transfers[change.state].convert(key, change.after)
        if isinstance(after, bytes):
            catalog.check_fits(targets[change.state], key, after, change.packed)
        return replace(change, state=numbers[change.state], after=after, inverts="", status=WAITING)

    draft.add(map(moved, run.effective()))
    draft.add_reads(read._replace(state=numbers[read.state]) for read in run.reads())
    for group, key in run.sources():
        draft.add_source(group, key)
    draft.unchanged = run.notes.unchanged
    return draft.seal(header)


def _copy_outline(run: RunFile, draft: Draft, targets: dict[int, StateSpec]) -> dict[int, int]:
    """Carry a run's states and groups over to a draft. Returns each state's new id."""
    numbers = {}
    for number, state in (run.states | targets).items():
        draft.record_state(state, run.codec_description(number))
        numbers[number] = draft.state_id(state)
    draft.note_specs(run.specs)
    draft.shares_rows = run.notes.shares_rows
    draft.split(run.split_groups())
    return numbers
