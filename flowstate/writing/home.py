"""What a home does: it keeps runs, lists them, and lets one writer at a time have each."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from flowstate.writing.header import About
from flowstate.writing.history import History
from flowstate.writing.parts import Parts

# The name of the lock under which a migration is checked against the others, and begins.
MIGRATIONS = "migrations"


class Home(ABC):
    """A folder on this machine, or one on a pipeline's cluster. Changing a run needs the lock of its root."""

    # The address of the pipeline that keeps the runs, if they are shared.
    pipeline: str | None = None

    @abstractmethod
    def holds(self, run_id: str) -> bool: ...

    @abstractmethod
    def open(self, run_id: str) -> Parts:
        """A run that it holds. A status or a mark that is given to it is kept before that call returns."""

    @abstractmethod
    def keep(self, run: Parts, about: About | None = None) -> None:
        """Copy a run in, unless it is here already. `about` replaces what it says of who made it."""

    @abstractmethod
    def forget(self, run_id: str) -> None:
        """Delete a run's data. Its header stays, since the guards must know that it happened."""

    @abstractmethod
    def history(self) -> History: ...

    @abstractmethod
    def lock(self, name: str, wait: bool = False) -> AbstractContextManager[None]:
        """Hold a named lock, which is freed if this process dies. If another has it, wait or refuse."""

    def check_no_operation(self, root: str) -> None:  # noqa: B027 - only a shared home has any.
        """Refuse a run that an operation is writing, or an undo of which it is."""

    @abstractmethod
    def redo_file(self, run_id: str) -> Path:
        """Where on this machine to save the keys that a run skipped."""

    @contextlib.contextmanager
    def newest(self, run: Parts) -> Iterator[Parts]:
        """This home's copy of a run, which knows what has been written; or else the given file."""
        if self.holds(run.id):
            with contextlib.closing(self.open(run.id)) as own:
                yield own
        else:
            yield run
