"""The master's state: Cypress nodes, and the transactions and locks that guard them."""

import contextlib
import itertools
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone

from .values import YtError

NO_TRANSACTION = "0-0-0-0"
MAX_TIMEOUT_MS = 3_600_000


@dataclass(frozen=True)
class Node:
    """`content` is a file's bytes, a static table's rows, a dynamic Table, or any other node's value."""

    id: str
    type: str
    attributes: dict
    content: object = None


@dataclass(eq=False)
class Transaction:
    id: str
    parent: "Transaction | None"
    timeout: float  # milliseconds
    pinged_at: float
    attributes: dict
    prerequisites: list
    changes: list = field(default_factory=list)  # (path, function from the old node to the new)
    snapshots: dict = field(default_factory=dict)  # node id -> Node

    def lineage(self):
        return [*(self.parent.lineage() if self.parent else []), self]


@dataclass
class Lock:
    id: str
    transaction: Transaction
    node_id: str
    mode: str
    key: tuple | None  # ("child_key" or "attribute_key", name)


class Master:
    """A transaction sees what is committed now, with its ancestors' changes and its own laid over it."""

    def __init__(self):
        self.nodes, self.transactions, self.locks = {}, {}, []
        self.skew = 0
        self.may_remove = True  # A permission apart from write. Moving or replacing a node needs it too.
        self._serial = itertools.count(1)
        for path in ("/", "//sys", "//tmp"):
            self.nodes[path] = self.new_node("map_node")

    def now(self):
        return time.time() + self.skew

    def time_text(self):
        return datetime.fromtimestamp(self.now(), timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def new_id(self, kind):
        return f"{next(self._serial):x}-1-{kind:x}-1"

    def new_node(self, kind, attributes=(), content=None):
        return Node(
            self.new_id(0x1012F), kind, {"creation_time": self.time_text(), **dict(attributes)}, content
        )

    def plant(self, path, node):
        """Commit a node and its missing parents, past every check."""
        if (parent := path.rpartition("/")[0]) not in self.nodes:
            self.plant(parent, self.new_node("map_node"))
        self.nodes[path] = node

    def view(self, transaction):
        nodes = dict(self.nodes)
        for member in transaction.lineage() if transaction else []:
            _replay(member.changes, nodes)
        return nodes

    def find(self, transaction_id):
        if transaction_id in (None, NO_TRANSACTION):
            return None
        if transaction_id not in self.transactions:
            raise YtError(f"No such transaction {transaction_id}", 11000)
        return self.transactions[transaction_id]

    def require(self, parameters):
        """The live transactions that a request names as its prerequisites."""
        if parameters.get("prerequisite_revisions"):
            raise YtError("The stand-in does not support prerequisite revisions")
        names = parameters.get("prerequisite_transaction_ids", [])
        if gone := [name for name in names if name not in self.transactions]:
            raise YtError(f"Prerequisite check failed: transaction {gone[0]} is not alive", 1000)
        return [self.transactions[name] for name in names]

    def begin(self, parent, timeout=float("inf"), attributes=(), prerequisites=()):
        started = Transaction(
            self.new_id(0x10001), parent, timeout, self.now(), dict(attributes), list(prerequisites)
        )
        self.transactions[started.id] = started
        return started

    def commit(self, transaction):
        if any(other.parent is transaction for other in self.transactions.values()):
            raise YtError(f"Transaction {transaction.id} has a nested one that is still active")
        if transaction.parent:
            transaction.parent.changes += transaction.changes
            for lock in self.locks:
                if lock.transaction is transaction and lock.mode != "snapshot":
                    lock.transaction = transaction.parent
        else:
            _replay(transaction.changes, self.nodes)
        self.end(transaction)

    def end(self, transaction):
        """Whatever is nested in a transaction, or has it as a prerequisite, is aborted with it."""
        self.transactions.pop(transaction.id, None)
        self.locks = [lock for lock in self.locks if lock.transaction is not transaction]
        for other in list(self.transactions.values()):
            if other.parent is transaction or transaction in other.prerequisites:
                self.end(other)

    @contextlib.contextmanager
    def atomically(self, parameters):
        """One command's own transaction, so that a command that fails changes nothing."""
        self.require(parameters)
        transaction = self.begin(self.find(parameters.get("transaction_id")))
        try:
            yield transaction
            self.commit(transaction)
        finally:
            self.end(transaction)

    def lock(self, transaction, node, mode, key=None):
        family = transaction.lineage()
        for held in self.locks if mode != "snapshot" else []:
            if held.node_id != node.id:
                continue
            if held.mode == "snapshot":
                if held.transaction in family:
                    raise YtError(f"Cannot take a {mode} lock over the transaction's own snapshot lock", 400)
            elif held.transaction not in family and (
                "exclusive" in (mode, held.mode) or (key and key == held.key)
            ):
                winner = {"id": held.transaction.id, "title": held.transaction.attributes.get("title")}
                message = f"Cannot take a {mode} lock: transaction {winner['id']} holds a {held.mode} one"
                raise YtError(message, 402, winner_transaction=winner)
        if mode == "snapshot":
            transaction.snapshots.setdefault(node.id, node)
        self.locks.append(Lock(self.new_id(0x100C8), transaction, node.id, mode, key))
        return self.locks[-1]

    def expire(self):
        """Abort the transactions that were not pinged in time, and remove expired nodes that nothing locks."""
        for transaction in list(self.transactions.values()):
            if (self.now() - transaction.pinged_at) * 1000 > transaction.timeout:
                self.end(transaction)
        locked = {lock.node_id for lock in self.locks if lock.mode != "snapshot"}
        for path, node in list(self.nodes.items()):
            if (
                "expiration_time" in node.attributes
                and instant(node.attributes["expiration_time"]) <= self.now()
            ):
                doomed = subtree(self.nodes, path)
                if not locked & {member.id for member in doomed.values()}:
                    _replay([(name, lambda _: None) for name in doomed], self.nodes)


def subtree(nodes, path):
    return {name: node for name, node in nodes.items() if name == path or name.startswith(f"{path}/")}


def instant(value):
    """Unix seconds, from milliseconds or ISO 8601."""
    try:
        return (
            value / 1000
            if isinstance(value, int)
            else datetime.fromisoformat(value.replace("Z", "+00:00")).timestamp()
        )
    except (AttributeError, ValueError):
        raise YtError(f"Cannot parse {value!r} as a time") from None


def _replay(changes, nodes):
    for path, change in changes:
        if (node := change(nodes.get(path))) is None:
            nodes.pop(path, None)
        else:
            nodes[path] = node
