"""What each proxy command does. `Cluster.execute` is the only way in from HTTP."""

import itertools
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from yt import yson

from . import access, chunks, concatenating, cypress
from .master import MAX_TIMEOUT_MS, NO_TRANSACTION, Master
from .query import Parser, select
from .scheduler import Scheduler
from .table import Table
from .tree import Tree
from .values import YtError, loads

MAX_ROWS_PER_TRANSACTION = 100_000
LAST_COMMITTED = (0x3FFFFFFFFFFFFF01, 0x3FFFFFFFFFFFFF04)
TREE_READS = cypress.READS | chunks.READS
TREE_WRITES = cypress.WRITES | chunks.WRITES | concatenating.WRITES
OPERATIONS = ("start_operation", "get_operation", "abort_operation", "list_jobs", "get_job_stderr")
WRITES = ("insert_rows", "delete_rows", "mount_table", "unmount_table", *TREE_WRITES)
REMEMBERED = (
    "start_operation",
    "lock",
    *cypress.WRITES,
)  # A retry with the same mutation id gets the first reply.


@dataclass
class Transaction:
    proxy: object
    started_at: int
    writes: list = field(default_factory=list)  # (table, key, cells or None, update)


@dataclass
class Request:
    command: str
    parameters: dict
    body: bytes
    proxy: object
    response_parameters: dict = field(default_factory=dict)

    def rows(self):
        return list(loads(self.body, "list_fragment"))


class Attributes:
    """The attributes of committed nodes, by path. Assigning makes a map node."""

    def __init__(self, master):
        self._master = master

    def __getitem__(self, path):
        return self._master.nodes[path].attributes

    def __setitem__(self, path, attributes):
        self._master.plant(path, self._master.new_node("map_node", attributes))


