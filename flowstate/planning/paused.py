"""The warning for a move on a pipeline that is only paused."""

from __future__ import annotations

from flowstate.reporting import spelled, warn
from flowstate.storage.store import Store


def warn_of_replays(store: Store) -> None:
    """For a move: say what goes wrong if the pipeline is only paused."""
    if store.run_state().effective == "paused":
        warn(
            f"{store.location.path} is paused, so it will replay messages under the old name or key. A move "
            f"with {spelled('force=True', '--force')} can count them twice. Stop the pipeline first."
        )
