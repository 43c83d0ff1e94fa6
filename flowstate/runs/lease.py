"""The lease: the right of one writer at a time to add to the journals of a run and of its undos."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from flowstate.workers.task import NOT_SENT

if TYPE_CHECKING:
    from flowstate.runs.hold import Hold


@dataclass(eq=False)
class Lease:
    """A lock that is freed if its holder dies: the `descriptors` of a locked file, or master transactions' `ids`.

    Every write to the cluster's record of a run names those ids, and so fails once one has ended. Use it in a
    `with` block. On a shared pipeline, `hold` is where an operation that takes it over will be recorded.
    """

    ids: tuple[str, ...] = ()
    descriptors: tuple[int, ...] = ()
    hold: Hold | None = field(default=None, metadata=NOT_SENT)
    locks: contextlib.ExitStack | None = field(default=None, metadata=NOT_SENT)

    @property
    def is_held(self) -> bool:
        """Whether this process took it and has not let it go. It may still have run out."""
        return self.locks is not None

    def together_with(self, other: Lease) -> Lease:
        """For a write that needs both."""
        return Lease(self.ids + other.ids)

    def hand_over(self, alias: str, workspace: str, shelf: str) -> Hold:
        """Record that an operation, which is about to start, may write the run once this lease is released."""
        assert self.hold is not None
        hold = replace(self.hold, alias=alias, workspace=workspace, shelf=shelf)
        hold.record(self)
        return hold

    def release(self) -> None:
        locks, self.locks = self.locks, None
        if locks:
            locks.close()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
