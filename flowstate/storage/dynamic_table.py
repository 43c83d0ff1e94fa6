"""Making and unmounting sorted dynamic tables. Only the scratch pipeline of `doctor` has tables of our own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from flowstate import clock
from flowstate.errors import StoreError
from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.storage.cypress import Cypress
from flowstate.storage.retry import retry

_MOUNT_SECONDS, _PAUSE_SECONDS = 60, 0.5


def create(cypress: Cypress, table: Table) -> None:
    """Create a sorted dynamic table with these columns. It is not mounted yet."""
    keys = [_in_schema(column) | {"sort_order": "ascending"} for column in table.keys]
    schema = yson.with_attributes(
        [*keys, *map(_in_schema, table.values)], {"strict": True, "unique_keys": True}
    )
    attributes = {"dynamic": True, "schema": schema}
    cypress.connection.call_once("create", {"path": table.path, "type": "table", "attributes": attributes})


def _in_schema(column: Column) -> dict[str, Value]:
    expression = {"expression": column.expression} if column.expression else {}
    return {"name": column.name, "type": column.type} | expression


def mount(cypress: Cypress, tables: Sequence[Table]) -> None:
    """Mount some tables, and wait until they can be used. The request itself returns sooner."""
    for table in tables:
        retry(partial(cypress.connection.call, "mount_table", {"path": table.path}))
    deadline = clock.monotonic() + _MOUNT_SECONDS
    for table in tables:
        while (state := cypress.get(f"{table.path}/@tablet_state")) != "mounted":
            if clock.monotonic() > deadline:
                raise StoreError(f"{table.path} is still {state} after {_MOUNT_SECONDS} s.")
            clock.sleep(_PAUSE_SECONDS)


def unmount(cypress: Cypress, table: Table) -> None:
    """Ask once for a table to be unmounted, and do not wait."""
    cypress.connection.call("unmount_table", {"path": table.path})
