"""Every error that a user can act on. Each carries the exit code that the command line gives it."""

from __future__ import annotations

# Not typing's own: that import alone would double the cost of `import flowstate`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowstate.plan import Run
    from flowstate.writing.summary import Summary


class FlowStateError(Exception):
    """The base of flowstate's errors. The message names the cause and the next step.

    If it stopped a write, `summary` says how far that came, and `run` is the run to finish or undo.
    """

    exit_code = 70
    run: Run | None = None
    summary: Summary | None = None
    # What many errors like this one have in common, where they are counted.
    cause = "like that"
    # If it stands for many such errors, which were reported as warnings: how many.
    bad_rows = 0

    def reworded(self, message: str) -> FlowStateError:
        """This same error, once a caller has more to say about it."""
        self.args = (message,)
        return self


class NoValueError(FlowStateError, LookupError):
    """The key holds no value."""

    exit_code = 1


class UsageError(FlowStateError, ValueError):
    """A name, key, value or file is wrong. Nothing was written."""

    exit_code = 2


class RefusedError(FlowStateError):
    """The write was not confirmed, or is not safe."""

    exit_code = 3


class ReadOnlyStateError(RefusedError, RuntimeError):
    """A write went to a read-only accessor, a joined state, or a pipeline opened read-only."""


class ConflictError(FlowStateError):
    """A row changed after it was read."""

    exit_code = 4


class DecodeError(FlowStateError):
    """A stored value cannot be decoded."""

    exit_code = 5
    cause = "that the codec cannot read"


class CorruptRowError(DecodeError):
    """A row does not unpack, so no codec can read it."""

    cause = "that did not unpack"


class UserCodeError(FlowStateError):
    """A migration or a `where` expression raised."""

    exit_code = 5
    cause = "on which the expression raised"


class CancelledError(FlowStateError):
    """The selection was cancelled."""

    exit_code = 130


class StoreError(FlowStateError):
    """The cluster or the disk failed, or denied access."""

    exit_code = 6
