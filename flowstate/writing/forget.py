"""`history --forget`: delete a run's data."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import spelled, warn
from flowstate.writing.header import Header
from flowstate.writing.home import Home
from flowstate.writing.run_file import UNFINISHED


def forget(header: Header, home: Home, force: bool, dry_run: bool, going_too: Collection[str] = ()) -> None:
    """It warns of each run that holds the same values, unless that is `going_too`."""
    run_id = header.id
    if not home.holds(run_id):
        raise UsageError(
            f"Run {run_id} was never applied, so no home keeps it. To be rid of it, delete its file."
        )
    home.check_no_operation(header.root)
    with contextlib.nullcontext() if dry_run else home.lock(header.root):
        history = home.history()
        if history.status(run_id) == UNFINISHED and not force:
            raise RefusedError(
                f"Run {run_id} is unfinished, and without its data it can be neither finished nor undone.\n"
                f"To forget it anyway, add {spelled('force=True', '--force')}."
            )
        if dry_run:
            return
        home.forget(run_id)
    for other, listing in history.runs.items():
        stays = other != run_id and other not in going_too and not listing.is_forgotten
        if stays and listing.header.root == header.root:
            warn(f"Run {other} holds the same values. To delete them: {history.commands(other).forget}")
