"""The refusals that a user can lift, each by its name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from flowstate.errors import RefusedError, UsageError
from flowstate.reporting import did_you_mean, spelled

ALLOWANCES = [
    "system-state",
    "unknown-run-state",
    "custom-layout",
    "no-transaction",
    "split-groups",
    "shared-table",
    "inconsistent-snapshot",
    "open-window",
]


class Allowances:
    """The safety refusals that the user has lifted: those that are `named`, and those in FLOWSTATE_ALLOW."""

    def __init__(self, named: Iterable[str] | str | None = ()) -> None:
        texts = [*([named] if isinstance(named, str) else named or ()), os.environ.get("FLOWSTATE_ALLOW", "")]
        self.names = sorted({name for text in texts for name in re.split(r"[,\s]+", text) if name})
        for name in self.names:
            if name not in ALLOWANCES:
                raise UsageError(
                    f'There is nothing called "{name}" to allow. {did_you_mean(name, ALLOWANCES)}'
                )

    def require(self, name: str, reason: str) -> None:
        if name not in self.names:
            option = spelled(f'allow="{name}"', f"--allow {name}")
            raise RefusedError(f"{reason}\nTo go ahead anyway, add {option}.")
