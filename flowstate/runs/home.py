"""What a home does: it keeps runs, lists them, and gives one writer at a time the lease on each."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from flowstate.runs.header import About, Header
from flowstate.runs.history import History
from flowstate.runs.lease import Lease
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord


class Home(ABC):
    """The place that keeps a pipeline's runs: a folder on this machine, or one on the pipeline's cluster."""

    # The address of the pipeline that keeps the runs, if they are shared.
    pipeline: str | None = None

    @abstractmethod
    def history(self) -> History:
        """All its runs, as they stand now."""

    @abstractmethod
    def holds(self, run_id: str) -> bool: ...

    @abstractmethod
    def open(self, run_id: str) -> RunRecord:
        """A run that it holds, with its journals as they stand now."""

    @abstractmethod
    def lease(self, run: Header, wait: bool = False) -> Lease:
        """Take the lease on a run and its whole chain of undos. If another has it, wait or refuse."""

    @abstractmethod
    def lease_migrations(self) -> Lease:
        """Wait for the lease under which a migration is checked against the others, and begins."""

    @abstractmethod
    def keep(
        self, run: RunRecord, lease: Lease, about: About | None = None, recipe: bytes | None = None
    ) -> None:
        """Copy a run in, unless it is here already. `about` replaces what it says of who made it.

        A `recipe` lets any process that has the run catch it up.
        """

    @abstractmethod
    def recipe(self, run_id: str) -> bytes | None: ...

    @abstractmethod
    def replace_parts(self, run: RunRecord, fresh: Mapping[int, Part], lease: Lease) -> None:
        """Put parts that were caught up in place of those of a run that has sent nothing. Open it again after."""

    @abstractmethod
    def forget(self, run: Header, lease: Lease) -> None:
        """Delete a run's data. Its header stays, since the guards must know that it happened."""

    def check_no_operation(self, run: Header) -> None:  # noqa: B027 - only a shared home has any.
        """Raise HeldError if an operation is writing this run, or another of its chain."""

    @abstractmethod
    def redo_file(self, run_id: str) -> Path:
        """Where on this machine to save the keys that a run skipped."""

    @contextlib.contextmanager
    def newest(self, run: RunRecord) -> Iterator[RunRecord]:
        """This home's copy of a run, which knows what has been written; or else the one that is given."""
        if self.holds(run.id):
            with contextlib.closing(self.open(run.id)) as own:
                yield own
        else:
            yield run
