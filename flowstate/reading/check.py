"""`check`: the rows that Flow, or the next release, will not read as meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import tables, text
from flowstate.flow.keys import Key
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.reporting import first_few, spelled
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_state
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.states.timers import STREAM, is_valid_time
from flowstate.values.codec import Codec


@dataclass(frozen=True)
class Finding:
    """A problem with one row or timer. If its state is `undeclared`, reaching the row needs `undeclared=True`."""

    problem: str
    state: str
    key: Key
    detail: str
    undeclared: bool = False
    message_id: str | None = None


def check(catalog: Catalog, states: Sequence[str], criteria: Criteria) -> Iterator[Finding]:
    choices = catalog.choices
    if choices.option and choices.option.name == "proto" and not states:
        raise UsageError(
            "Name the states that hold this protobuf class, or describe each one in flowstate.toml."
        )
    scope = names.with_held_timers(catalog, names.scope(catalog, states, system=True))
    for state in names.labelled(catalog, scope):
        state.named_codec(choices)  # A wrong class is better found before the scan.
    return _findings(Scan(catalog, scope, criteria))


def _findings(scan: Scan) -> Iterator[Finding]:
    for page in scan.pages():
        for state, entries in by_state(page.selected).items():
            codec = state.named_codec(scan.catalog.choices)
            is_undeclared = state.is_leftover or (
                state.is_timers and state.computation not in scan.catalog.spec.computations
            )
            keys_fit = state.is_system or state.key.all_fit([state.owner(entry.key) for entry in entries])
            for entry, value in zip(entries, _decode(codec, entries), strict=True):
                for problem, detail in _problems(scan.catalog, state, codec, entry, value, keys_fit):
                    key, message_id = state.public_key(entry.key), state.message_id(entry.key)
                    yield Finding(problem, state.label, key, detail, is_undeclared, message_id)
    scan.finish()


def _decode(codec: Codec | None, entries: Sequence[Entry]) -> list[Value]:
    if codec is None:
        return [None] * len(entries)
    values = iter(codec.decode_each([entry.payload for entry in entries if isinstance(entry.payload, bytes)]))
    return [next(values) if isinstance(entry.payload, bytes) else None for entry in entries]


def _problems(
    catalog: Catalog, state: StateSpec, codec: Codec | None, entry: Entry, value: Value, keys_fit: bool
) -> Iterator[tuple[str, str]]:
    if state.is_timers:
        yield from (("bad-timer", fault) for fault in _timer_faults(catalog, entry, value, keys_fit))
        return
    if state.is_leftover:
        gone = "state" if state.computation in catalog.spec.computations else "computation"
        option = spelled("undeclared=True", "--undeclared")
        yield "undeclared", f"the spec does not declare this {gone}; reach it with {option}"
    if not keys_fit and not state.key.fits(entry.key):
        yield "bad-key", f"its hash, length or types do not fit {state.key}"
    if isinstance(entry.payload, Cells):
        yield "undecodable", entry.payload.reason
    elif isinstance(value, DecodeError):
        yield "undecodable", str(value)
    elif codec is not None and codec.has_schema:
        if missing := value.FindInitializationErrors():
            yield "undecodable", f"it lacks required fields: {', '.join(missing)}"
        if unknown := codec.unknown_fields(value):
            yield "unknown-fields", first_few(unknown, 10)


def _timer_faults(catalog: Catalog, entry: Entry, timer: Value, keys_fit: bool) -> Iterator[str]:
    """All that is wrong with a timer, as one sentence, if anything is."""
    state, faults = entry.state, []
    if timer.get(STREAM) not in catalog.timer_streams(state.computation):
        faults.append(f"the spec has no timer stream {text.one_line(timer.get(STREAM))} for it")
    if not keys_fit and not state.key.fits(state.owner(entry.key)):
        faults.append(f"its key does not fit {state.key}")
    for name in tables.TIMER_TIMES:
        if not is_valid_time(seconds := timer.get(name)):
            faults.append(
                f"its {name} is {'missing' if seconds is None else f'{seconds:d}, which is no date'}"
            )
    if faults:
        yield "; ".join(faults)
