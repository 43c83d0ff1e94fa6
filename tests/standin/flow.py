"""A Flow pipeline on a Cluster: its tables, its controller, and a worker's view of its rows."""

import itertools
import struct
import time

import cramjam
from yt import yson
from yt.yt.flow.library.python.pipeline_tables import PIPELINE_TABLES

from .controller import Controller
from .values import AFTER_ALL, YtError, as_bytes, evaluate, loads, sort_key


class Pipeline(Controller):
    """`config` is a runner's pipeline.yson. Table schemas come from Flow's own package."""

    def __init__(self, cluster, path, config, tables=PIPELINE_TABLES):
        cluster.attributes[path] = {"pipeline_format_version": 1}
        for name in tables:
            cluster.create_table(f"{path}/{name}", loads(yson.dumps(list(PIPELINE_TABLES[name]["schema"]))))
        self.states, self.timers = cluster.tables[f"{path}/states"], cluster.tables[f"{path}/timers"]
        super().__init__(cluster, path, config)

    def key(self, computation, *values):
        """The stored key for the values of the columns that have no expression."""
        schema = self.spec["computations"][computation].get("group_by_schema")
        if not schema:
            return list(values)
        given = [column for column in schema if "expression" not in column]
        row = {
            column["name"]: yson.YsonUint64(value) if column["type"] == "uint64" else value
            for column, value in zip(given, values, strict=True)
        }
        return [
            evaluate(column["expression"], row) if "expression" in column else row[column["name"]]
            for column in schema
        ]

    def put_row(self, computation, name, key, days_ago=None, **cells):
        """Without `days_ago`, it was written in 2004."""
        written = [] if days_ago is None else [int(time.time() - days_ago * 86_400) << 30]
        self.states.put(
            {"computation_id": computation, "key": self.key(computation, *key), "name": name, **cells},
            *written,
        )

    def put_payload(self, computation, name, key, payload, packed=False, days_ago=None):
        """Store what a companion accessor encoded."""
        state = {"payload": payload}
        self.put_row(computation, name, key, days_ago, **(pack(state) if packed else {"state": state}))

    def put_timer(self, computation, key, message_id, trigger, event=1_700_000_000, stream="expiry"):
        times = {"trigger_timestamp": trigger, "event_timestamp": event, "system_timestamp": 1_700_000_001}
        row = {
            "computation_id": computation,
            "key": self.key(computation, *key),
            "message_id": message_id,
            "stream_id": stream,
        }
        self.timers.put(row | {name: yson.YsonUint64(value) for name, value in times.items()})

    def triggers(self):
        """Each timer's trigger, by its message id."""
        return {row["message_id"]: row["trigger_timestamp"] for row in self.timers.rows.values()}

    def row(self, computation, name, *key):
        return self.states.rows.get(
            (sort_key(computation), sort_key(self.key(computation, *key)), sort_key(name))
        )

    def state(self, computation, name, *key):
        return unpack(self.row(computation, name, *key))

    def payload(self, computation, name, *key):
        """The bytes that a companion accessor would be handed, or None without a row."""
        row = self.row(computation, name, *key)
        if row is None:
            return None
        state = unpack(row)
        assert list(state) == ["payload"], f"a companion state holds only a payload: {state}"
        return as_bytes(state["payload"])

    def work(self, table, row, is_deleted=False):
        """Write or delete a row now, as a worker would. There are none unless it is working or draining."""
        names = [name for name in table.key_columns if "expression" not in table.columns[name]]
        with self.cluster._lock:
            if self.run_state in ("working", "draining"):
                table.put(row, timestamp := self.cluster.timestamp())
                if is_deleted:
                    table.store(table.parse_key({name: row[name] for name in names}), None, timestamp)

    def work_payload(self, computation, name, key, payload):
        """The same for a companion's state. None deletes."""
        row = {"computation_id": computation, "key": self.key(computation, *key), "name": name}
        self.work(self.states, row | {"state": {"payload": payload}}, is_deleted=payload is None)

    def _control(self, command, argument):
        return (
            self._read_states(argument) if command == "read-states" else super()._control(command, argument)
        )

    def _read_states(self, argument):
        """`read-states` for one key: the whole stored list, or a map without the computed columns."""
        if unknown := argument.keys() - {"computation_id", "key", "name", "target", "limit"}:
            raise YtError(f"Unrecognized field /{unknown.pop()}")
        computation, key = argument["computation_id"], argument["key"]
        if computation not in self.spec["computations"]:
            raise YtError(f"Unknown computation {computation}")
        key = self.key(computation, *key.values()) if isinstance(key, dict) else key
        prefix = (sort_key(computation), sort_key(key))
        rows = (self.states.rows[at] for at in self.states.rows.irange(prefix, (*prefix, AFTER_ALL)))
        named = (row for row in rows if argument.get("name") in (None, row["name"]))
        states = {row["name"]: unpack(row) for row in itertools.islice(named, argument.get("limit", 10))}
        found = {"computation_id": computation, "key": key, "states": states}
        return {"key_states": [found] if states else [], "partition_states": [], "errors": []}


def pack(state):
    data = yson.dumps(state, yson_format="binary")
    return {
        "compressed": struct.pack("<Q", len(data)) + bytes(cramjam.zstd.compress(data, 6)),
        "compressed_patch": b"",
    }


def unpack(row):
    """Read a row that flowstate wrote: plain, or the default codec with no patch."""
    assert not any(isinstance(cell, yson.YsonEntity) for cell in row.values()), (
        f"an entity, not NULL, in {row}"
    )
    assert (row["state"] is None) != (row["compressed"] is None), f"exactly one layout must be set in {row}"
    assert row["compressed_patch"] is None or not as_bytes(row["compressed_patch"]), (
        "a stale patch was left in the row"
    )
    if row["state"] is not None:
        return row["state"]
    assert (row["format"] or {}).get("compression", "zstd_6").startswith("zstd"), (
        "a stale format was left in the row"
    )
    packed = as_bytes(row["compressed"])
    data = bytes(cramjam.zstd.decompress(packed[8:]))
    assert struct.unpack("<Q", packed[:8]) == (len(data),)
    return loads(data)
