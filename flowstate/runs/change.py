"""A change to one row, and the rule that says what to do with it given what the row holds now."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from flowstate.flow.rows import Cells
from flowstate.states.state import StoredPayload

# The marks by which a journal records how far each change has come. It is WAITING while no commit can have written it.
WAITING: Final = "w"
# Marked just before its commit, which may or may not have landed.
SENT: Final = "s"
DONE: Final = "d"
# Like SENT, for an undo that rewrites the value that is there, so that a late commit fails.
FENCING: Final = "f"
# Like DONE, for an undo whose row already held the old value.
KEPT: Final = "k"
PENDING: Final = (WAITING, SENT, FENCING)


# A plain Enum computes its hash in Python code, which takes 1% of a migration.
class Verdict(enum.IntEnum):
    """What to do with a planned change, given what its row holds now: write it, leave it, or report a conflict."""

    WRITE = enum.auto()
    # In an undo: the row is as it should be, but is written anyway, so that a late commit of the run fails.
    FENCE = enum.auto()
    # The row holds the result of a commit that we sent.
    LANDED = enum.auto()
    # In an undo: the row already holds the value to put back, and is left alone.
    KEEP = enum.auto()
    CONFLICT = enum.auto()
    # A conflict where the row holds this very change's result, which we never sent.
    ALREADY_THERE = enum.auto()


@dataclass(slots=True)
class Change:
    """A planned change to one row: its stored value `before` and `after`, and how far writing it has come.

    `seq` and `state` are numbers within its file, and `key` is encoded by `flow.order`. The changes of one key or call
    share a `group`. `packed` is the layout of the row that was replaced. `status` is its mark, such as WAITING or DONE.
    In an undo, `inverts` is the mark of the change that it reverses.
    """

    seq: int
    group: int
    state: int
    key: bytes
    before: StoredPayload
    after: StoredPayload
    packed: bool | None = None
    inverts: str = ""
    status: str = WAITING

    @property
    def size(self) -> int:
        return len(self.key) + len(self.before or b"") + len(self.after or b"")

    def judge(self, found: StoredPayload, holds: Callable[[StoredPayload, StoredPayload], bool]) -> Verdict:
        """Decide whether to write this change, given the value `found` in its row. `holds` compares two values."""
        if found == self.before or holds(found, self.before):
            return Verdict.WRITE
        if not holds(found, self.after):
            return Verdict.CONFLICT
        if self.status == SENT:
            return Verdict.LANDED
        # We never sent it, so someone else wrote this value. Taking it as ours would lose one of two `+= 1`.
        return {DONE: Verdict.KEEP, SENT: Verdict.FENCE}.get(self.inverts, Verdict.ALREADY_THERE)

    def inverse(self, state: int) -> Change:
        """The change that reverses this one, for an undo in which its state has the number `state`."""
        return Change(
            self.seq, self.group, state, self.key, self.after, self.before, self.packed, self.status
        )


def digest(payload: StoredPayload) -> bytes:
    """A short hash of a stored value, kept to detect later that a value which a plan only read has changed."""
    if payload is None:
        return b""
    data = b"!" + payload.data if isinstance(payload, Cells) else b"=" + payload
    return hashlib.blake2b(data, digest_size=16).digest()
