"""A pipeline's run state, such as working or stopped, which tells whether its workers could overwrite an edit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, cast, get_args

RunStateName = Literal["working", "draining", "stopped", "pausing", "paused", "completed", "unknown"]


@dataclass(frozen=True)
class RunState:
    """What a pipeline is doing, and the `target` that it is heading for.

    `saved` means that no controller answered, so this is the last state that one wrote down.
    """

    current: str
    target: str = ""
    saved: bool = False

    @property
    def name(self) -> RunStateName:
        """The current state as users see it. One that a later Flow adds is passed through, though the type lacks it."""
        return cast(RunStateName, self.current)

    @property
    def effective(self) -> str:
        """The state that decides if a write is safe: the current one, or `starting` if workers are about to run.

        A target of `completed` means "run".
        """
        if self.current not in get_args(RunStateName):
            return "unknown"
        if self.current in ("stopped", "paused") and self.target in ("completed", "working"):
            return "starting"
        if (self.current, self.target) == ("paused", "stopped"):
            return "starting"  # Its jobs start, in order to drain.
        return self.current

    @property
    def at_rest(self) -> bool:
        return self.effective in ("stopped", "completed")


@dataclass(frozen=True)
class Versions:
    """The versions of a pipeline's `spec` and `dynamic` spec, which rise at each change; and its `target`."""

    spec: int
    dynamic: int
    target: str
