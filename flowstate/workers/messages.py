"""What a launcher tells its workers, and what each of them answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowstate import errors
from flowstate.errors import FlowStateError
from flowstate.planning.planner import Planner
from flowstate.reporting import Tally, counted
from flowstate.selecting.key_range import KeyRange
from flowstate.storage.store import Location
from flowstate.writing.conflict_report import Found
from flowstate.writing.header import Header
from flowstate.writing.holds import Hold
from flowstate.writing.steps import CheckPart, WritePart

# The files that a worker starts from: its Briefing, and its catalog with its Task.
BRIEFING, TASK = "briefing.json", "task.json"
# The files that it publishes. A part may have its brief beside it.
OUTCOME, PART, KEYS_TO_REDO = "outcome", "part", "redo"
# The note that a part has failed, and that the others are to stop. A part's own note is its progress.
STOP = "stop"


@dataclass(frozen=True)
class PlanPart:
    """Plan the keys in one of the ranges. `first` has the cuts of them all."""

    planner: Planner
    header: Header
    first: KeyRange


@dataclass(frozen=True)
class UndoPart:
    """Plan the reverse of a part."""

    header: Header


Task = PlanPart | UndoPart | CheckPart | WritePart


@dataclass(frozen=True)
class Place:
    """Where a part is: in a file on this machine, in one on the cluster, or in the shared run with an id."""

    path: str = ""
    node: str = ""
    run: str = ""


@dataclass(frozen=True)
class Briefing:
    """All that a worker needs beside its task.

    It answers on the `shelf`, which is a folder on this machine or, for a job, on the cluster. What it changes on the
    cluster depends on the `leases`; or, where an operation has a `hold` on the run, on one that it takes itself.
    """

    location: Location
    run: str
    first_run: str  # Of its chain of undos.
    parts: int
    places: Sequence[Place]
    home: str
    working_folder: str
    is_command_line: bool
    is_verbose: bool
    shelf: str = ""
    leases: Sequence[str] = ()
    # Only a job has the rest.
    proxy: str | None = None
    import_path: Sequence[str] = ()
    hold: Hold | None = None


@dataclass(frozen=True)
class Outcome:
    """How a worker's task ended. `error` is the name of a public error class, and its message."""

    rows: int = 0
    error: tuple[str, str] | None = None
    bad_rows: int = 0
    warnings: Sequence[str | Tally] = ()
    conflicts: Found = field(default_factory=Found)
    stops_the_rest: bool = False
    doubts: Sequence[str] = ()
    reads_outside: Mapping[str, str] = field(default_factory=dict)


def raise_first_error(outcomes: Sequence[Outcome]) -> None:
    """Bad rows stop no other part, so their error comes last, and counts those of all."""
    for outcome in sorted(outcomes, key=lambda outcome: outcome.bad_rows > 0):
        if outcome.error:
            (kind, message), total = outcome.error, sum(other.bad_rows for other in outcomes)
            if outcome.bad_rows:
                message = message.replace(counted(outcome.bad_rows, "row"), counted(total, "row"), 1)
            raise getattr(errors, kind)(message)


def described(error: Exception) -> tuple[str, str]:
    """An error as an Outcome has it. It keeps its exit code."""
    if isinstance(error, FlowStateError):
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return kind.__name__, str(error)
    if isinstance(error, MemoryError):
        return "StoreError", "A worker ran out of memory."
    if isinstance(error, OSError):
        return "StoreError", f"{error.filename or 'The system'}: {error.strerror or error}."
    import traceback

    return (
        "FlowStateError",
        f"This is a bug in flowstate. Please report it:\n{''.join(traceback.format_exception(error))}",
    )
