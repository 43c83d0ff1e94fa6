"""A snapshot that stops the pipeline itself: copy while it runs, stop it, copy what has changed, and start it again."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.applying.window import Stop
from flowstate.errors import FlowStateError, RefusedError, as_ours
from flowstate.planning.recipe import spec_digest
from flowstate.reading.copying import Timestamps, timestamps
from flowstate.reading.snapshot import Destination, NewSnapshot, SnapshotSummary
from flowstate.reporting import warn
from flowstate.storage.snapshot_head import Head


class WindowedSnapshot:
    """The taking of a consistent snapshot of a running pipeline by stopping it briefly, for `restart` or `stop`.

    Creating one already refuses a pipeline that flowstate must not stop.
    """

    def __init__(self, snapshot: NewSnapshot, options: WriteOptions) -> None:
        if options.read_only:
            raise gate.read_only_error("A snapshot that does not stop the pipeline still works.")
        self._snapshot, self._options, self._store = snapshot, options, snapshot.catalog.store
        self._spec = spec_digest(snapshot.catalog.live.spec.node)
        self._stop = Stop(self._store, options, None)
        self._stop.check()
        self._is_closing = False

    def take(self, destination: Destination) -> SnapshotSummary:
        since, size = timestamps(self._snapshot.scan), 0
        destination.copy(self._snapshot)
        self._check_spec()
        with self._stop:
            try:
                head, summary = self._stop_and_catch_up(destination, since)
                # With `stop`, saving first delays no start, and a failure to save can still call the stop off.
                if self._options.stop:
                    size = destination.publish(head)
                failure = self._close()
            except BaseException as error:
                said = self._call_off()
                destination.withdraw()
                raise _reported(error, f"{destination.outcome} {said}") from None
            seconds = self._stop.seconds
        try:
            size = size or destination.publish(head)
        except BaseException as error:
            raise _reported(error, f"{destination.outcome}\n{failure or ''}") from None
        if failure:
            raise failure.wrapped(after=f"\nThe snapshot is consistent, and is saved in {destination.name}.")
        return replace(summary, bytes=size, stopped_seconds=seconds)

    def _stop_and_catch_up(self, destination: Destination, since: Timestamps) -> tuple[Head, SnapshotSummary]:
        limit = self._stop.time_limit()
        self._stop.open(limit)
        versions = self._stop.versions or self._store.versions()
        self._check_spec()
        with limit.enforced():
            now = self._snapshot.afresh()
            copied = destination.catch_up(now, since)
            head = now.head(copied, run_state := copied.unrest or self._store.run_state())
        gate.check_unchanged(self._store, versions)
        if not run_state.at_rest:
            raise RefusedError(f"{self._store.location.path} is {run_state.effective} again. Take it again.")
        return head, now.summary(copied)

    def _check_spec(self) -> None:
        if spec_digest(self._store.spec()) != self._spec:
            raise RefusedError(
                f"{self._store.location.path} has a new spec since the snapshot began. Take it again."
            )

    def _close(self) -> FlowStateError | None:
        """Start the pipeline again, or with `stop` leave it stopped, once the snapshot's rows are copied.

        A failure to do so does not spoil the snapshot, so it is returned, not raised.
        """
        self._is_closing = True
        try:
            self._stop.close()
        except RefusedError as error:
            return error
        except FlowStateError as error:
            start = gate.flow_command(self._store, "start-pipeline")
            return error.wrapped(after=f"\nThe pipeline may still be stopped. To start it: {start}")
        return None

    def _call_off(self) -> str:
        """Start the pipeline again after the snapshot has failed, and return a message on what state it is in.

        A signal may come after our own request to start, which must not be taken for someone else's.
        """
        with contextlib.suppress(FlowStateError):
            if self._is_closing and self._store.versions().target == "completed":
                return f"{self._store.location.path} was told to start."
        return self._stop.call_off()


def _reported(error: BaseException, said: str) -> BaseException:
    """The exception to raise for a failed snapshot: `error`, plus what is `said` of the snapshot and the pipeline.

    If the exception cannot carry that text, it is given as a warning.
    """
    if isinstance(error, (FlowStateError, OSError, MemoryError)):
        return as_ours(error).wrapped(after=f"\n{said.rstrip()}")
    warn(said.rstrip())
    return error
