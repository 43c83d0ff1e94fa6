"""What a write did, in numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["planned", "unfinished", "applied", "undone"]


@dataclass(frozen=True)
class Summary:
    """The outcome of a write, in numbers of rows.

    `run` and `status` are None when no run was kept. For a plan the counts are of
    what would be written; otherwise they are of the run's writes that the store has confirmed. `in_doubt` more
    were sent with no answer, and may have been written. A write that stops the pipeline says how many keys it
    `caught_up` by planning them again, and for how many `stopped_seconds` it has had it down.
    """

    run: str | None = None
    status: Status | None = None
    created: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    conflicts: int = 0
    in_doubt: int = 0
    caught_up: int = 0
    stopped_seconds: float = 0.0

    @property
    def changes(self) -> int:
        """How many rows are created, updated or deleted."""
        return self.created + self.updated + self.deleted

    def text(self, are_written: bool) -> str:
        """The counts that are not zero, as text for people: as done if they `are_written`, and else as still to do."""
        verbs = ("created", "updated", "deleted") if are_written else ("to create", "to update", "to delete")
        numbers = self.created, self.updated, self.deleted, self.unchanged, self.conflicts, self.in_doubt
        labelled = zip(
            numbers, (*verbs, "unchanged", "in conflict", "that may have been written"), strict=True
        )
        return ", ".join(f"{number:,} {label}" for number, label in labelled if number) or "no changes"
