"""The lease: a lock that lets one process at a time write a run or its undos, and record their progress."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from flowstate.workers.task import NOT_SENT

if TYPE_CHECKING:
    from flowstate.runs.hold import Hold


@dataclass(eq=False)
class Lease:
    """A lock that lets one process at a time write a run, and is freed if that process dies. Use it in a `with` block.

    It is the `descriptors` of a locked file, or the `ids` of master transactions. Every write to the cluster's record
    of a run names those ids, and so fails once one has ended. For a run kept on the cluster, `hold` is where an
    operation that takes the lock over will be recorded.
    """

    ids: tuple[str, ...] = ()
    descriptors: tuple[int, ...] = ()
    hold: Hold | None = field(default=None, metadata=NOT_SENT)
    locks: contextlib.ExitStack | None = field(default=None, metadata=NOT_SENT)

    @property
    def is_held(self) -> bool:
        """Whether this process took the lock and has not released it. It may still have expired."""
        return self.locks is not None

    def together_with(self, other: Lease) -> Lease:
        """Combine two locks, for a write to the cluster that must fail if either has expired."""
        return Lease(self.ids + other.ids)

    def hand_over(self, alias: str, workspace: str, shelf: str) -> Hold:
        """Record that the operation `alias`, which is about to start, may write the run once this lock is released."""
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
