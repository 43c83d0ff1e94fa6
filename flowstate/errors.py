"""Every error that a user can act on. Each carries the exit code that the command line gives it."""

from __future__ import annotations

# Not typing's own: that import alone would double the cost of `import flowstate`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Self

    from flowstate.run import Run
    from flowstate.summary import Summary


class FlowStateError(Exception):
    """The base of flowstate's errors. The message names the cause and the next step.

    If it stopped a write, `summary` says how far that came, and `run` is the run to finish or undo.
    """

    exit_code = 70
    run: Run | None = None
    summary: Summary | None = None
    # What many errors like this one have in common, where they are counted.
    cause = "like that"
    # If it stands for many such errors, which were reported as warnings: how many, and what follows from them.
    bad_rows = 0
    consequence = ""

    def reworded(self, message: str) -> Self:
        """A copy of this error, of the same class and with the same attributes, but with another message."""
        other = type(self).__new__(type(self), message)
        other.__dict__.update(self.__dict__)
        return other

    def wrapped(self, before: str = "", after: str = "") -> Self:
        """A copy of this error with more text `before` or `after` its message."""
        return self.reworded(f"{before}{self}{after}")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, or a signal to end, during a write. `summary` and `run` are as on a FlowStateError."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.run: Run | None = None


class NoValueError(FlowStateError, LookupError):
    """A key holds no value, where the call needs one to print or to edit."""

    exit_code = 1


class UsageError(FlowStateError, ValueError):
    """A name, key, value or file is wrong. Nothing was written."""

    exit_code = 2


class RefusedError(FlowStateError):
    """A write was refused: it was not confirmed, or is not safe, as when the pipeline is running."""

    exit_code = 3


class ReadOnlyStateError(RefusedError, RuntimeError):
    """A write went to a read-only accessor, a joined state, or a pipeline opened read-only."""


class TimerIdError(RefusedError):
    """A write would leave two timers of one stream with one id."""


class ConflictError(FlowStateError):
    """A write found that a row had changed after it was read."""

    exit_code = 4


class DecodeError(FlowStateError):
    """A stored value cannot be decoded."""

    exit_code = 5
    cause = "that the codec cannot read"


class CorruptRowError(DecodeError):
    """A row does not unpack, so no codec can read it."""

    cause = "that did not unpack"


class UserCodeError(FlowStateError):
    """A migration or a `where` raised. That error is the `__cause__`, unless it came from another process."""

    exit_code = 5
    cause = "on which the expression raised"


class CancelledError(FlowStateError):
    """Reading stopped because `Selection.cancel` was called."""

    exit_code = 130


class StoreError(FlowStateError):
    """The cluster or the disk failed, or denied access."""

    exit_code = 6


def as_ours(error: Exception) -> FlowStateError:
    """Turn any exception into the FlowStateError, with its exit code, that a user is shown for it."""
    if isinstance(error, FlowStateError):
        return error
    if isinstance(error, MemoryError):
        return StoreError("Out of memory. Narrow the selection, or give the process more.")
    if isinstance(error, OSError):
        return StoreError(f"{error.filename or 'The system'}: {error.strerror or error}.")
    return FlowStateError(
        f"This is a bug in flowstate ({type(error).__name__}: {str(error)[:300]}).\n"
        "Please report it, with the output of --verbose. flowstate history shows whether anything was written."
    )
