"""`history --forget`: delete a run's data."""

from __future__ import annotations

import contextlib

from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.writing.header import Header
from flowstate.writing.home import Home
from flowstate.writing.run_file import UNFINISHED


def forget(header: Header, home: Home, force: bool, dry_run: bool) -> None:
    run_id = header.id
    if not home.holds(run_id):
        raise UsageError(f"Run {run_id} is not in {home.path}. To be rid of it, delete its file.")
    with home.lock(header.root), contextlib.closing(home.open(run_id)) as run:
        history = home.history()
        if history.status(run_id) == UNFINISHED and not force:
            raise RefusedError(
                f"Run {run_id} is unfinished, and without its data it can be neither finished nor undone.\n"
                f"To forget it anyway, add {spelled('force=True', '--force')}."
            )
        if dry_run:
            return
        if not run.is_forgotten:
            home.forget(run)
    for other, listing in history.runs.items():
        if listing.header.root == header.root and not listing.is_forgotten and other != run_id:
            how = spelled(f'flowstate.find_run("{other}").forget()', f"flowstate history {other} --forget")
            warn(f"Run {other} holds the same values. To delete them: {how}")
