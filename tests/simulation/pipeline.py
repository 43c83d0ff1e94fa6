"""The simulated pipeline: two computations, `old` and `new`, in each of which a key has a number and a timer."""

import itertools
from typing import NamedTuple

from yt import yson

from tests.standin.flow import Pipeline
from tests.standin.values import as_bytes, loads

PATH = "//home/pipeline"
KEYS = ("ann", "bob", "cat", "dan")
_TABLES = ("states", "timers", "flow_state_obsolete")
_FAR_FUTURE = 2_000_000_000
_COMPUTATION = {
    "computation_class_name": "NYT::NFlow::NCompanion::TTransformCompanionComputation",
    "group_by_schema": [
        {"name": "hash", "expression": "farm_hash(user)", "type": "uint64", "required": True},
        {"name": "user", "type": "string"},
    ],
    "timer_streams": {"expiry": {}},
    "parameters": {"internal_states": ["count"]},
}


class Row(NamedTuple):
    """Where one number is kept. `state` is as flowstate names it, such as `old/count` or `new/@timers`."""

    state: str
    key: str

    def __repr__(self):
        return f"{self.state}[{self.key}]"


class SimulatedPipeline(Pipeline):
    """It translates between stored rows and plain numbers, by itself and not through flowstate."""

    def __init__(self, cluster):
        config = {"spec": {"computations": dict.fromkeys(("old", "new"), _COMPUTATION)}}
        super().__init__(cluster, PATH, config, _TABLES)
        self._fresh = itertools.count(100, 100)

    def _tick(self):
        """It moves by the clock, in `controller.py`, and not at each request."""

    def enter(self, state):
        self.run_state = state
        self.transitions.append(state)
        self._save()

    def edit(self, name):
        """Change the `spec` or the `dynamic_spec`, in a way that bears on no state."""
        document = getattr(self, name)
        document["revision"] = document.get("revision", 0) + 1
        self._save()

    def fresh_number(self, row):
        """A number that no row has held, and that no migration arrives at."""
        return next(self._fresh) + (_FAR_FUTURE if row.state.endswith("@timers") else 0)

    def write_of(self, row, number):
        """The write, as the cluster commits it, that gives a row this number. None deletes the row."""
        computation, name = row.state.split("/")
        cells = {"computation_id": computation, "key": self.key(computation, row.key)}
        if name == "@timers":
            table, cells = self.timers, cells | {"message_id": row.key}
            times = {"trigger_timestamp": number or 0, "event_timestamp": 1, "system_timestamp": 1}
            values = {"stream_id": "expiry"} | {name: yson.YsonUint64(time) for name, time in times.items()}
        else:
            table, cells = self.states, cells | {"name": f"/{name}"}
            values = {"state": {"payload": b'{"n"=%d;}' % (number or 0)}}
        return table, table.parse_key(cells), None if number is None else cells | values, False

    def meaning_of(self, write):
        """The row that a write goes to, and the number that it leaves there."""
        table, ((_, computation), (_, (_, (_, key))), _), cells, _ = write
        if table is self.timers:
            row, number = "@timers", cells and int(cells["trigger_timestamp"])
        else:
            row, number = "count", cells and loads(as_bytes(cells["state"]["payload"]))["n"]
        return Row(f"{computation.decode()}/{row}", key.decode()), number
