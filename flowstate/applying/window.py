"""Stopping a pipeline for a write, and starting it again. The time between is called a window.

docs/architecture.md has the table of its phases.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from flowstate import clock
from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.applying.window_record import (
    LEASE_KEY,
    RUN,
    STARTING,
    STOPPED,
    STOPPING,
    WindowRecord,
    attribute_of,
    open_record,
    own_window,
)
from flowstate.cancelling import TimeLimit
from flowstate.errors import FlowStateError, RefusedError, StoreError
from flowstate.flow.run_state import Versions
from flowstate.reporting import note, spelled
from flowstate.runs.header import Header
from flowstate.storage.failures import AccessError
from flowstate.storage.identity import whoami
from flowstate.storage.retry import retry, retry_seconds
from flowstate.storage.store import LockedError, Store

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Stop:
    """The state machine that stops a pipeline for a write or a snapshot, records that on it, and starts it again.

    Use it in a `with` block: call `open`, do the work, and then call `close`, `call_off` or `leave_open`. A snapshot
    has no `run`. `home` is the pipeline's address if its runs are kept on the cluster.
    """

    def __init__(
        self, store: Store, options: WriteOptions, run: Header | None, home: str | None = None
    ) -> None:
        assert store.cypress is not None
        self._store, self._cypress, self._path = store, store.cypress, store.location.path
        self._options = options
        self._run, self._root, self._home = run.id if run else None, run.root if run else None, home
        self._locks = contextlib.ExitStack()
        self._lease = ""
        self._record: WindowRecord | None = None  # None if the pipeline is not ours to start.
        self._may_have_asked = self._is_given_up = False
        # Whether another command opened the window, and whether a failure may have left it open.
        self.is_taken_over = self.is_left_open = False
        # Once the stop is accepted: the spec versions and the target that the pipeline must keep.
        self.versions: Versions | None = None

    def __enter__(self) -> Stop:
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    @property
    def seconds(self) -> float:
        """How many seconds have passed since flowstate began to stop the pipeline, or 0 if it has not."""
        return round(max(clock.now() - self._record.since, 0.0), 3) if self._record else 0.0

    def check(self) -> WindowRecord | None:
        """Refuse a pipeline that flowstate must not stop, such as one that someone else has paused.

        Returns the record of an earlier stop for the same run or its undos, which this one would take over, if any.
        """
        if record := own_window(self._store, self._options, self._root):
            return record
        run_state = self._store.run_state()
        if run_state.at_rest:
            return None
        if run_state.saved:
            raise RefusedError(
                f"No controller of {self._path} answers, so it cannot be stopped. It was last {run_state.current}.\n"
                "Try again soon. If the pipeline was killed, start it first."
            )
        if run_state.effective == "unknown":
            gate.check_run_state(self._store, replace(self._options, force=False))
        is_to_run = run_state.target in (RUN, "working", "")
        if not (is_to_run and run_state.effective in ("working", "starting")):
            raise RefusedError(
                f"{self._path} is {run_state.current}, with the target {run_state.target}, so it is someone else's "
                f"to start.\nWait until it works, or stop it first: {gate.flow_command(self._store, 'stop-pipeline')}"
            )
        return None

    def time_limit(self) -> TimeLimit:
        """Start the `--stop-timeout` clock, which limits the time to drain the pipeline and redo its changed keys."""
        seconds, option = self._options.stop_seconds, spelled("stop_timeout=", "--stop-timeout")
        message = f"Draining and catching up took over {seconds:g} s. To wait longer, give {option}."
        return TimeLimit(clock.monotonic() + seconds, message)

    # Stopping

    def open(self, limit: TimeLimit) -> None:
        """Stop the pipeline, or take over an earlier command's stop, and wait until it has drained.

        A pipeline that was stopped by other means is left as it is.
        """
        self._take_lease()
        now, found = self._store.versions(), self.check()
        if found is None and self._store.run_state().at_rest:
            self._locks.close()
            return
        self.is_taken_over = found is not None
        record = WindowRecord(
            STOPPING,
            self._run,
            self._root,
            self._home,
            *whoami(),
            since=found.since if found else clock.now(),
            spec_version=now.spec,
            dynamic_version=now.dynamic,
            lease=self._lease,
            restarts=self._options.restart,
        )
        if found and now.target == "stopped":
            self._enter_stopped(record, now.dynamic)
        else:
            self._write(record)
            note(f"Stopping {self._path}.")
            self._ask_to_stop(record)
        for _ in _looks():
            is_at_rest = self._store.run_state().at_rest
            self._check_is_ours()
            if is_at_rest:
                return
            limit.check()

    def _take_lease(self) -> None:
        transaction = self._locks.enter_context(self._cypress.transaction())

        def lock() -> None:
            try:
                transaction.lock(self._path, LEASE_KEY)
            except LockedError:
                raise RefusedError(
                    f"{self._cypress.holder(self._path, LEASE_KEY)} is stopping {self._path}, or has it stopped. Wait "
                    "for that to end.\nIf that process has died, its window can be taken over within 30 seconds."
                ) from None

        retry(lock)
        self._lease = transaction.id

    def _write(self, record: WindowRecord) -> None:
        """Save the phase of the stop in the pipeline's attribute. It fails if our lock on the pipeline has expired.

        Each step is recorded before it is taken.
        """
        self._record = record
        self._cypress.set(attribute_of(self._store), record.describe(), [self._lease])

    def _ask_to_stop(self, record: WindowRecord) -> None:
        self._may_have_asked = True
        try:
            version = retry(partial(self._set_target, "stopped", record.dynamic_version))
        except AccessError:
            self._may_have_asked = False
            raise
        self._enter_stopped(record, version)

    def _enter_stopped(self, record: WindowRecord, version: int) -> None:
        self.versions = Versions(record.spec_version, version, "stopped")
        self._write(replace(record, phase=STOPPED, dynamic_version=version))

    def _set_target(self, target: str, expected_version: int) -> int:
        """Set the pipeline's target state if its dynamic spec is at `expected_version`, and return the new version.

        So a late or repeated request changes nothing. After a failure, it looks whether the request took effect.
        """
        try:
            return self._store.set_target(target, expected_version)
        except AccessError:
            raise
        except StoreError:
            now = self._store.versions()
            if now.target == target:
                return now.dynamic
            if now.dynamic != expected_version:
                raise self._given_up(
                    f"Someone has just changed the target or the dynamic spec of {self._path}."
                ) from None
            raise

    # Ending

    def close(self) -> None:
        """End the stop once the work is done: start the pipeline again or, if that was asked for, leave it stopped."""
        if self._record is None:
            note(f"{self._path} was stopped already, and stays so.")
        elif self._options.restart:
            note(f"{self._path} is {self._start(self._record)}, after {self.seconds:.1f} s.")
        else:
            self._check_is_ours()
            self._remove()
            note(f"{self._path} stays stopped. {self._how_to_start}")

    def call_off(self) -> str:
        """Start the pipeline again after a failure that wrote nothing, if this command was the one that stopped it.

        Returns a message that says what state the pipeline is in.
        """
        if self._record is None or self.is_taken_over or self._is_given_up:
            return self.leave_open()
        if not self._may_have_asked:
            self._try_to_remove()
            return f"{self._path} was not stopped."
        try:
            # An unanswered request to stop may yet arrive, and stop the pipeline unnoticed.
            if self.versions is None:
                self._ask_to_stop(self._record)
            return f"{self._path} is {self._start(self._record)}."
        except RefusedError as refusal:
            return str(refusal)
        except FlowStateError as failure:
            # Whoever has taken a run's window over may have written half of it, so do not advise a start.
            self.is_left_open = True
            return f"{failure}\n{self._may_be_stopped} {'' if self._run else self._how_to_start}".rstrip()

    def leave_open(self) -> str:
        """Leave the pipeline stopped after a failure, since it must not run on a half-finished write.

        Returns a message that says what state the pipeline is in.
        """
        if self._record is None or self._is_given_up:
            return ""
        try:
            found = open_record(self._store)
        except FlowStateError:
            self.is_left_open = True
            return self._may_be_stopped
        if found is None or found.since != self._record.since:
            return str(self._given_up(f"Someone else has ended the window of {self._path}."))
        self.is_left_open = True
        return f"{self._path} stays stopped, with its window open."

    @property
    def _may_be_stopped(self) -> str:
        return f"{self._path} may still be stopped, with its window open."

    @property
    def _how_to_start(self) -> str:
        return f"To start it: {gate.flow_command(self._store, 'start-pipeline')}"

    def _check_is_ours(self) -> None:
        assert self.versions is not None
        try:
            gate.check_unchanged(self._store, self.versions)
        except RefusedError as error:
            raise self._given_up(str(error)) from None

    def _given_up(self, reason: str) -> RefusedError:
        """Give up control of the stopped pipeline, because someone else has changed it. Returns the error to raise."""
        self._is_given_up = True
        self._try_to_remove()
        return RefusedError(f"{reason} If it is stopped, flowstate will not start it.")

    def _start(self, record: WindowRecord) -> str:
        """Start the pipeline, wait until it runs, and remove the record of the stop. Returns its state in words."""
        assert self.versions is not None
        self._write(replace(record, phase=STARTING, dynamic_version=self.versions.dynamic))
        self._check_is_ours()  # Last, since the compare-and-set does not cover the spec.
        version = retry(partial(self._set_target, RUN, self.versions.dynamic))
        deadline = clock.monotonic() + retry_seconds()
        for looks in _looks():
            if (state := self._store.run_state().current) in ("working", "completed"):
                break
            if self._store.versions().dynamic != version:
                raise self._given_up(
                    f"Someone has changed the target or the dynamic spec of {self._path} as it was starting."
                )
            if clock.monotonic() >= deadline and looks > 1:
                raise StoreError(
                    f"{self._path} was told to start, and is still {state} after {retry_seconds():g} s. Its "
                    "controller's log says why. To wait longer, set FLOWSTATE_RETRY_SECONDS."
                )
        self._try_to_remove()
        return "working again" if state == "working" else state

    def _remove(self) -> None:
        self._cypress.unset(attribute_of(self._store), [self._lease])

    def _try_to_remove(self) -> None:
        """Remove the pipeline's record of a stop that is over. A failure is ignored: a stale record is harmless."""
        with contextlib.suppress(StoreError):
            self._remove()


def _looks() -> Iterator[int]:
    """Pace a polling loop: yield 1, 2, 3… for ever, sleeping between them for a time that grows to a second."""
    pause = _FIRST_PAUSE
    for count in itertools.count(1):
        yield count
        clock.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
