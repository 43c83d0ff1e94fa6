"""Describing a dynamic table, and the paths and columns of the tables that Flow keeps under a pipeline."""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.flow.columns import Column, parse_columns
from flowstate.flow.keys import PartitionKey
from flowstate.flow.yson import Value

FORMAT_VERSION = 1
TIMER_TIMES = ("system_timestamp", "event_timestamp", "trigger_timestamp")


@dataclass(frozen=True)
class Table:
    """The path, key columns and value columns of a sorted dynamic table.

    `cluster` is empty if the table is on the pipeline's own cluster.
    """

    path: str
    keys: tuple[Column, ...]
    values: tuple[Column, ...]
    cluster: str = ""

    @classmethod
    def parse(cls, node: Value) -> Table:
        return cls(node["path"], parse_columns(node["keys"]), parse_columns(node["values"]), node["cluster"])

    def describe(self) -> Value:
        """The table's path, columns and cluster as a YSON map, which `parse` reads back."""
        keys, values = ([column.describe() for column in part] for part in (self.keys, self.values))
        return {"path": self.path, "keys": keys, "values": values, "cluster": self.cluster}

    @property
    def key_names(self) -> list[str]:
        return [column.name for column in self.keys]

    def misfit(self, actual: Table, allows_more: bool = False) -> str:
        """Where a table differs from this, in a few words: some columns' names, or "the key". Empty if nowhere."""
        expected, found = (
            {(column.name, column.kind) for column in table.keys + table.values} for table in (self, actual)
        )
        differing = expected - found if allows_more else expected ^ found
        names = ", ".join(sorted({name for name, _ in differing}))
        return names or ("" if self.key_names == actual.key_names else "the key")


_NAME = Column("name", "string")
_COMPUTATION_KEY = (Column("computation_id", "string"), Column("key", "any"))
_STATE_CELLS = (
    Column("state", "any"),
    Column("compressed", "string"),
    Column("compressed_patch", "string"),
    Column("format", "any"),
)


def states(pipeline: str) -> Table:
    """The table in which a pipeline keeps its per-key states: a row for each computation, key and state name."""
    return Table(f"{pipeline}/states", (*_COMPUTATION_KEY, _NAME), _STATE_CELLS)


def partition_states(pipeline: str) -> Table:
    """The table in which a pipeline keeps the states of its partitions: a row for each partition and state name."""
    return Table(f"{pipeline}/partition_states", (*PartitionKey().columns, _NAME), _STATE_CELLS)


def timers(pipeline: str) -> Table:
    """The table in which a pipeline keeps its timers, one to a row."""
    values = (Column("stream_id", "string"), *(Column(name, "uint64") for name in TIMER_TIMES))
    return Table(f"{pipeline}/timers", (*_COMPUTATION_KEY, Column("message_id", "string")), values)


def timer_page_meta(pipeline: str) -> Table:
    """The table that shows which of a pipeline's computations keep their timers in pages, and not one to a row.

    We know only its first column.
    """
    return Table(f"{pipeline}/timer_page_meta", _COMPUTATION_KEY[:1], ())


def saved_by_controller(pipeline: str) -> Table:
    """The table in which a pipeline's controller saves its specs and run state, to be read when it does not answer."""
    return Table(f"{pipeline}/flow_state_obsolete", (Column("key", "string"),), (Column("value", "any"),))
