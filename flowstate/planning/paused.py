"""The warning against running `move` on a pipeline that is paused rather than stopped."""

from __future__ import annotations

from flowstate.reporting import spelled, warn
from flowstate.storage.store import Store


def warn_of_replays(store: Store) -> None:
    """Warn, before a `move`, that a pipeline which is only paused will replay messages under the old name or key."""
    if store.run_state().effective == "paused":
        warn(
            f"{store.location.path} is paused, so it will replay messages under the old name or key. A move "
            f"with {spelled('force=True', '--force')} can count them twice. Stop the pipeline first."
        )
