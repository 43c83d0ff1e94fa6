"""Reading and writing the tables, specs and run state of a live pipeline on a YTsaurus cluster."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from flowstate.errors import RefusedError, StoreError, UsageError
from flowstate.flow import tables, yson
from flowstate.flow.columns import is_true, parse_columns
from flowstate.flow.run_state import RunState, Versions
from flowstate.flow.scope import Scope
from flowstate.flow.spec import dig
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.storage import paging, query
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import Cypress
from flowstate.storage.failures import AccessError
from flowstate.storage.retry import retry
from flowstate.storage.store import (
    IS_NEWER,
    WRITTEN_AT,
    DeadAddressError,
    Location,
    MissingError,
    Page,
    Row,
    RowKey,
    Span,
    Transaction,
    TransientError,
)

_WITH_TIMESTAMPS = {"versioned_read_options": {"read_mode": "latest_timestamp"}}
_TRANSACTION_TIMEOUT_MS = 60_000
_CHAOS_TABLE = "chaos_replicated_table"


class NotAPipelineError(UsageError):
    """A Cypress node was opened as a Flow pipeline, but has no @pipeline_format_version. It may be a snapshot."""


class ClusterStore:
    """Access to the tables, specs and run state of a live pipeline. Reads outside a transaction are retried."""

    scope: Scope | None = None
    is_partial = is_sample = False

    def __init__(self, connection: Connection, path: str) -> None:
        self._connection = connection
        self.cypress = Cypress(connection)
        self._others: dict[str, Connection] = {}
        self._types: dict[str, str] = {}
        self._path = path
        self._has_controller = True
        self._since: int | None = None
        self.location = self.origin = Location(path, connection.url)

    def check_format(self) -> None:
        """Refuse a path that holds no pipeline, or one whose tables have a layout that we do not know."""
        path, name = self._path, "pipeline_format_version"
        try:
            version = _attributes(self._connection, path, name).get(name)
        except MissingError:
            raise UsageError(f"There is no pipeline at {self.location}: the path does not exist.") from None
        if version is None:
            raise NotAPipelineError(f"{path} is not a Flow pipeline or a snapshot: it has no @{name}.")
        if version != tables.FORMAT_VERSION:
            raise RefusedError(
                f"{path} has {name} {version}, and this flowstate knows only "
                f"{tables.FORMAT_VERSION}. Upgrade flowstate."
            )

    def spec(self) -> Value:
        spec = self._document("get-pipeline-spec", "spec")
        if spec is None:
            raise UsageError(f"{self._path} has no spec yet, so it has no states. Start the pipeline once.")
        return spec

    def dynamic_spec(self) -> Value:
        return self._document("get-pipeline-dynamic-spec", "dynamic_spec") or {}

    def run_state(self) -> RunState:
        answer = self._ask_controller("get-pipeline-state")
        if answer is None:
            dynamic_spec, view = self._saved("dynamic_spec", "flow_view")
            current = dig(view, "execution_spec", "pipeline_state", "value")
            target = dig(dynamic_spec, "value", "target_state")
        else:
            current, target = dig(answer, "pipeline_state"), dig(self.dynamic_spec(), "target_state")
        return RunState(str(current or "unknown").lower(), str(target or "").lower(), saved=answer is None)

    def versions(self) -> Versions:
        _, spec_version = self._versioned("get-pipeline-spec", "spec")
        dynamic_spec, version = self._versioned("get-pipeline-dynamic-spec", "dynamic_spec")
        return Versions(spec_version, version, str(dig(dynamic_spec, "target_state") or "").lower())

    def set_target(self, target: str, expected_version: int) -> int:
        parameters = {"pipeline_path": self._path, "flow_command": "set-pipeline-dynamic-spec"}
        change = {"spec": target, "path": "/target_state", "expected_version": expected_version}
        self._has_controller = True  # Ask it again: what it last saved may lag behind this request.
        return int(self._connection.call("flow_execute", parameters, yson.dumps(change))["version"])

    def timestamp(self, table: Table | None = None) -> int:
        connection = self.connection_to(table) if table else self._connection
        return int(retry(lambda: connection.call("generate_timestamp", {}))["timestamp"])

    def written_since(self, timestamp: int) -> ClusterStore:
        view = copy.copy(self)
        view._since = timestamp
        return view

    def as_saved(self) -> ClusterStore:
        """A view of the pipeline that reads the specs and run state that its controller last saved, without asking."""
        view = copy.copy(self)
        view._has_controller = False
        return view

    def _document(self, command: str, row: str) -> Value:
        return self._versioned(command, row)[0]

    def _versioned(self, command: str, row: str) -> tuple[Value, int]:
        """Fetch a pipeline's spec or dynamic spec with its version, by a controller `command` or from a saved `row`."""
        answer = self._ask_controller(command)
        found, name = (self._saved(row)[0], "value") if answer is None else (answer, "spec")
        return dig(found, name), int(dig(found, "version") or 0)

    def _ask_controller(self, command: str) -> Value:
        """Send a command to the pipeline's Flow controller, and return its answer, or None if it gives none.

        A controller that fails is not asked again: each try may cost seconds.
        """
        if not self._has_controller:
            return None
        answer = self._connection.ask_controller(self._path, command)
        self._has_controller = answer is not None
        return answer

    def _saved(self, *names: str) -> list[Value]:
        """Read the documents with these `names`, such as the spec, that the pipeline's controller last saved.

        A stopped pipeline often has no controller running to ask.
        """
        fetch = partial(self._look_up, tables.saved_by_controller(self._path), extra={})
        pages = paging.look_up(fetch, [[name] for name in names], paging.PageSize(len(names)))
        return [dig(row, "value") for rows in pages for row in rows]

    def computations_with_timer_pages(self) -> list[Value]:
        try:
            return list(paging.computations(self, tables.timer_page_meta(self._path)))
        except MissingError:
            return []

    def actual_table(self, table: Table) -> Table:
        try:
            found = _attributes(self.connection_to(table), table.path, "schema", "dynamic")
        except MissingError:
            raise MissingError(
                f"There is no table {table.path}. Check the path in the pipeline's spec."
            ) from None
        except DeadAddressError as error:
            if not table.cluster:
                raise
            raise error.wrapped(
                after=f"\nThe spec puts {table.path} on the cluster {table.cluster}. To give that name an address, "
                f'set YT_PROXY_URL_ALIASING_CONFIG=\'{{"{table.cluster}"="HOST"}}\'.'
            ) from None
        schema = found.get("schema") or []
        keys = parse_columns([column for column in schema if column.get("sort_order")])
        if not keys or not is_true(found.get("dynamic")):
            raise UsageError(
                f"{table.path} is not a sorted dynamic table, and a static table has no lookups. "
                f"Read it with: yt read-table {table.path}"
            )
        return replace(table, keys=keys, values=parse_columns(schema[len(keys) :]))

    def pivot_keys(self, table: Table) -> list[RowKey]:
        return list(_attributes(self.connection_to(table), table.path, "pivot_keys").get("pivot_keys") or [])

    def expect_table(self, table: Table) -> None:
        """Do nothing. A snapshot creates a missing table at its first write, but on a cluster only its owner does."""

    def lookup(self, table: Table, keys: Sequence[RowKey], stamped: bool = False) -> Page:
        if self._since is not None:
            times = _WITH_TIMESTAMPS | {"column_names": [*table.key_names, *_time_columns(table)]}
            return _mark_newer(self._look_up(table, keys, times), table, self._since)
        page = self._look_up(table, keys, _WITH_TIMESTAMPS if stamped else {})
        return _stamp(page) if stamped else page

    def _look_up(self, table: Table, keys: Sequence[RowKey], extra: dict[str, Value]) -> Page:
        return retry(lambda: _lookup(self.connection_to(table), table, keys, extra))

    def read(
        self, table: Table, span: Span, limit: int, keys_only: bool = False, stamped: bool = False
    ) -> Page:
        if self._since is not None and not keys_only:
            page = self._select(table, span, limit, [*table.key_names, *_time_columns(table)], stamped=True)
            return _mark_newer(page, table, self._since)
        page = self._select(table, span, limit, table.key_names if keys_only else None, stamped)
        return _stamp(page) if stamped else page

    def _select(
        self, table: Table, span: Span, limit: int, columns: Sequence[str] | None, stamped: bool
    ) -> Page:
        text, placeholders = query.select(table, span, limit, columns)
        parameters = {"query": text, "placeholder_values": placeholders} | (
            _WITH_TIMESTAMPS if stamped else {}
        )
        return retry(lambda: self.connection_to(table).rows("select_rows", parameters))

    @contextlib.contextmanager
    def transaction(self, atomic: bool = True) -> Iterator[Transaction]:
        transaction = _ClusterTransaction(self._connection, atomic, self._is_chaos)
        try:
            yield transaction
        except Exception:  # On Ctrl-C it is left to expire: an abort could keep the user waiting.
            transaction.abort()
            raise
        transaction.abort()

    def _is_chaos(self, path: str) -> bool:
        if path not in self._types:
            self._types[path] = str(_attributes(self._connection, path, "type").get("type"))
        return self._types[path] == _CHAOS_TABLE

    @cached_property
    def _cluster_name(self) -> Value:
        """The name of the pipeline's cluster. None if it has none, or hides it from this user."""
        try:
            return self.cypress.get("//sys/@cluster_name")
        except AccessError:
            return None

    def connection_to(self, table: Table) -> Connection:
        """The connection to the cluster that holds a table.

        Another cluster's name is resolved by the client's aliases and suffix.
        """
        if not table.cluster or table.cluster == self._cluster_name:
            return self._connection
        if table.cluster not in self._others:
            self._others[table.cluster] = Connection(table.cluster, self._connection.config)
        return self._others[table.cluster]

    def close(self) -> None:
        for connection in (self._connection, *self._others.values()):
            connection.close()


