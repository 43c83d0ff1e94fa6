"""The snapshot that `demo` works on: a small pipeline that counts words and keeps carts."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from google.protobuf.timestamp_pb2 import Timestamp

from flowstate.errors import UsageError
from flowstate.flow import rows, tables, yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.spec import PipelineSpec
from flowstate.flow.tables import Table
from flowstate.states import kinds
from flowstate.storage.database import check_absent
from flowstate.storage.snapshot import SnapshotStore
from flowstate.storage.snapshot_head import Head, Manifest
from flowstate.storage.snapshot_writer import SnapshotWriter
from flowstate.storage.store import WRITTEN_AT, Location

_PATH = "//home/demo/word-count"
_TOTALS = "//home/demo/word-totals"
_COMPANION = "NYT::NFlow::NCompanion::TTransformCompanionComputation"
_SPEC = {
    "computations": {
        "counter": {
            "computation_class_name": _COMPANION,
            "group_by_schema": [
                {"name": "hash", "type": "uint64", "expression": "farm_hash(word)", "required": True},
                {"name": "word", "type": "string"},
            ],
            "parameters": {"internal_states": ["word-state", "word-state-v2", "sketch", "last-seen"]},
            "external_state_managers": {"/totals": {"parameters": {"path": _TOTALS}}},
        },
        "carts": {
            "computation_class_name": _COMPANION,
            "group_by_schema": [
                {"name": "hash", "type": "uint64", "expression": "farm_hash(user, store)", "required": True},
                {"name": "user", "type": "string"},
                {"name": "store", "type": "string"},
            ],
            "timer_streams": {"reminder": {}},
            "parameters": {"internal_states": ["cart", "visits"]},
        },
    }
}
# The count of "flow" is a bug, for the manual to find and fix.
_COUNTS = {"hello": 3, "world": 2, "flow": -41, "state": 7, "stream": 12, "привет": 1}
_SEEN_AT = 1_767_225_600
_REMIND_AT = 2_082_758_400
# A user, a store, the cart's cents, its age in days, and its reminder. The first has two bugs: a negative
# total, and a trigger in milliseconds.
_CARTS = (
    ("ann", "berlin", -4100, 0, _REMIND_AT * 1000),
    ("ann", "lisbon", 1250, 3, _REMIND_AT),
    ("bob", "berlin", 900, 45, _REMIND_AT),
)


def build(path: Path) -> None:
    """Write the demo's snapshot file at `path`. It replaces an earlier demo file, and no other."""
    is_ours = _is_demo(path)
    if not is_ours:
        check_absent(path)
    spec = PipelineSpec(_PATH, _SPEC)
    with contextlib.closing(SnapshotWriter(path.parent)) as writer:
        writer.add(tables.partition_states(_PATH))
        _add_words(writer, spec.computations["counter"].key)
        _add_carts(writer, spec.computations["carts"].key)
        coverage = Scope(frozenset(state.label for state in kinds.declared(spec)), whole=True, system=True)
        manifest = Manifest(Location(_PATH), RunState("stopped"), coverage, is_demo=True)
        writer.describe(Head(manifest, _SPEC, {}))
        writer.publish(path, overwrite=is_ours)


def _add_words(writer: SnapshotWriter, schema: KeySchema) -> None:
    totals = Table(_TOTALS, schema.columns, (Column("total", "int64"), Column("note", "string")))
    written = {WRITTEN_AT: int(time.time())}
    for hour, (word, count) in enumerate(_COUNTS.items()):
        key = schema.build([word])
        owner = {"computation_id": "counter", "key": key} | written
        sketch = yson.dumps({"payload": b"\xfe\x01" + word.encode()[:6]}, binary=True)
        cells = {
            "/word-state": {"state": {"payload": yson.dumps({"word": word, "count": count})}},
            "/sketch": rows.pack(sketch),
            "/last-seen": {
                "state": {"payload": Timestamp(seconds=_SEEN_AT + 3600 * hour).SerializeToString()}
            },
        }
        writer.add(tables.states(_PATH), [owner | {"name": name} | row for name, row in cells.items()])
        writer.add(totals, [{"hash": key[0], "word": word, "total": 10 * abs(count)} | written])


def _add_carts(writer: SnapshotWriter, schema: KeySchema) -> None:
    for number, (user, store, cents, days, trigger) in enumerate(_CARTS):
        written = int(time.time()) - days * 86_400
        owner = {"computation_id": "carts", "key": schema.build([user, store]), WRITTEN_AT: written}
        for name, value in {"/cart": {"items": 2, "cents": cents}, "/visits": {"count": 5 + number}}.items():
            writer.add(
                tables.states(_PATH), [owner | {"name": name, "state": {"payload": yson.dumps(value)}}]
            )
        stamps = dict(zip(tables.TIMER_TIMES, map(yson.Uint64, (_SEEN_AT, _SEEN_AT, trigger)), strict=True))
        writer.add(
            tables.timers(_PATH), [owner | {"message_id": f"m{number}", "stream_id": "reminder"} | stamps]
        )


def _is_demo(path: Path) -> bool:
    if not os.path.lexists(path):
        return False
    try:
        with contextlib.closing(SnapshotStore(path)) as store:
            return store.manifest.is_demo
    except UsageError:
        return False
