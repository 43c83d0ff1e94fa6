"""Deleting the saved values of past runs, for `history --forget`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.runs.header import Header
from flowstate.runs.history import History
from flowstate.runs.home import Home
from flowstate.runs.standing import UNFINISHED


def check_can_forget(run: Header, home: Home, force: bool) -> None:
    if not home.holds(run.id):
        raise UsageError(
            f"Run {run.id} was never applied, so no home keeps it. To be rid of it, delete its file."
        )
    home.check_no_operation(run)
    _check_is_finished(run, home, force)


def forget(run: Header, home: Home, force: bool) -> None:
    """Delete the old and new values that are saved for a run, so that it can no longer be applied or undone.

    Call `home.history()` first: the working folders that it lists are deleted too.
    """
    with home.lease(run) as lease:
        _check_is_finished(run, home, force)
        home.forget(run, lease)


def _check_is_finished(run: Header, home: Home, force: bool) -> None:
    """Refuse to delete the data of a half-written run, unless it has been undone or `force` is given.

    The whole history is listed only for a run that stopped part-way.
    """
    with contextlib.closing(home.open(run.id)) as record:
        has_stopped = record.status == UNFINISHED
    if has_stopped and not force and home.history().status(run.id) == UNFINISHED:
        raise RefusedError(
            f"Run {run.id} is unfinished, and without its data it can be neither finished nor undone.\n"
            f"To forget it anyway, add {spelled('force=True', '--force')}."
        )


def warn_of_copies(gone: Collection[Header], history: History) -> None:
    """After the runs in `gone` are deleted, warn of each related run or undo that still holds the same values."""
    ids, roots = {run.id for run in gone}, {run.root for run in gone}
    for other, listing in history.runs.items():
        if other not in ids and listing.header.root in roots and not listing.is_forgotten:
            warn(f"Run {other} holds the same values. To delete them: {history.commands(other).forget}")
