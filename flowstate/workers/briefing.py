"""The messages between a launching process and its workers: the settings that they start with, and their answers."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowstate.errors import FlowStateError, UserCodeError
from flowstate.reporting import Tally, bad_rows_error, is_command_line
from flowstate.storage.store import Location

# The files that a worker starts from: its Briefing, its Task, and the Claim or Holding that it writes under.
BRIEFING, TASK, CLAIM = "briefing.json", "task.json", "claim.json"
# The file that a worker publishes, beside those that its result refers to.
ANSWER = "answer"
# The note that gives the number of a part that has failed, so that the others stop. A part's own note is its progress.
STOP = "stop"


def _is_verbose() -> bool:
    return logging.getLogger("flowstate.requests").isEnabledFor(logging.DEBUG)


@dataclass(frozen=True)
class Briefing:
    """The settings that a worker process starts with: the store's `location`, and how to act as its launcher would.

    It publishes its answer in the folder `shelf`, which is on this machine or, for a job, on the cluster. It is one of
    at most `at_once` workers that run at the same time.
    """

    location: Location
    at_once: int
    shelf: str
    working_folder: str = field(default_factory=lambda: str(Path.cwd()))
    is_command_line: bool = field(default_factory=is_command_line)
    is_verbose: bool = field(default_factory=_is_verbose)
    # The rest are set only for an operation's job. One that does not write has no lease, and may answer only while
    # its launcher's `transaction` lasts.
    proxy: str | None = None
    import_path: Sequence[str] = ()
    transaction: str | None = None


@dataclass(frozen=True)
class Answer:
    """What a worker reports when its task ends: a `result` or an `error`, with its warnings and its count of rows."""

    rows: int
    warnings: Sequence[str | Tally]
    stops_the_rest: bool
    result: Any = None
    error: FlowStateError | None = None


def first_error(answers: Sequence[Answer]) -> FlowStateError | None:
    """Choose the one error to raise from the workers' answers. None if no worker failed.

    An error for bad rows stops no other worker, so it is chosen last, and then counts the bad rows of them all.
    """
    errors = [answer.error for answer in answers if answer.error]
    if not errors or not all(error.bad_rows for error in errors):
        return next((error for error in errors if not error.bad_rows), None)
    has_raised = all(isinstance(error, UserCodeError) for error in errors)
    return bad_rows_error(sum(error.bad_rows for error in errors), has_raised, errors[0].consequence)
