"""The result of one of `doctor`'s checks."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from flowstate.errors import FlowStateError

Check = Literal[
    "connection",
    "permissions",
    "layout",
    "controller",
    "keys",
    "values",
    "scratch",
    "round-trip",
    "paging",
    "conflicts",
    "timestamps",
    "leases",
    "undo",
    "operation",
]
CheckStatus = Literal["ok", "warning", "failed", "skipped"]

REPORT_IT = "Do not write with flowstate here, and send this report to its maintainers."


@dataclass(frozen=True)
class Diagnosis:
    """The result of one check, from `flowstate.doctor`. `detail` says in one line what was seen, and what to do.

    The `status` is `ok`; `warning` if flowstate works, with limits; `failed`; or `skipped` if nothing could be tried.
    """

    check: Check
    status: CheckStatus
    detail: str


class Outcome(NamedTuple):
    """What one of `doctor`'s checks has found: its status, and what was seen and what to do."""

    status: CheckStatus
    detail: str


class NothingToTryError(Exception):
    """Raised in a check that cannot begin, which is then skipped. The message says why."""


@dataclass
class Findings:
    """The problems that a check of several things has found so far, each as a sentence for the user."""

    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def outcome(self, if_none: str) -> Outcome:
        """The check's outcome, which tells every problem. With no problem it is ok, and says `if_none`."""
        if not (self.failures or self.warnings):
            return Outcome("ok", if_none)
        return Outcome("failed" if self.failures else "warning", " ".join(self.failures + self.warnings))


def error_text(error: FlowStateError) -> str:
    """An error's message for the report, less any advice to finish or undo a run: doctor's runs are not kept."""
    return str(error).partition("\nTo finish the run:")[0]
