"""Questions that only `doctor` asks of a cluster: what it is, what it allows, and how Flow reads a row."""

from __future__ import annotations

from functools import partial

from flowstate.errors import StoreError
from flowstate.flow import yson
from flowstate.flow.spec import dig
from flowstate.flow.yson import Value
from flowstate.storage.cluster import ClusterStore
from flowstate.storage.connection import Connection
from flowstate.storage.retry import retry
from flowstate.storage.store import Row, TransactionLostError

# A balancer over two proxies sends this many requests in a row to one of them once in a thousand times.
_PINGS = 10
# One lost transaction may only mean that a proxy has restarted.
_TRIES = 3
_TRANSACTION_TIMEOUT_MS = 15_000
_CONTROLLER_TIMEOUT_MS, _CONTROLLER_RETRY_SECONDS = 15_000, 5.0


def proxy_version(connection: Connection) -> str | None:
    """The version of YTsaurus that the proxy runs, or None if it does not say."""
    try:
        return str(connection.call("get_version", {})["version"])
    except StoreError:
        return None


def keeps_transactions(connection: Connection) -> bool:
    """Whether a tablet transaction lasts from one request to the next. Nothing is written in it."""
    return any(retry(partial(_keeps_one, connection)) for _ in range(_TRIES))


def _keeps_one(connection: Connection) -> bool:
    options = {"type": "tablet", "sticky": True, "timeout": _TRANSACTION_TIMEOUT_MS}
    within = {"transaction_id": connection.call("start_transaction", options)["transaction_id"]}
    try:
        for _ in range(_PINGS):
            connection.call("ping_transaction", within)
        connection.call("abort_transaction", within)
    except TransactionLostError:
        return False
    return True


def is_allowed(connection: Connection, user: str, permission: str, path: str) -> bool:
    """Whether a user has a permission, such as "read", on a node."""
    question = {"user": user, "permission": permission, "path": path}
    return bool(retry(lambda: connection.call("check_permission", question))["action"] == "allow")


def state_by_flow(store: ClusterStore, row: Row) -> Value:
    """What the controller's `read-states` gives for a row of `states`: unpacked, and None if that is nothing."""
    command = {"pipeline_path": store.location.path, "flow_command": "read-states"}
    # Without a target, the controller would also start the computation's external state managers.
    question = {name: row[name] for name in ("computation_id", "key", "name")} | {"target": "key_state"}
    ask = partial(store.cypress.connection.call, "flow_execute", command, yson.dumps(question))
    answer = retry(lambda: ask(_CONTROLLER_TIMEOUT_MS), _CONTROLLER_RETRY_SECONDS)
    if answer.get("errors"):
        raise StoreError("read-states reported an error (its text is withheld).")
    return next((dig(found, "states", row["name"]) for found in answer["key_states"]), None)
