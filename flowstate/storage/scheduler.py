"""Starting, inspecting and aborting YTsaurus operations, which run flowstate's jobs on the cluster."""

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
    """The status of a YTsaurus operation, as the scheduler reports it. `error` says why it failed or was aborted."""

    id: str
    state: str
    failed_jobs: int
    error: str

    @property
    def is_live(self) -> bool:
        return self.state not in _ENDED


class Scheduler:
    """Starts, finds and aborts YTsaurus operations through a cluster's scheduler.

    An operation is found by its alias, which is known before it starts, while its id is known only after.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def start(self, spec: dict[str, Value], transaction: str | None) -> str:
        """Start a vanilla operation from its spec, and return its id. It ends with the `transaction`, if given."""
        within = {"transaction_id": transaction} if transaction else {}
        started = self._connection.call_once(
            "start_operation", {"operation_type": "vanilla", "spec": spec} | within
        )
        return str(started["operation_id"])

    def find(self, alias: str) -> OperationInfo | None:
        """The status of the YTsaurus operation with this alias.

        None if it never started, or ended so long ago that it is forgotten.
        """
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
        """What one of an operation's failed jobs wrote to stderr. Empty if none is kept, or it cannot be fetched."""
        query = {"operation_id": operation_id, "job_state": "failed", "with_stderr": True, "limit": 1}
        with contextlib.suppress(StoreError):
            for job in self._connection.call("list_jobs", query)["jobs"]:
                data = self._connection.read(
                    "get_job_stderr", {"operation_id": operation_id, "job_id": job["id"]}
                )
                return data.decode(errors="replace")
        return ""


def _messages(error: Value) -> str:
    """A YTsaurus error as one line: its message, then that of its first inner error, and so on down."""
    messages = []
    while error:
        messages.append(f"{error.get('message') or ''}".rstrip("."))
        error = next(iter(error.get("inner_errors") or ()), None)
    return ": ".join(filter(None, messages))
