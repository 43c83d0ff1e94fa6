"""What the user has asked of a write, and what they have allowed it."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field

from flowstate.allowances import Allowances
from flowstate.errors import UsageError


@dataclass(frozen=True)
class WriteOptions:
    """The arguments of `apply`, and whether the pipeline was opened `read_only`."""

    force: bool = False
    allow: Allowances = field(default_factory=Allowances)
    skip_conflicts: bool = False
    max_changes: int | None = None
    again: bool = False
    read_only: bool = False
    message: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.max_changes, (int, type(None))):
            raise UsageError(f"max_changes is a number of changes. Got {self.max_changes!r}.")

    def flags(self) -> list[str]:
        """The options that a later command on the same run will need too."""
        allowed = [f"--allow {shlex.quote(name)}" for name in self.allow.names]
        return ["--force", *allowed] if self.force else allowed