class _ClusterTransaction:
    """A tablet transaction that reads and writes a pipeline's rows. It is kept alive by use, not by pings.

    Unless `atomic`, no transaction is started, and each write lands at once.
    """

    def __init__(self, connection: Connection, atomic: bool, is_chaos: Callable[[str], bool]) -> None:
        self._connection = connection
        self._is_chaos = is_chaos
        self._written: set[str] = set()
        self._within: dict[str, Value] = {}
        if atomic:
            options = {"type": "tablet", "sticky": True, "timeout": _TRANSACTION_TIMEOUT_MS}
            started = connection.call("start_transaction", options)
            self._within = {"transaction_id": started["transaction_id"]}

    def lookup(self, table: Table, keys: Sequence[RowKey]) -> Page:
        only_values = {"column_names": [column.name for column in table.values]}
        return _lookup(self._connection, table, keys, only_values | self._within)

    def write(self, table: Table, rows: Sequence[Row], update: bool) -> None:
        computed = {column.name for column in table.keys if column.expression}
        body = bytearray()
        for shape, group in itertools.groupby(sorted(rows, key=tuple), tuple):
            alike, names = list(group), [name for name in shape if name not in computed]
            body += yson.dumps_rows(names, [[row[name] for row in alike] for name in names], table.key_names)
        parameters = {"path": table.path, "update": update} | self._within
        self._written.add(table.path)
        self._connection.call("insert_rows", parameters, bytes(body))

    def delete(self, table: Table, keys: Sequence[RowKey]) -> None:
        self._written.add(table.path)
        self._connection.call("delete_rows", {"path": table.path} | self._within, _key_rows(table, keys))

    def commit(self, lease: str | None = None) -> None:
        if self._within:
            # A chaos table refuses a master transaction as a prerequisite. Then only the journal stops a late commit.
            takes_lease = lease and not any(map(self._is_chaos, self._written))
            fence = {"prerequisite_transaction_ids": [lease]} if takes_lease else {}
            self._connection.call("commit_transaction", self._within | fence)
            self._within = {}

    def abort(self) -> None:
        if self._within:
            with contextlib.suppress(StoreError):
                self._connection.call("abort_transaction", self._within)


