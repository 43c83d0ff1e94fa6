"""The small pipeline that `doctor` makes for its writing checks, and removes again."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from flowstate.checkup.diagnosis import Outcome
from flowstate.errors import StoreError
from flowstate.flow import tables
from flowstate.flow.columns import Column, parse_columns
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.pipeline import Pipeline
from flowstate.planning.context import Context
from flowstate.settings import Settings
from flowstate.storage import dynamic_table
from flowstate.storage.cluster import ClusterStore
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import MasterTransaction
from flowstate.storage.failures import AccessError
from flowstate.storage.retry import retry

_LIFE = timedelta(hours=23)
_REMOVAL_SECONDS = 10
_COMPANION = "NYT::NFlow::NCompanion::TTransformCompanionComputation"

# The computation `typed` has a key column, and its external table a value column, named after each of these.
TYPES = ("string", "int64", "uint64", "double", "boolean")
_TYPED_KEY = [
    {
        "name": "hash",
        "type": "uint64",
        "expression": "farm_hash(string_key, int64_key, uint64_key, boolean_key)",
    },
    *({"name": f"{name}_key", "type": name} for name in TYPES),
]


def _spec(path: str) -> Value:
    """Each check has a computation to itself, so that one's fault spoils no other's rows."""
    typed = {
        "computation_class_name": _COMPANION,
        "group_by_schema": _TYPED_KEY,
        "parameters": {"internal_states": ["plain", "packed", "bytes"]},
        "external_state_managers": {"/columns": {"parameters": {"path": f"{path}/columns"}}},
    }
    # These have no key columns, so that any list is a key.
    simple = {"computation_class_name": _COMPANION, "parameters": {"internal_states": ["number"]}}
    others = dict.fromkeys(("paging", "conflicts", "timestamps", "undo", "operation"), simple)
    return {
        "computations": {"typed": typed, "native": {"computation_class_name": "NDoctor::TNative"}, **others}
    }


def _saved_by_controller(path: str) -> dict[str, Value]:
    """What a controller would have saved of the pipeline, had it been run and stopped."""
    packing = {"typed": {"state_manager": {"format_overrides": {"/packed": {"compress": True}}}}}
    return {
        "spec": {"value": _spec(path)},
        "dynamic_spec": {"value": {"target_state": "stopped", "computations": packing}},
        "flow_view": {"execution_spec": {"pipeline_state": {"value": "stopped"}}},
    }


class Scratch:
    """A stopped pipeline in a new folder under `parent`. Its runs are kept in `home`, and not the user's own."""

    def __init__(
        self, connection: Connection, parent: str, settings: Settings, home: Path, has_transactions: bool
    ) -> None:
        self.path = f"{parent}/flowstate-doctor-{os.urandom(4).hex()}"
        self.store = ClusterStore(connection, self.path)
        self.settings = replace(settings, named_home=home, progress=None, starts_empty=True)
        self.pipeline = Pipeline(self.store, self.settings)
        self.has_transactions = has_transactions
        self.allow = [] if has_transactions else ["no-transaction"]
        self._parent = parent
        self._cypress = self.store.cypress
        self._may_exist = False
        values = tuple(Column(name, name) for name in (*TYPES, "any"))
        self._tables = [
            *(make(self.path) for make in (tables.states, tables.partition_states, tables.timers)),
            tables.saved_by_controller(self.path),
            Table(f"{self.path}/columns", parse_columns(_TYPED_KEY), values),
        ]

    def make(self) -> Outcome:
        """Check that the pipeline's folder and tables can be made, and the tables mounted."""
        self._cypress.folder_for(self.path)
        step = "make a folder that expires"
        try:
            self._cypress.change(self._make_folder)
            step = "make tables"
            for table in self._tables:
                dynamic_table.create(self._cypress, table)
            step = "mount tables"
            dynamic_table.mount(self._cypress, self._tables)
            step = "write rows"
            retry(self._save_spec)
        except StoreError as error:
            return Outcome(
                "failed",
                f"Could not {step} in {self._parent}: {error} Choose a folder where you may write, remove and "
                "mount, and whose tablet cell bundle you may use.",
            )
        return Outcome("ok", f"Made and mounted {len(self._tables)} tables in {self.path}, and removed them.")

    def _make_folder(self, transaction: MasterTransaction) -> None:
        transaction.create(
            self.path, "map_node", {"pipeline_format_version": tables.FORMAT_VERSION}, is_lenient=True
        )
        transaction.expire(self.path, _LIFE)
        self._may_exist = True

    def _save_spec(self) -> None:
        rows = [{"key": key, "value": value} for key, value in _saved_by_controller(self.path).items()]
        with self.store.transaction(atomic=False) as transaction:
            transaction.write(tables.saved_by_controller(self.path), rows, update=False)

    @contextlib.contextmanager
    def batch(self, computation: str) -> Iterator[Context]:
        """Accessors for a computation's states. What is changed through them is written as any run is."""
        with self.pipeline.batch(computation, allow=self.allow, undeclared=True) as context:
            yield context

    def remove(self) -> str:
        """Remove the folder. Returns what to tell the user if it may be left, and otherwise nothing."""
        if not self._may_exist:
            return ""
        try:
            try:
                self._cypress.remove(self.path, _REMOVAL_SECONDS)
            except AccessError:
                raise
            except StoreError:  # A cluster may refuse to remove tables that are mounted.
                for table in self._tables:
                    with contextlib.suppress(StoreError):
                        dynamic_table.unmount(self._cypress, table)
                self._cypress.remove(self.path, _REMOVAL_SECONDS)
        except StoreError as error:
            command = shlex.join(
                ["yt", "--proxy", self.store.location.cluster, "remove", "--recursive", self.path]
            )
            return (
                f"{self.path} may be left, until it expires within a day: {error} To remove it now: {command}"
            )
        return ""
