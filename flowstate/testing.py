"""Pipelines that need no cluster: an empty one to unit-test a migration on, and the demo."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from flowstate import demo
from flowstate.errors import UsageError
from flowstate.flow import tables
from flowstate.flow.columns import Column
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.spec import PipelineSpec
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.pipeline import Pipeline
from flowstate.reporting import did_you_mean
from flowstate.settings import FilePath, Settings
from flowstate.states import kinds
from flowstate.states.given_spec import GivenSpec
from flowstate.storage.snapshot import SnapshotStore
from flowstate.storage.snapshot_head import Head, Manifest
from flowstate.storage.snapshot_writer import SnapshotWriter
from flowstate.storage.store import Location

__all__ = ["make_demo", "pipeline"]

_PATH = "//testing/pipeline"


@contextlib.contextmanager
def pipeline(
    spec: FilePath, tables: Mapping[str, Mapping[str, Value]] | None = None, *, config: FilePath | None = None
) -> Iterator[Pipeline]:
    """Give a unit test an empty, stopped `Pipeline` that needs no cluster. It vanishes when the `with` block ends.

    `spec` is a runner's pipeline.yson, or a bare spec. `tables` gives the value columns of each external
    table that the test uses, by its path: `{"//home/shop/totals": {"hits": "int64"}}`.
    """
    with tempfile.TemporaryDirectory(prefix="flowstate-") as folder:
        _write_empty_snapshot(path := Path(folder, "pipeline.flowstate"), spec, tables or {})
        settings = replace(Settings.of(config=config, home=Path(folder, "home")), starts_empty=True)
        with Pipeline(SnapshotStore(path), settings) as opened:
            yield opened


def make_demo(path: FilePath) -> None:
    """Write the snapshot that `flowstate demo` tours. It replaces an earlier demo, and no other file."""
    demo.build(Path(path))


def _write_empty_snapshot(
    path: Path, spec_file: FilePath, columns: Mapping[str, Mapping[str, Value]]
) -> None:
    given = GivenSpec.read(spec_file)
    declared = list(kinds.declared(PipelineSpec(_PATH, given.node)))
    paths = [state.table.path for state in declared if state.owns_table]
    for unknown in columns.keys() - paths:
        raise UsageError(f"The spec names no table {unknown}. {did_you_mean(unknown, paths)}")
    states = [state for state in declared if not state.owns_table or state.table.path in columns]
    with contextlib.closing(SnapshotWriter(path.parent)) as writer:
        for table in (tables.states(_PATH), tables.partition_states(_PATH), tables.timers(_PATH)):
            writer.add(table)
        for state in states:
            if state.owns_table:
                values = tuple(_column(*column) for column in columns[state.table.path].items())
                writer.add(Table(state.table.path, state.key.columns, values, state.table.cluster))
        scope = Scope(frozenset(state.label for state in states), whole=True, system=True)
        manifest = Manifest(Location(_PATH), RunState("stopped"), scope)
        writer.describe(Head(manifest, given.node, given.dynamic_spec))
        writer.publish(path)


def _column(name: str, column_type: Value) -> Column:
    """A column that may be null, from a type's name or a `type_v3` map."""
    if isinstance(column_type, str):
        return Column.parse({"name": name, "type": column_type})
    return Column.parse({"name": name, "type_v3": {"type_name": "optional", "item": column_type}})