def _attributes(connection: Connection, path: str, *names: str) -> Value:
    return retry(lambda: connection.call("get", {"path": f"{path}/@", "attributes": list(names)}))["value"]


def _lookup(connection: Connection, table: Table, keys: Sequence[RowKey], extra: dict[str, Value]) -> Page:
    parameters = {"path": table.path, "keep_missing_rows": True} | extra
    page = connection.rows("lookup_rows", parameters, _key_rows(table, keys))
    if not page.is_cut and len(page.rows) != len(keys):
        raise TransientError(f"A lookup of {len(keys)} keys in {table.path} gave {len(page.rows)} answers.")
    return page


def _key_rows(table: Table, keys: Sequence[RowKey]) -> bytes:
    """Encode keys as the body of a lookup or a deletion, without the computed columns, which a table refuses."""
    given = {column.name: index for index, column in enumerate(table.keys) if not column.expression}
    return yson.dumps_rows(
        list(given), [[key[index] for key in keys] for index in given.values()], table.key_names
    )


def _stamp(page: Page) -> Page:
    """Replace each row's timestamps of cells with WRITTEN_AT, the time of its last write in Unix seconds."""
    rows = list(filter(None, page.rows))
    names = [name for name in rows[0] if name.startswith("$timestamp:")] if rows else []
    for row in rows:
        if stamps := [stamp for name in names if (stamp := row.pop(name, None))]:
            row[WRITTEN_AT] = max(stamps) >> 30
    return page


def _time_columns(table: Table) -> list[str]:
    """The names of the pseudo-columns that give the write time of each value column of a table.

    Flow writes only the cells that change, so each has its own time.
    """
    return [f"$timestamp:{column.name}" for column in table.values]


def _mark_newer(page: Page, table: Table, since: int) -> Page:
    """Set IS_NEWER in each row of a page that has a cell written after the timestamp `since`."""
    rows = list(filter(None, page.rows))
    for name in _time_columns(table):
        for row in [row for row in rows if (row.get(name) or 0) > since]:
            row[IS_NEWER] = True
    return page
