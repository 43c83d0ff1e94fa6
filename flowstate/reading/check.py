"""`check`: the rows that Flow, or the next release, will not read as meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowstate.errors import DecodeError, UsageError
from flowstate.flow.keys import Key
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.reporting import first_few, spelled
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan, by_state
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values.codec import Codec


@dataclass(frozen=True)
class Finding:
    """A problem with one row. If its state is `undeclared`, reaching the row needs `undeclared=True`."""

    problem: str
    state: str
    key: Key
    detail: str
    undeclared: bool = False


def check(catalog: Catalog, states: Sequence[str], criteria: Criteria) -> Iterator[Finding]:
    choices = catalog.choices
    if choices.option and choices.option.name == "proto" and not states:
        raise UsageError(
            "Name the states that hold this protobuf class, or describe each one in flowstate.toml."
        )
    scope = names.scope(catalog, states, system=True)
    for state in names.labelled(catalog, scope):
        state.named_codec(choices)  # A wrong class is better found before the scan.
    return _findings(Scan(catalog, scope, criteria))


def _findings(scan: Scan) -> Iterator[Finding]:
    for page in scan.pages():
        for state, entries in by_state(page.selected).items():
            codec = state.named_codec(scan.catalog.choices)
            keys_fit = state.is_system or state.key.all_fit([entry.key for entry in entries])
            for entry, value in zip(entries, _decode(codec, entries), strict=True):
                for problem, detail in _problems(scan.catalog, state, codec, entry, value, keys_fit):
                    yield Finding(
                        problem, state.label, state.public_key(entry.key), detail, state.is_leftover
                    )
    scan.finish()


def _decode(codec: Codec | None, entries: Sequence[Entry]) -> list[Value]:
    if codec is None:
        return [None] * len(entries)
    values = iter(codec.decode_each([entry.payload for entry in entries if isinstance(entry.payload, bytes)]))
    return [next(values) if isinstance(entry.payload, bytes) else None for entry in entries]


def _problems(
    catalog: Catalog, state: StateSpec, codec: Codec | None, entry: Entry, value: Value, keys_fit: bool
) -> Iterator[tuple[str, str]]:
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
