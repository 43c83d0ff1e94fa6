"""Whether a run still stands for what it was planned as: against the runs around it, and against the spec."""

from __future__ import annotations

import contextlib

from flowstate.errors import RefusedError
from flowstate.reporting import spelled
from flowstate.states.catalog import Catalog
from flowstate.states.counterparts import check_still_declared, counterpart
from flowstate.writing import specs
from flowstate.writing.header import Header
from flowstate.writing.history import History
from flowstate.writing.home import Home
from flowstate.writing.parts import Parts
from flowstate.writing.run_file import PLANNED


def check_undoable(header: Header, home: Home, history: History) -> None:
    home.check_no_operation(header.root)
    history.check_is_free(header.id, for_undo=True)
    check_chain(header, home, history)


def check_chain(header: Header, home: Home, history: History) -> None:
    """Refuse an undo whose run has since gone on, or been undone by another. So too down the chain."""
    while header.undoes and header.undoes.run in history.runs:
        under = history.runs[header.undoes.run]
        with contextlib.closing(home.open(under.header.id)) as lower:
            sent = lower.sent_when_forgotten if lower.is_forgotten else lower.sent_by_part()
        is_fresh = header.id not in history.runs or history.status(header.id) == PLANNED
        if sent is None and is_fresh:
            raise RefusedError(
                f"Run {under.header.id} was forgotten, and it may have gone on since {header.id} was made.\n"
                f"To write these changes as a run of their own, use {spelled('plan_for', 'apply --to')}."
            )
        if (sent is not None and not header.undoes.is_of(sent)) or history.has_rival(
            header.id, under.header.id
        ):
            raise RefusedError(
                f"Run {under.header.id} has been applied or undone again since {header.id} was made.\n"
                f"{spelled('flowstate.runs()', 'flowstate history')} shows where it stands. Work from its newest run."
            )
        header = under.header


def check_spec(run: Parts, catalog: Catalog) -> None:
    """Refuse a run whose states have changed in the spec, or have left it."""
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
