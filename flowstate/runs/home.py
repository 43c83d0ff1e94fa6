"""The interface of a home: the place that stores runs, lists them, and lets one writer at a time work on each."""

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
        """List all the runs that are stored here, with their present statuses."""

    @abstractmethod
    def holds(self, run_id: str) -> bool: ...

    @abstractmethod
    def open(self, run_id: str) -> RunRecord:
        """Open a stored run, with its changes and the latest record of which have been written."""

    @abstractmethod
    def lease(self, run: Header, wait: bool = False) -> Lease:
        """Take the sole right to write a run and its undos. If another process has it, `wait` or refuse."""

    @abstractmethod
    def lease_migrations(self) -> Lease:
        """Wait for and take the lock that lets one migration at a time check that it is no repeat, and begin."""

    @abstractmethod
    def keep(
        self, run: RunRecord, lease: Lease, about: About | None = None, recipe: bytes | None = None
    ) -> None:
        """Store a copy of a run, so that it can be resumed and undone. It does nothing if the run is stored already.

        `about` replaces the details of its author. A `recipe` is its serialized planner, which lets any process plan it
        again for the keys that have changed.
        """

    @abstractmethod
    def recipe(self, run_id: str) -> bytes | None: ...

    @abstractmethod
    def replace_parts(self, run: RunRecord, fresh: Mapping[int, Part], lease: Lease) -> None:
        """Replace some key ranges of a stored run with `fresh` ones that were planned again, by their numbers.

        The run must have sent nothing yet. Open it again afterwards.
        """

    @abstractmethod
    def forget(self, run: Header, lease: Lease) -> None:
        """Delete a run's saved values. Its metadata stays: the checks on later runs must know that it happened."""

    def check_no_operation(self, run: Header) -> None:  # noqa: B027 - no operation writes to a local home.
        """Raise HeldError if a YTsaurus operation is writing this run, or one that is linked to it by undos."""

    @abstractmethod
    def redo_file(self, run_id: str) -> Path:
        """The path of the local file in which to list the keys that a run skipped, so that they can be retried."""

    @contextlib.contextmanager
    def newest(self, run: RunRecord) -> Iterator[RunRecord]:
        """Yield the stored copy of a run, which knows what has been written. If there is none, yield `run` itself."""
        if self.holds(run.id):
            with contextlib.closing(self.open(run.id)) as own:
                yield own
        else:
            yield run
