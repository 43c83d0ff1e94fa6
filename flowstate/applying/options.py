"""What the user has asked of a write, and what they have allowed it."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field

from flowstate.allowances import Allowances
from flowstate.errors import UsageError
from flowstate.flow.run_state import Versions
from flowstate.reporting import spelled
from flowstate.values import times

_STOP_SECONDS = 600.0


@dataclass(frozen=True)
class WriteOptions:
    """The arguments of `apply`, and whether the pipeline was opened `read_only`.

    In a window, `versions` are those that the pipeline must keep.
    """

    force: bool = False
    allow: Allowances = field(default_factory=Allowances)
    skip_conflicts: bool = False
    max_changes: int | None = None
    again: bool = False
    read_only: bool = False
    message: str | None = None
    restart: bool = False
    stop: bool = False
    stop_timeout: object = None
    versions: Versions | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.max_changes, (int, type(None))):
            raise UsageError(f"max_changes is a number of changes. Got {self.max_changes!r}.")
        if self.restart and self.stop:
            both = spelled("restart= and stop=", "--restart and --stop")
            raise UsageError(
                f"Give one of {both}: the first starts the pipeline again, and the second does not."
            )
        if self.stop_timeout is not None and not self.stops:
            both = spelled(
                "stop_timeout= goes with restart= or stop=", "--stop-timeout goes with --restart or --stop"
            )
            raise UsageError(f"{both}.")
        self.stop_seconds  # noqa: B018 - it raises for a wrong one.

    @property
    def stops(self) -> bool:
        """Whether the write is to stop the pipeline itself."""
        return self.restart or self.stop

    @property
    def stop_seconds(self) -> float:
        """How long draining and catching up may take."""
        return _STOP_SECONDS if self.stop_timeout is None else times.parse_duration(self.stop_timeout)

    @property
    def window_argument(self) -> str:
        """What a later call on the same run needs, to stop the pipeline as this one does."""
        return "restart=True" if self.restart else "stop=True" if self.stop else ""

    def flags(self) -> list[str]:
        """The options that a later command on the same run will need too."""
        switches = {"--restart": self.restart, "--stop": self.stop, "--force": self.force}
        allowed = [f"--allow {shlex.quote(name)}" for name in self.allow.names]
        return [*(flag for flag, is_on in switches.items() if is_on), *allowed]
