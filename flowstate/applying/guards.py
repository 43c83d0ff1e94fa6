"""The checks that a run may be written at all: it is not undone or a repeat, fits the spec, and is not too large."""

from __future__ import annotations

from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.errors import RefusedError
from flowstate.planning.paused import warn_of_replays
from flowstate.reporting import counted, spelled
from flowstate.runs import chain, redos, specs
from flowstate.runs.history import check_is_no_sample
from flowstate.runs.home import Home
from flowstate.runs.record import RunRecord
from flowstate.runs.standing import APPLIED, PLANNED
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import check_still_declared, counterpart
from flowstate.storage.store import Store


def is_pending(run: RunRecord, home: Home) -> bool:
    """Whether a run is still to be written. It raises if the run is undone, forgotten, or an undo that is stale."""
    header = run.header
    if run.is_draft and not header.undoes:
        return True
    history = home.history()
    history.check_is_free(run.id, for_undo=False)
    if run.status == APPLIED:
        return False
    run.check_has_data()
    if run.status == PLANNED and header.undoes:
        history.check_is_free(header.undoes.run, for_undo=True)
        chain.check_chain(header, home, history)
    return True


def check_size(run: RunRecord, options: WriteOptions) -> None:
    if options.max_changes is not None and run.size > options.max_changes:
        raise RefusedError(
            f"This run has {counted(run.size, 'change')}, and {spelled('max_changes', '--max-changes')} is "
            f"{options.max_changes}. Nothing was written."
        )


def check_not_repeated(run: RunRecord, home: Home, options: WriteOptions) -> None:
    if run.header.redoes and run.size:
        redos.check_not_repeated(run.header, home.history())
    if run.header.migration and not options.again:
        home.history().check_not_repeated(run.header)


def check_may_write(run: RunRecord, store: Store, home: Home, options: WriteOptions) -> None:
    """Refuse a run that repeats a migration, writes a state that it must not, or takes a risk that was not allowed."""
    check_is_no_sample(run.header)
    if not run.size:
        return
    if not run.standing.sent:
        check_not_repeated(run, home, options)
    gate.check_states(store, run.written_states, options)
    if options.skip_conflicts and run.shares_rows:
        options.allow.require(
            "split-groups",
            "The calls of this migration share rows, so skipping one can leave the others' writes wrong.",
        )
    if options.force and run.header.command == "move" and not run.is_draft:
        warn_of_replays(store)


def check_spec(run: RunRecord, catalog: Catalog) -> None:
    """Refuse a run if the pipeline's spec has changed or dropped one of the states that it writes."""
    if run.specs:
        specs.check_agrees(run.specs, run.written_states, catalog)
        return
    for number, (created, updated, _) in run.effects.items():
        planned = run.states[number]
        now = counterpart(planned, catalog)
        if now.table.path != planned.table.path:
            raise RefusedError(
                f"{planned.label} has moved from {planned.table.path} to {now.table.path}. Plan the change again."
            )
        if created or updated:
            check_still_declared(planned, now, catalog)
