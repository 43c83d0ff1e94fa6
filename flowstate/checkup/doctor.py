"""`flowstate.doctor`: run the checks in order, whatever each of them meets, and keep secrets out of the report."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from flowstate import reporting
from flowstate.applying import gate
from flowstate.checkup import access, run_rules, samples, table_rules
from flowstate.checkup.controller import controller
from flowstate.checkup.diagnosis import Check, Diagnosis, NothingToTryError, Outcome
from flowstate.checkup.layout import layout
from flowstate.checkup.patient import Patient, SnapshotGivenError
from flowstate.checkup.round_trip import round_trip
from flowstate.checkup.scratch import Scratch
from flowstate.errors import FlowStateError, UsageError
from flowstate.reporting import Progress, spelled
from flowstate.runners import Runners
from flowstate.settings import FilePath, Settings
from flowstate.storage import failures
from flowstate.storage.cluster import ClusterStore
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import check_plain
from flowstate.storage.opening import split_address
from flowstate.storage.store import MissingError
from flowstate.workers.options import Operation

_READING: dict[Check, Callable[[Patient], Outcome]] = {
    "permissions": access.permissions,
    "layout": layout,
    "controller": controller,
    "keys": samples.keys,
    "values": samples.values,
}
_WRITING: dict[Check, Callable[[Scratch], Outcome]] = {
    "round-trip": round_trip,
    "paging": table_rules.scan_in_pages,
    "conflicts": table_rules.conflicts,
    "timestamps": table_rules.timestamps,
    "leases": run_rules.leases,
    "undo": run_rules.undo,
}
# What a cluster's message quotes may be a key or a value, unless it is the name of a column, a type or a permission.
_QUOTED, _NAME = re.compile(r'\[.*\]|"(?:[^"\\]|\\.)*"'), re.compile(r'"[a-z][a-z0-9_]*"')


def doctor(
    path: FilePath,
    *,
    scratch: str | None = None,
    operation: Operation | bool = False,
    proxy: str | None = None,
    client: Any = None,
    read_only: bool = False,
    config: FilePath | None = None,
    progress: Progress | None = None,
) -> list[Diagnosis]:
    """Try what flowstate assumes of a pipeline and its cluster, and give the result of each check.

    The pipeline is only read. With `scratch`, a folder such as `//tmp`, writing is tried too, on a small pipeline
    that is made there and removed; and with an `operation`, so is writing from a job. The other arguments are as for
    `open`. A check that fails raises nothing, and no result holds a key, a value or the token.
    """
    settings = Settings.of(proxy, client, read_only, config, progress=progress)
    if operation and scratch is None:
        needed = spelled("operation= needs scratch=", "--operation needs --scratch")
        raise UsageError(f"{needed}: its job writes, and doctor never writes to your pipeline.")
    if (address := split_address(os.fspath(path))) is None:
        raise SnapshotGivenError(os.fspath(path))
    if scratch is not None and settings.read_only:
        raise gate.read_only_error(f"The checks of {spelled('scratch=', '--scratch')} write. Leave that out.")
    connection = Connection(address[0] or proxy, settings.client_config)
    with contextlib.closing(ClusterStore(connection, address[1])) as store:
        folder = None if scratch is None else _scratch_folder(scratch, store, settings)
        Runners(store, settings, operation=operation).check_options()
        return _Examination(Patient(store), settings, folder, operation).report()


def _scratch_folder(address: str, store: ClusterStore, settings: Settings) -> str:
    """The path in a `scratch` argument, which must be on the pipeline's cluster and outside the pipeline."""
    option = spelled("scratch=", "--scratch")
    cluster, path = split_address(os.fspath(address)) or (None, "")
    if not path or (cluster and Connection(cluster, settings.client_config).url != store.location.cluster):
        raise UsageError(
            f"{option} takes a folder on the pipeline's cluster, such as //tmp. Got {address!r}."
        )
    check_plain(path)
    if f"{path}/".startswith(f"{store.location.path}/"):
        raise UsageError(
            f"{option} is inside the pipeline, which doctor never writes to. Use another, such as //tmp."
        )
    return path


