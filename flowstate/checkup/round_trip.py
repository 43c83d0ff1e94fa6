"""The check `round-trip`: whether keys and values of every type come back from a cluster as they were written."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from flowstate.checkup.diagnosis import REPORT_IT, Outcome
from flowstate.checkup.scratch import TYPES, Scratch
from flowstate.errors import DecodeError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.reporting import first_few
from flowstate.state import State

_EVERY_BYTE = bytes(range(256))
# What to call each scalar in a report, the type of column that takes it, and the scalar.
_SCALARS: list[tuple[str, str, Value]] = [
    ("an empty string", "string", ""),
    ("Unicode", "string", 'привет, "世界" \\'),
    ("bytes that are not UTF-8", "string", b"\xff\x00\xfe"),
    ("the least int64", "int64", -(2**63)),
    ("the greatest int64", "int64", 2**63 - 1),
    ("a small uint64", "uint64", yson.Uint64(1)),
    ("the greatest uint64", "uint64", yson.Uint64(2**64 - 1)),
    ("a double", "double", 0.1),
    ("a boolean", "boolean", False),
    ("null", "string", None),
]
_STATES = ("typed/plain", "typed/packed", "typed/bytes", "typed/columns", "native/bare")


class _Case(NamedTuple):
    """A value to write to one `state` of the scratch pipeline. Both it and its key hold the scalar `title`."""

    title: str
    state: str
    key: list[Value]
    value: Value


def _cases() -> Iterator[_Case]:
    for title, column, scalar in _SCALARS:
        key = [scalar if name == column else None for name in TYPES]
        tagged = yson.with_attributes([1], {"unit": "s"})
        nested = {"scalar": scalar, "list": [scalar, None, -math.inf, {}], "tagged": tagged}
        columns = {"any": nested} | ({} if scalar is None else {column: scalar})
        values = nested, nested, _EVERY_BYTE, columns, nested
        for state, value in zip(_STATES, values, strict=True):
            yield _Case(title, state, [scalar] if state == "native/bare" else key, value)


def round_trip(scratch: Scratch) -> Outcome:
    """Check that keys and values of every type, in each kind of row, are read back as they were written."""
    cases = list(_cases())
    with scratch.batch("typed") as context:
        for case in cases:
            computation, name = case.state.split("/")
            states = context.computation(computation)
            if name == "columns":
                states.external_state(name, case.key).set(case.value)
            else:
                (states.raw_state if name == "bytes" else states.state)(name, case.key).set(case.value)
    spoiled: dict[str, str] = {}
    for name in _STATES:
        state = scratch.pipeline.state(name, raw=name == "typed/bytes", undeclared=True)
        for case in _spoiled(state, [case for case in cases if case.state == name]):
            spoiled.setdefault(case.title, name)
    if spoiled:
        what = first_few([f"{title} (in {name})" for title, name in spoiled.items()], 5)
        return Outcome("failed", f"Keys or values did not come back the same: {what}. {REPORT_IT}")
    return Outcome(
        "ok", f"{len(cases)} keys and values of every type came back the same, by lookup and by scan."
    )


def _spoiled(state: State, cases: list[_Case]) -> list[_Case]:
    """The cases that a lookup or a scan of their state does not give back."""
    scanned = []
    with contextlib.suppress(DecodeError):  # It comes at the end, and the rows that it is for are left out.
        for key, value in itertools.islice(state.select(), 2 * len(cases)):
            scanned.append([list(key), value])
    return [
        case
        for case in cases
        if not any(yson.same(found, [case.key, case.value]) for found in scanned)
        or not yson.same(state.get(case.key), case.value)
    ]
