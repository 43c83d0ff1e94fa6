"""The options of a write: what the user has asked for, and which risks they have allowed."""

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
    """The user's options for a write: the arguments of `apply`, and whether the pipeline was opened `read_only`.

    While flowstate has the pipeline stopped, `versions` are the spec versions and the target that it must keep.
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
        """The time limit, in seconds, for the pipeline to stop and for the plan to be updated with its last writes."""
        return _STOP_SECONDS if self.stop_timeout is None else times.parse_duration(self.stop_timeout)

    @property
    def window_argument(self) -> str:
        """The Python argument, `restart=True` or `stop=True`, to repeat in a suggested call. Empty for neither."""
        return "restart=True" if self.restart else "stop=True" if self.stop else ""

    def flags(self) -> list[str]:
        """The command-line flags, such as `--force`, to repeat in a suggested command to finish or undo the run."""
        switches = {"--restart": self.restart, "--stop": self.stop, "--force": self.force}
        allowed = [f"--allow {shlex.quote(name)}" for name in self.allow.names]
        return [*(flag for flag, is_on in switches.items() if is_on), *allowed]