class _Examination:
    """One run of `doctor`'s checks. It has writing checks only if it has a scratch `folder`."""

    def __init__(
        self, patient: Patient, settings: Settings, folder: str | None, operation: Operation | bool
    ) -> None:
        self._patient = patient
        self._settings = settings
        self._folder = folder
        self._writing = dict(_WRITING)
        if operation:
            self._writing["operation"] = partial(run_rules.operation, options=operation)
        self._names: list[Check] = ["connection", *_READING]
        if folder:
            self._names += ["scratch", *self._writing]
        self._outcomes: dict[Check, Outcome] = {}

    def report(self) -> list[Diagnosis]:
        """Run every check that can be run, and give the result of each."""
        with failures.withholding_messages():
            is_connected = self._run("connection", partial(access.connection, self._patient))
            if is_connected:
                for name, check in _READING.items():
                    self._run(name, partial(check, self._patient))
        if is_connected and self._folder:
            self._try_writing(self._folder)
        status, detail = self._outcomes["connection"]
        self._outcomes["connection"] = Outcome(status, f"flowstate {metadata.version('flowstate')}: {detail}")
        reason = "The scratch pipeline could not be made." if is_connected else "There is no connection."
        outcomes = {name: self._outcomes.get(name, Outcome("skipped", reason)) for name in self._names}
        return [
            Diagnosis(name, status, " ".join(detail.split())) for name, (status, detail) in outcomes.items()
        ]

    def _run(self, name: Check, check: Callable[[], Outcome]) -> bool:
        """Run one check, and keep its outcome. Returns whether it has not failed."""
        if progress := self._settings.progress:
            progress(f"Checking {name}", 0, self._names.index(name) / len(self._names))
        try:
            outcome = check()
        except SnapshotGivenError:
            raise
        except NothingToTryError as reason:
            outcome = Outcome("skipped", str(reason))
        except FlowStateError as error:
            outcome = Outcome("skipped" if self._is_explained(name, error) else "failed", str(error))
        except Exception as error:  # Its text may hold a value.
            detail = f"This check met what flowstate does not expect ({type(error).__name__})."
            outcome = Outcome("failed", f"{detail} Send this report to flowstate's maintainers.")
        self._outcomes[name] = outcome
        return outcome.status != "failed"

    def _is_explained(self, name: Check, error: FlowStateError) -> bool:
        """Whether an error is a denied or missing table, for which an earlier check has already failed."""
        causes: dict[Check, type[FlowStateError]] = {
            "permissions": failures.AccessError,
            "layout": MissingError,
        }
        return name in _READING and any(
            isinstance(error, kind)
            and earlier in self._outcomes
            and self._outcomes[earlier].status == "failed"
            for earlier, kind in causes.items()
        )

    def _try_writing(self, folder: str) -> None:
        """Run the checks that write. What the cluster says of their rows is shown, less what it quotes."""
        connection, has_transactions = self._patient.connection, self._patient.keeps_transactions
        token = connection.token()
        with tempfile.TemporaryDirectory(prefix="flowstate-") as home, reporting.gathering_warnings([]):
            scratch = Scratch(connection, folder, self._settings, Path(home), has_transactions)
            try:
                if self._run("scratch", scratch.make):
                    for name, check in self._writing.items():
                        self._run(name, partial(check, scratch))
            finally:
                left = scratch.remove()
        if left:
            status, detail = self._outcomes["scratch"]
            made = "Its tables were made and mounted, but" if status == "ok" else detail
            self._outcomes["scratch"] = Outcome("warning" if status == "ok" else status, f"{made} {left}")
        for name in self._outcomes.keys() - {"connection", *_READING}:
            status, detail = self._outcomes[name]
            self._outcomes[name] = Outcome(status, _without_secrets(detail, token))


def _without_secrets(detail: str, token: str | None) -> str:
    """A check's detail, without the token, and without the keys and values that a cluster's message quotes."""
    detail = detail.replace(token, "…") if token else detail
    return _QUOTED.sub(lambda found: found[0] if _NAME.fullmatch(found[0]) else "…", detail)
