"""The result of one of `doctor`'s checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
    """What a check has found: a Diagnosis that has yet to be given the check's name."""

    status: CheckStatus
    detail: str


class NothingToTryError(Exception):
    """Raised in a check that cannot begin, which is then skipped. The message says why."""


def worst(failures: Sequence[str], warnings: Sequence[str], otherwise: str) -> Outcome:
    """The outcome of a check that may find several things. It tells them all, and `otherwise` if there are none."""
    if not (failures or warnings):
        return Outcome("ok", otherwise)
    return Outcome("failed" if failures else "warning", " ".join([*failures, *warnings]))
