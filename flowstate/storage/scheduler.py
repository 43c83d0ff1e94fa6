"""A cluster's operations: starting one, asking how it stands, and aborting it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flowstate.errors import StoreError
from flowstate.flow.spec import dig
from flowstate.flow.yson import Value
from flowstate.storage.retry import retry
from flowstate.storage.store import MissingError

if TYPE_CHECKING:
    from flowstate.storage.connection import Connection

_ENDED = ("completed", "failed", "aborted")
_ABORT_SECONDS = 10


@dataclass(frozen=True)
class OperationInfo:
    """An operation as the scheduler last saw it. `error` says why it failed or was aborted."""

    id: str
    state: str
    failed_jobs: int
    error: str

    @property
    def is_live(self) -> bool:
        return self.state not in _ENDED


class Scheduler:
    """Operations, by their aliases. An alias is known before its operation starts, and an id only after."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def start(self, spec: dict[str, Value], transaction: str | None) -> str:
        """Start a vanilla operation, which ends with the `transaction` if there is one. Returns its id."""
        within = {"transaction_id": transaction} if transaction else {}
        started = self._connection.call_once(
            "start_operation", {"operation_type": "vanilla", "spec": spec} | within
        )
        return str(started["operation_id"])

    def find(self, alias: str) -> OperationInfo | None:
        """None if it never started, or ended so long ago that it is forgotten."""
        wanted = ["id", "state", "brief_progress", "result"]
        parameters = {"operation_alias": alias, "include_runtime": True, "attributes": wanted}
        try:
            found = retry(lambda: self._connection.call("get_operation", parameters))
        except MissingError:
            return None
        failed = dig(found, "brief_progress", "jobs", "failed") or 0
        return OperationInfo(
            str(found["id"]), str(found["state"]), failed, _messages(dig(found, "result", "error"))
        )

    def abort(self, operation_id: str) -> None:
        parameters = {"operation_id": operation_id, "abort_message": "Stopped by flowstate"}
        with contextlib.suppress(MissingError):  # It has ended meanwhile.
            retry(lambda: self._connection.call("abort_operation", parameters), _ABORT_SECONDS)

    def stderr_of_a_failed_job(self, operation_id: str) -> str:
        """Empty if none is kept, or it cannot be had."""
        query = {"operation_id": operation_id, "job_state": "failed", "with_stderr": True, "limit": 1}
        with contextlib.suppress(StoreError):
            for job in self._connection.call("list_jobs", query)["jobs"]:
                data = self._connection.read(
                    "get_job_stderr", {"operation_id": operation_id, "job_id": job["id"]}
                )
                return data.decode(errors="replace")
        return ""


def _messages(error: Value) -> str:
    """An error's message, and those of its first causes."""
    messages = []
    while error:
        messages.append(f"{error.get('message') or ''}".rstrip("."))
        error = next(iter(error.get("inner_errors") or ()), None)
    return ": ".join(filter(None, messages))
