"""Stopping a pipeline for a write, and starting it again. docs/architecture.md has the table of states."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from functools import partial

from flowstate import clock
from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.applying.window_record import (
    LEASE_KEY,
    STARTING,
    STOPPED,
    STOPPING,
    WindowRecord,
    attribute_of,
    own_window,
)
from flowstate.cancelling import TimeLimit
from flowstate.errors import FlowStateError, RefusedError, StoreError
from flowstate.flow.run_state import Versions
from flowstate.reporting import note, spelled, warn
from flowstate.runs.header import Header
from flowstate.storage.failures import AccessError
from flowstate.storage.identity import whoami
from flowstate.storage.retry import retry, retry_seconds
from flowstate.storage.store import LockedError, Store

# Flow's name for the target of a pipeline that is to run.
_RUN = "completed"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Stop:
    """One command's stop of a pipeline, for a `run` or for a snapshot. `home` is that of a WindowRecord.

    Call `open`, do the work, and then call `close`, `call_off` or `leave_open`. Use it in a `with` block.
    """

    def __init__(
        self, store: Store, options: WriteOptions, run: Header | None, home: str | None = None
    ) -> None:
        assert store.cypress is not None
        self._store, self._cypress, self._path = store, store.cypress, store.location.path
        self._options = options
        self._run, self._root, self._home = run.id if run else None, run.root if run else None, home
        self._locks = contextlib.ExitStack()
        self._lease: list[str] = []
        self._record: WindowRecord | None = None  # None if the pipeline is not ours to start.
        self._has_asked_to_stop = self.is_taken_over = False
        # Those that the pipeline must keep from now on.
        self.versions: Versions | None = None

    def __enter__(self) -> Stop:
        return self

    def __exit__(self, *_: object) -> None:
        self._locks.close()

    @property
    def seconds(self) -> float:
        """How long the window has been open."""
        return round(max(clock.now() - self._record.since, 0.0), 3) if self._record else 0.0

    def check(self) -> WindowRecord | None:
        """Refuse a pipeline that is not ours to stop. Returns the window that this would take over, if any."""
        if record := own_window(self._store, self._options, self._root):
            return record
        run_state = self._store.run_state()
        if run_state.at_rest:
            return None
        if run_state.saved or run_state.effective == "unknown":
            gate.check_run_state(self._store, replace(self._options, force=False))
        if run_state.effective not in ("working", "starting") or run_state.target not in (
            _RUN,
            "working",
            "",
        ):
            raise RefusedError(
                f"{self._path} is {run_state.current}, with the target {run_state.target}, so it is someone else's "
                f"to start.\nWait until it works, or stop it first: {gate.flow_command(self._store, 'stop-pipeline')}"
            )
        return None

    def time_limit(self) -> TimeLimit:
        """The limit on draining and catching up, from now."""
        seconds, option = self._options.stop_seconds, spelled("stop_timeout=", "--stop-timeout")
        message = f"Draining and catching up took over {seconds:g} s. To wait longer, give {option}."
        return TimeLimit(clock.monotonic() + seconds, message)

    # Stopping

    def open(self, limit: TimeLimit) -> None:
        """Open the window or take it over, and wait until the pipeline has stopped. One at rest needs none."""
        self._take_lease()
        now, found = self._store.versions(), self.check()
        if found is None and self._store.run_state().at_rest:
            self._locks.close()
            return
        self.is_taken_over = found is not None
        since = found.since if found else clock.now()
        record = WindowRecord(
            STOPPING, self._run, self._root, self._home, *whoami(), since, now.spec, now.dynamic
        )
        if found is None or now.target != "stopped":
            self._write(record)
            note(f"Stopping {self._path}.")
        self._record = record
        self._ask_to_stop()
        self._wait_until_stopped(limit)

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
        self._lease = [transaction.id]

    def _write(self, record: WindowRecord) -> None:
        """Each step is recorded before it is taken, and only while the lease lasts."""
        self._record = record
        self._cypress.set(attribute_of(self._store), record.describe(), self._lease)

    def _ask_to_stop(self) -> None:
        assert self._record is not None
        record, self._has_asked_to_stop = self._record, True
        try:
            version = retry(partial(self._set_target, "stopped", record.dynamic_version))
        except (AccessError, RefusedError):
            self._has_asked_to_stop = False
            raise
        self.versions = Versions(record.spec_version, version, "stopped")
        self._write(replace(record, phase=STOPPED, dynamic_version=version))

    def _set_target(self, target: str, expected_version: int) -> int:
        """Compare and set, so that a late or repeated request changes nothing. After a failure, look."""
        try:
            return self._store.set_target(target, expected_version)
        except AccessError:
            raise
        except StoreError:
            now = self._store.versions()
            if now.target == target:
                return now.dynamic
            if now.dynamic != expected_version:
                raise RefusedError(
                    f"Someone has just changed the target or the dynamic spec of {self._path}."
                ) from None
            raise

    def _wait_until_stopped(self, limit: TimeLimit) -> None:
        assert self.versions is not None
        pause = _FIRST_PAUSE
        while True:
            is_at_rest = self._store.run_state().at_rest
            gate.check_unchanged(self._store, self.versions)
            if is_at_rest:
                return
            limit.check()
            clock.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))

    # Ending

    def close(self) -> None:
        """Once the work is done: start the pipeline or, if that was asked for, leave it stopped."""
        if self._record is None:
            note(f"{self._path} was stopped already, and stays so.")
            return
        if self._options.restart:
            self._start()
            note(f"{self._path} is working again, after {self.seconds:.1f} s.")
            return
        self._check_is_ours()
        self._remove()
        note(f"{self._path} stays stopped. To start it: {gate.flow_command(self._store, 'start-pipeline')}")

    def call_off(self) -> str:
        """After a failure that left the rows as they were: start what this command stopped. Says how things stand."""
        if self._record is None or self.is_taken_over:
            return self.leave_open()
        try:
            if self._has_asked_to_stop and self.versions is None:
                self._ask_to_stop()  # That request may yet arrive, and would stop the pipeline in silence.
            if self.versions is None:
                self._remove()
                return f"{self._path} was not stopped."
            self._start()
        except FlowStateError as failure:
            return str(failure) if isinstance(failure, RefusedError) else f"{failure}\n{self._may_be_stopped}"
        return f"{self._path} is working again."

    def leave_open(self) -> str:
        """After a failure that may have left half a write, which the pipeline must not meet. Says how things stand."""
        if self._record is None:
            return ""
        try:
            with contextlib.suppress(StoreError):
                self._check_is_ours()
        except RefusedError:
            return f"Its window is over, and flowstate will not start {self._path}."
        return f"{self._path} stays stopped, with its window open."

    @property
    def _may_be_stopped(self) -> str:
        return f"{self._path} may still be stopped. To start it: {gate.flow_command(self._store, 'start-pipeline')}"

    def _check_is_ours(self) -> None:
        try:
            if self.versions:
                gate.check_unchanged(self._store, self.versions)
        except RefusedError as error:
            with contextlib.suppress(StoreError):
                self._remove()
            raise error.wrapped(after=" So flowstate will not start it.") from None

    def _start(self) -> None:
        assert self._record is not None and self.versions is not None
        self._check_is_ours()
        self._write(replace(self._record, phase=STARTING, dynamic_version=self.versions.dynamic))
        version = retry(partial(self._set_target, _RUN, self.versions.dynamic))
        deadline, pause = clock.monotonic() + retry_seconds(), _FIRST_PAUSE
        for looks in itertools.count(1):
            if (state := self._store.run_state().current) in ("working", "completed"):
                break
            if self._store.versions().dynamic != version:
                self._remove()
                raise RefusedError(
                    f"Someone has changed the target of {self._path} as it was starting. It is {state}."
                )
            if clock.monotonic() >= deadline and looks > 1:
                raise StoreError(
                    f"{self._path} was told to start, and is still {state} after {retry_seconds():g} s. Its "
                    "controller's log says why. To wait longer, set FLOWSTATE_RETRY_SECONDS."
                )
            clock.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
        try:
            self._remove()
        except StoreError as error:
            warn(
                f"The record of the window is left, and counts for nothing now that the pipeline runs: {error}"
            )

    def _remove(self) -> None:
        self._cypress.unset(attribute_of(self._store), self._lease)