class Cluster:
    def __init__(self):
        self.master = Master()
        self.attributes = Attributes(self.master)
        self.access = access.Access(self)
        self.controllers = {}  # pipeline path -> callable(command, argument)
        self.input_row_limit = self.output_row_limit = 1_000_000
        self.read_only = False
        self.checks_tablet_prerequisites = True  # An old server does not.
        self.before = self.after = lambda request: None  # Raise in these to inject a fault.
        self.calls = Counter()
        self.rows_read = self.rows_written = 0
        self._chaos_tables = []
        self._transactions = {}
        self._serial = itertools.count(1)
        self._replies = {}
        self._lock = threading.RLock()
        self.scheduler = Scheduler(self.master, self._lock)

    @property
    def tables(self):
        """The dynamic tables, by path."""
        return {
            path: node.content
            for path, node in list(self.master.nodes.items())
            if isinstance(node.content, Table)
        }

    def create_table(self, path, schema):
        self.master.plant(path, self.master.new_node("table", content=Table(schema)))
        return self.master.nodes[path].content

    def make_chaos(self, path):
        """Turn a dynamic table into a chaos one, whose commits take no master transaction as a prerequisite."""
        node = self.master.nodes[path]
        self.master.nodes[path] = replace(node, type="chaos_replicated_table")
        self._chaos_tables.append(node.content)

    def advance(self, seconds):
        """Move the master's clock on, as if nobody had pinged for that long."""
        with self._lock:
            self.master.skew += seconds
            self.master.expire()

    def timestamp(self):
        return yson.YsonUint64(int(time.time()) << 30 | next(self._serial))

    def execute(self, request):
        self.before(request)
        with self._lock:
            self.calls[request.command] += 1
            if self.read_only and request.command in WRITES:
                raise YtError('Access denied: "write" permission is not allowed', 901)
            self.access.enforce(request)
            self.master.expire()
            result = self._run_once(request)
        self.after(request)
        return result

    def _run_once(self, request):
        mutation = request.parameters.get("mutation_id")
        if mutation is None or request.command not in REMEMBERED:
            return self._run(request)
        if mutation not in self._replies:
            self._replies[mutation] = self._run(request)
        elif not request.parameters.get("retry"):
            raise YtError(f"Mutation {mutation} is repeated, but not marked as a retry")
        return self._replies[mutation]

    def _run(self, request):
        command, parameters = request.command, request.parameters
        if command in TREE_READS:
            self.master.require(parameters)
            return TREE_READS[command](Tree(self.master, self._outer(request)), request)
        if command in TREE_WRITES:
            with self.master.atomically(parameters) as transaction:
                return TREE_WRITES[command](Tree(self.master, transaction), request)
        if command == "lock":
            return cypress.lock(self.master, request)
        if command in access.QUERIES:
            return getattr(self.access, command)(parameters)
        if command in OPERATIONS:
            return getattr(self.scheduler, command)(parameters)
        return getattr(self, f"_{command}")(request)

    def _outer(self, request):
        """The master transaction that a request runs under. Cypress knows nothing of a tablet one."""
        return self.master.find(request.parameters.get("transaction_id"))

    def _mount_table(self, request, mounted=True):
        _, node = Tree(self.master, None).node(request.parameters["path"], "table")
        if not isinstance(node.content, Table):
            raise YtError(f"{request.parameters['path']} is not a dynamic table")
        with self.master.atomically({}) as transaction:
            self.master.lock(transaction, node, "exclusive")
        node.content.mounted = mounted
        return {}

    def _unmount_table(self, request):
        return self._mount_table(request, mounted=False)

    def _generate_timestamp(self, request):
        return {"timestamp": self.timestamp()}

    def _flow_execute(self, request):
        path = str(request.parameters["pipeline_path"])
        if "pipeline_format_version" not in Tree(self.master, None).node(path)[1].attributes:
            raise YtError(f"{path} is not a valid pipeline")
        if path not in self.controllers:
            raise YtError("Cannot connect to pipeline controller leader", 100)
        return self.controllers[path](request.parameters["flow_command"], loads(request.body or b"{}"))

    def _lookup_rows(self, request):
        table = self._table(request.parameters["path"])
        self._check_read(request)
        keys = [table.parse_key(row) for row in request.rows()]
        self.rows_read += len(keys)
        if not request.parameters.get("keep_missing_rows"):
            keys = [key for key in keys if key in table.rows]
        return self._project(request, table, keys, request.parameters.get("column_names"))

    def _select_rows(self, request):
        parameters = request.parameters
        query = Parser(parameters["query"], parameters.get("placeholder_values", {})).parse()
        table = self._table(query.path)
        self._check_read(request)
        keys, read, cut = select(
            table,
            query,
            parameters.get("input_row_limit", self.input_row_limit),
            parameters.get("output_row_limit", self.output_row_limit),
        )
        self.rows_read += read
        if cut and parameters.get("fail_on_incomplete_result", True):
            raise cut
        return self._project(request, table, keys, query.columns)

    def _insert_rows(self, request):
        table = self._table(request.parameters["path"])
        options = getattr(request.parameters.get("input_format"), "attributes", {})
        null_becomes_entity = options.get("enable_null_to_yson_entity_conversion", True)
        update = request.parameters.get("update", False)
        rows = [table.parse_row(row, null_becomes_entity) for row in request.rows()]
        if update and any(len(cells) == len(table.key_columns) for _, cells in rows):
            raise YtError("At least one non-key column must be given")
        return self._write(request, [(table, key, cells, update) for key, cells in rows])

    def _delete_rows(self, request):
        table = self._table(request.parameters["path"])
        return self._write(request, [(table, table.parse_key(row), None, False) for row in request.rows()])

    def _start_transaction(self, request):
        """A tablet transaction ignores prerequisites that are given here. Only those of its commit count."""
        parameters = request.parameters
        if parameters.get("type") != "tablet":
            timeout = min(parameters.get("timeout", 15_000), MAX_TIMEOUT_MS)
            needed = self.master.require(parameters)
            return {
                "transaction_id": self.master.begin(
                    self._outer(request), timeout, parameters.get("attributes", {}), needed
                ).id
            }
        if parameters.get("transaction_id", NO_TRANSACTION) != NO_TRANSACTION:
            raise YtError("A tablet transaction cannot have a parent")
        transaction_id = f"{next(self._serial):x}-1-30002-1"
        self._transactions[transaction_id] = Transaction(request.proxy, self.timestamp())
        return {"transaction_id": transaction_id}

    def _ping_transaction(self, request):
        if _is_tablet(request):
            self._transaction(request)
        elif transaction := self._outer(request):
            for member in (
                transaction.lineage()
                if request.parameters.get("ping_ancestor_transactions")
                else [transaction]
            ):
                member.pinged_at = self.master.now()
        return {}

    def _abort_transaction(self, request):
        if _is_tablet(request):
            self._transaction(request)
            del self._transactions[request.parameters["transaction_id"]]
        elif transaction := self.master.transactions.get(request.parameters["transaction_id"]):
            self.master.end(transaction)
        return {}

    def _commit_transaction(self, request):
        if not _is_tablet(request):
            self.master.require(request.parameters)
            self.master.commit(self._outer(request))
            return {}
        transaction = self._transaction(request)
        del self._transactions[request.parameters["transaction_id"]]
        if request.parameters.get("prerequisite_transaction_ids") and any(
            table in self._chaos_tables for table, *_ in transaction.writes
        ):
            raise YtError("A commit to a chaos table cannot have a master transaction as a prerequisite")
        if self.checks_tablet_prerequisites:
            self.master.require(request.parameters)
        for table, key, *_ in transaction.writes:
            if table.written_at.get(key, 0) > transaction.started_at:
                raise YtError("Row lock conflict due to concurrent write", 1700)
        self._commit(transaction.writes)
        return {}

    def _transaction(self, request):
        """A tablet transaction lives in the memory of the one proxy that started it."""
        transaction_id = request.parameters.get("transaction_id", NO_TRANSACTION)
        if transaction_id == NO_TRANSACTION:
            return None
        transaction = self._transactions.get(transaction_id)
        if transaction is None or transaction.proxy != request.proxy:
            raise YtError(f"Sticky transaction {transaction_id} is not found", 11000)
        return transaction

    def _write(self, request, writes):
        if transaction := self._transaction(request):
            transaction.writes += writes
        else:
            self._commit(writes)
        return {}

    def _commit(self, writes):
        if len(writes) > MAX_ROWS_PER_TRANSACTION:
            raise YtError("Transaction affects too many rows", 1717)
        timestamp = self.timestamp()
        for table, key, cells, update in writes:
            kept = table.rows.get(key, {}) if update else {}
            table.store(key, cells and dict.fromkeys(table.columns) | kept | cells, timestamp)
        self.rows_written += len(writes)

    def _check_read(self, request):
        self._transaction(request)
        if request.parameters.get("timestamp", LAST_COMMITTED[0]) not in LAST_COMMITTED:
            raise YtError("Requested timestamp is less than the tablet's retained timestamp")

    def _project(self, request, table, keys, columns):
        rows = [table.rows.get(key) for key in keys]
        if request.parameters.get("versioned_read_options"):
            stamps = [f"$timestamp:{name}" for name in table.columns if name not in table.key_columns]
            rows = [
                row and row | dict.fromkeys(stamps, yson.YsonUint64(table.written_at[key]))
                for key, row in zip(keys, rows, strict=True)
            ]
        try:
            return [row and {name: row[name] for name in columns} for row in rows] if columns else rows
        except KeyError as error:
            raise YtError(f"Undefined reference {error}") from None

    def _table(self, path):
        table = Tree(self.master, None).node(path)[1].content
        if not isinstance(table, Table):
            raise YtError(f"{path} is not a table")
        if not table.mounted:
            raise YtError(f"Cannot use a tablet of {path} while it is unmounted", 1702)
        return table


def is_tablet_id(transaction_id):
    """An id tells its object's type."""
    return transaction_id.endswith("-30002-1")


def _is_tablet(request):
    return is_tablet_id(request.parameters["transaction_id"])
