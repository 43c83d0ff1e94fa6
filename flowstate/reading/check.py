"""`check`: the rows that Flow, or the next release, will not read as meant."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from flowstate.errors import DecodeError, UsageError
from flowstate.flow import tables, text
from flowstate.flow.keys import Key
from flowstate.flow.rows import Cells
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.reading import release
from flowstate.reporting import BadRows, counted, first_few, note, spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.pages import by_key, by_state
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.states.timer_state import STREAM, is_valid_time
from flowstate.values.codec import Codec
from flowstate.values.codecs import CodecChoice

Problem = Literal[
    "undeclared", "bad-key", "bad-table", "bad-timer", "undecodable", "misread", "unknown-fields"
]
# What is wrong, its detail, and the remedy if a command has one.
_Fault = tuple[Problem, str, str | None]


@dataclass(frozen=True)
class Finding:
    """A problem that `Pipeline.check` has found with one row or timer, or with a table, which has no `key`.

    If its state is `undeclared`, reaching the row needs `undeclared=True`. `remedy` is for people: the
    commands that mend all findings of this cause, one a line.
    """

    problem: Problem
    state: str
    key: Key | None
    detail: str
    undeclared: bool = False
    message_id: str | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class Check:
    """A request to look for rows that Flow would misread, among the keys that `criteria` select in some states.

    `was` is the codec that wrote the values. `abandoned` are external states whose rows the catalog's spec would leave
    behind.
    """

    catalog: Catalog
    scope: Scope
    abandoned: Scope
    criteria: Criteria
    was: CodecChoice | None

    def scans(self) -> tuple[Scan, Scan]:
        """Make the two scans that `check` reads: of the chosen states, and of external tables that a new spec drops."""
        catalog = self.catalog.read_with(self.was) if self.was else self.catalog
        return Scan(catalog, self.scope, self.criteria), Scan(
            self.catalog.live, self.abandoned, self.criteria
        )


def check(
    catalog: Catalog, states: Sequence[str], criteria: Criteria, was: CodecChoice | None
) -> Iterator[Finding]:
    """Check the selected rows of some states in this process. Findings come as their rows are read."""
    of_tables, rows = prepare(catalog, states, criteria, was)
    return _findings(of_tables, Checker(rows))


def _findings(of_tables: Iterator[Finding], checker: Checker) -> Iterator[Finding]:
    yield from of_tables
    bad_rows = BadRows()
    for _, findings in checker.pages(bad_rows):
        yield from findings
    conclude(checker.keys, checker.doubts)
    bad_rows.raise_if_any()


def prepare(
    catalog: Catalog, states: Sequence[str], criteria: Criteria, was: CodecChoice | None
) -> tuple[Iterator[Finding], Check]:
    """Begin a check: give the findings about whole tables, and which rows to read.

    It raises what is wrong with the arguments before any row is read.
    """
    choices = catalog.choices
    if (was or (choices.option and choices.option.name == "proto")) and not states:
        raise UsageError(
            "Name the states that hold this protobuf class, or describe each one in flowstate.toml."
        )
    scope = (
        names.on_either(catalog, catalog.live, states) if states else names.scope(catalog, (), system=True)
    )
    scope = names.with_held_timers(catalog, scope)
    # A wrong class is better found before the scan.
    named = [state.named_codec(choices) for state in names.labelled(catalog, scope)]
    if was and not (was.codec.has_schema and any(codec and codec.has_schema for codec in named)):
        options = spelled("was= and proto=", "--was and --proto")
        raise UsageError(f"{options} must both be protobuf classes. To try a conversion from YSON, plan it.")
    release.warn_of_other_kinds(catalog, scope)
    bad_tables = release.bad_tables(catalog, scope)
    readable = replace(scope, labels=scope.labels - {state.label for state in bad_tables})
    abandoned = release.abandoned_tables(catalog, scope) if catalog.given_spec else Scope()
    return _table_findings(catalog, bad_tables), Check(catalog, readable, abandoned, criteria, was)


def conclude(keys: int, doubts: Mapping[str, str]) -> None:
    """End a check: log how many keys were checked, and warn of each of the `doubts` that it could not decide."""
    for doubt in doubts.values():
        warn(doubt)
    if keys:
        note(f"Checked {counted(keys, 'key')}.")
    else:
        warn("Checked 0 keys: nothing that is selected holds a value or a timer.")


def _table_findings(catalog: Catalog, bad_tables: dict[StateSpec, str]) -> Iterator[Finding]:
    for state, problem in bad_tables.items():
        if catalog.scope is not None and not catalog.has_table(state):
            warn(f"{state.label} is not checked: the snapshot does not hold {state.table.path}.")
        else:
            remedy = release.Remedies(catalog).bad_table(state)
            yield Finding("bad-table", state.label, None, problem, remedy=remedy)


class Checker:
    """Finds the rows that Flow would misread, by comparing each with the pipeline's spec and its state's codec.

    It counts the `keys` checked, and keeps `doubts`: a warning for each computation whose keys may be misread.
    """

    def __init__(self, rows: Check) -> None:
        self._rows = rows
        self._catalog = rows.catalog
        self._old = rows.was.codec if rows.was else None
        self._remedies = release.Remedies(rows.catalog)
        self._watch = release.KeyWatch(rows.catalog)
        self.keys = 0
        self.doubts = self._watch.doubts

    def pages(self, bad_rows: BadRows) -> Iterator[tuple[StateSpec, Iterator[Finding]]]:
        """Check the selected rows a page at a time, and yield each state with the problems found in its rows.

        Rows on which the selection's own tests fail with an error go to `bad_rows`.
        """
        scan, abandoned = self._rows.scans()
        scan.bad_rows = abandoned.bad_rows = bad_rows
        for state, entries in self._selected(scan):
            self._watch.see(state, entries)
            yield state, self._findings(state, entries)
        for state, entries in self._selected(abandoned) if self._rows.abandoned.labels else ():
            yield state, self._abandoned(state, entries)

    def _selected(self, scan: Scan) -> Iterator[tuple[StateSpec, list[Entry]]]:
        """A scan's selected entries by state. It counts each key once, however many states that has."""
        for page in scan.pages():
            self.keys += len(set(map(by_key, page.selected)))
            yield from by_state(page.selected).items()

    def _abandoned(self, state: StateSpec, entries: list[Entry]) -> Iterator[Finding]:
        detail, remedy = f"only the live spec names {state.table.path}", self._remedies.changed_table(state)
        for entry in entries:
            yield Finding("undeclared", state.label, state.public_key(entry.key), detail, remedy=remedy)

    def _findings(self, state: StateSpec, entries: list[Entry]) -> Iterator[Finding]:
        codec = state.named_codec(self._catalog.choices)
        is_orphan = state.computation not in self._catalog.spec.computations
        is_undeclared = state.is_leftover or (state.is_timers and is_orphan)
        keys_fit = state.is_system or state.key.all_fit([state.owner(entry.key) for entry in entries])
        olds = _decode(self._old if codec and codec.has_schema else None, entries)
        for entry, old, value in zip(entries, olds, _decode(codec, entries), strict=True):
            fits = keys_fit or state.key.fits(state.owner(entry.key))
            if state.is_timers:
                problems = self._timer_problems(state, value, fits, is_orphan)
            else:
                problems = itertools.chain(
                    self._place_problems(state, fits, is_orphan),
                    self._value_problems(entry, codec, old, value),
                )
            for problem, detail, remedy in problems:
                key, message_id = state.public_key(entry.key), state.message_id(entry.key)
                yield Finding(problem, state.label, key, detail, is_undeclared, message_id, remedy)

    def _place_problems(self, state: StateSpec, fits: bool, is_orphan: bool) -> Iterator[_Fault]:
        if state.is_leftover:
            option = spelled("undeclared=True", "--undeclared")
            remedy = self._remedies.removed_computation if is_orphan else self._remedies.removed_state
            gone = "computation" if is_orphan else "state"
            yield (
                "undeclared",
                f"the spec does not declare this {gone}; reach it with {option}",
                remedy(state),
            )
        if not fits:
            yield (
                "bad-key",
                f"its hash, length or types do not fit {state.key}",
                self._remedies.changed_key(state),
            )

    def _value_problems(
        self, entry: Entry, codec: Codec | None, old: Value, value: Value
    ) -> Iterator[_Fault]:
        if isinstance(entry.payload, Cells):
            yield "undecodable", entry.payload.reason, None
            return
        if isinstance(old, DecodeError):
            yield "undecodable", f"under the old schema, {old}", None
            return
        is_explained = False
        if old is not None and codec is not None:
            from flowstate.values.proto import misreading

            empty, is_parsed = codec.decode(b""), not isinstance(value, DecodeError)
            found = (
                list(misreading.differences(old, value))
                if is_parsed
                else [misreading.unparsable(old, type(empty))]
            )
            if found:
                yield "misread", first_few(found, 10, "; "), self._remedies.misread(entry.state)
                is_explained = not is_parsed or not misreading.has_removed_fields(old, empty.DESCRIPTOR)
        if not is_explained:
            yield from _payload_problems(codec, value)

    def _timer_problems(
        self, state: StateSpec, timer: Value, fits: bool, is_orphan: bool
    ) -> Iterator[_Fault]:
        """Yield one "bad-timer" problem with all that is wrong with a timer, if anything is."""
        remedies, faults = self._remedies, []
        if (stream := timer.get(STREAM)) not in self._catalog.timer_streams(state.computation):
            remedy = (
                remedies.removed_computation(state) if is_orphan else remedies.removed_stream(state, stream)
            )
            faults.append((f"the spec has no timer stream {text.one_line(stream)} for it", remedy))
        if not fits:
            faults.append((f"its key does not fit {state.key}", remedies.changed_key(state)))
        for name in tables.TIMER_TIMES:
            if not is_valid_time(seconds := timer.get(name)):
                fault = "missing" if seconds is None else f"{seconds:d}, which is no date"
                faults.append((f"its {name} is {fault}", remedies.bad_time(state)))
        if faults:
            yield "bad-timer", "; ".join(detail for detail, _ in faults), faults[0][1]


def _decode(codec: Codec | None, entries: Sequence[Entry]) -> list[Value]:
    if codec is None:
        return [None] * len(entries)
    values = iter(codec.decode_each([entry.payload for entry in entries if isinstance(entry.payload, bytes)]))
    return [next(values) if isinstance(entry.payload, bytes) else None for entry in entries]


def _payload_problems(codec: Codec | None, value: Value) -> Iterator[_Fault]:
    if isinstance(value, DecodeError):
        yield "undecodable", str(value), None
    elif codec is not None and codec.has_schema:
        if missing := value.FindInitializationErrors():
            yield "undecodable", f"it lacks required fields: {', '.join(missing)}", None
        if unknown := codec.unknown_fields(value):
            yield "unknown-fields", first_few(unknown, 10), None
