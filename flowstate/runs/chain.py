"""Checks that an undo is still valid, given what has since happened to the run that it reverses."""

from __future__ import annotations

import contextlib

from flowstate.errors import RefusedError
from flowstate.reporting import spelled
from flowstate.runs.header import Header
from flowstate.runs.history import History
from flowstate.runs.home import Home
from flowstate.runs.standing import PLANNED


def check_undoable(header: Header, home: Home, history: History) -> None:
    """Refuse to undo a run that a cluster operation is writing, that is undone or being undone, or is a stale undo."""
    home.check_no_operation(header)
    history.check_is_free(header.id, for_undo=True)
    check_chain(header, home, history)


def check_chain(header: Header, home: Home, history: History) -> None:
    """Refuse a stale undo: the run that it reverses has since written more, or been reversed by another undo.

    If that run is itself an undo, it is checked too, and so on.
    """
    while header.undoes and header.undoes.run in history.runs:
        under = history.runs[header.undoes.run]
        with contextlib.closing(home.open(under.header.id)) as lower:
            sent = lower.sent_by_part()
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
