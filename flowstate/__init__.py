"""Read, fix and migrate the per-key state of YTsaurus Flow pipelines.

Only the names in `__all__`, and the module `flowstate.testing`, are public. Start with `flowstate.open`.
"""

from flowstate.errors import (
    CancelledError,
    ConflictError,
    DecodeError,
    FlowStateError,
    NoValueError,
    ReadOnlyStateError,
    RefusedError,
    StoreError,
    UsageError,
    UserCodeError,
)

# Not typing's own: that import alone would double the cost of ours.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowstate.applying.window_record import Window
    from flowstate.checkup.diagnosis import Diagnosis
    from flowstate.checkup.doctor import doctor
    from flowstate.flow.keys import Key
    from flowstate.history import find_run, forget_runs, runs
    from flowstate.pipeline import Pipeline, open
    from flowstate.plan import Plan
    from flowstate.planning.context import Context
    from flowstate.planning.external import ExternalStateAccessor, Payload, PayloadBuilder
    from flowstate.planning.internal import StateAccessor
    from flowstate.planning.timer_accessor import TimerAccessor
    from flowstate.reading.check import Finding
    from flowstate.reading.difference import Difference
    from flowstate.reading.export.targets import ExportSummary
    from flowstate.reading.field_stats import FieldStat
    from flowstate.reading.inspect import Inspection, StateValue
    from flowstate.reading.listing import StateInfo
    from flowstate.reading.scan import Item
    from flowstate.reading.snapshot import SnapshotSummary
    from flowstate.reading.stats import Stats
    from flowstate.reading.timer_listing import Timer
    from flowstate.reading.watch import Observation
    from flowstate.run import Run
    from flowstate.selection import Selection
    from flowstate.state import State
    from flowstate.summary import Summary
    from flowstate.timers import Timers
    from flowstate.values.inputs import Text
    from flowstate.values.proto.source import load_proto
    from flowstate.workers.options import Operation

__all__ = [
    "CancelledError",
    "ConflictError",
    "Context",
    "DecodeError",
    "Diagnosis",
    "Difference",
    "ExportSummary",
    "ExternalStateAccessor",
    "FieldStat",
    "Finding",
    "FlowStateError",
    "Inspection",
    "Item",
    "Key",
    "NoValueError",
    "Observation",
    "Operation",
    "Payload",
    "PayloadBuilder",
    "Pipeline",
    "Plan",
    "ReadOnlyStateError",
    "RefusedError",
    "Run",
    "Selection",
    "SnapshotSummary",
    "State",
    "StateAccessor",
    "StateInfo",
    "StateValue",
    "Stats",
    "StoreError",
    "Summary",
    "Text",
    "Timer",
    "TimerAccessor",
    "Timers",
    "UsageError",
    "UserCodeError",
    "Window",
    "doctor",
    "find_run",
    "forget_runs",
    "load_proto",
    "open",
    "runs",
]

# Each module is imported when one of its names is first used.
_NAMES_BY_MODULE = {
    "applying.window_record": ["Window"],
    "checkup.diagnosis": ["Diagnosis"],
    "checkup.doctor": ["doctor"],
    "flow.keys": ["Key"],
    "pipeline": ["Pipeline", "open"],
    "plan": ["Plan"],
    "run": ["Run"],
    "history": ["find_run", "forget_runs", "runs"],
    "reading.field_stats": ["FieldStat"],
    "planning.context": ["Context"],
    "planning.external": ["ExternalStateAccessor", "Payload", "PayloadBuilder"],
    "planning.internal": ["StateAccessor"],
    "reading.check": ["Finding"],
    "reading.difference": ["Difference"],
    "reading.export.targets": ["ExportSummary"],
    "reading.inspect": ["Inspection", "StateValue"],
    "reading.timer_listing": ["Timer"],
    "timers": ["Timers"],
    "planning.timer_accessor": ["TimerAccessor"],
    "reading.listing": ["StateInfo"],
    "reading.scan": ["Item"],
    "reading.snapshot": ["SnapshotSummary"],
    "reading.stats": ["Stats"],
    "reading.watch": ["Observation"],
    "selection": ["Selection"],
    "state": ["State"],
    "values.inputs": ["Text"],
    "values.proto.source": ["load_proto"],
    "workers.options": ["Operation"],
    "summary": ["Summary"],
}

if not TYPE_CHECKING:
    # The package `runs` has the name of the function `runs`. Python binds a package here only as it first loads it.
    __import__("flowstate.runs")
    del runs

    def __getattr__(name: str) -> object:
        import importlib

        if name == "testing":
            return importlib.import_module("flowstate.testing")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"flowstate.{module}"), name)
        raise AttributeError(f"module 'flowstate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
