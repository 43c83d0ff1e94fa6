"""The checks `keys` and `values`: whether flowstate reads a sample of real rows as Flow does."""

from __future__ import annotations

import contextlib
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from flowstate.checkup.diagnosis import REPORT_IT, Findings, NothingToTryError, Outcome
from flowstate.checkup.patient import Patient
from flowstate.errors import DecodeError, StoreError
from flowstate.flow import rows as layouts
from flowstate.flow import tables, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.reporting import counted, first_few, spelled
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage import paging, probes
from flowstate.storage.failures import AccessError, UnknownCommandError
from flowstate.storage.store import IS_NEWER, Row, Span, Store, TransientError

SAMPLE_ROWS = 100

# How our reading of a row compares with Flow's. A `corrupt` row is one that flowstate cannot read, and from which Flow
# gets nothing more. A `refused` one is read by flowstate alone, and a `changed` one was written meanwhile.
Comparison = Literal["same", "different", "refused", "corrupt", "changed"]


def keys(patient: Patient) -> Outcome:
    """Check that each computation's stored keys have the hash and the types that flowstate would give them."""
    patient.check_is_there()
    catalog, failing, stray, hashed = patient.catalog(), [], [], 0
    for name, computation in catalog.spec.computations.items():
        sample = _sample_of_keys(catalog, name) if computation.key.columns else []
        misfits = sum(not computation.key.fits(key) for key in sample)
        hashed += len(sample) if computation.key.hashes else 0
        if misfits == len(sample) > 0:
            failing.append(name)
        elif misfits:
            stray.append(f"{misfits} of {len(sample)} in {name}")
    if not (hashed or failing or stray):
        raise NothingToTryError("No stored key has a hash that flowstate computes, so none was compared.")
    findings, listing = Findings(), f"To list them, run {_check_command(patient)}."
    if failing:
        findings.failures.append(
            f"No sampled key of {first_few(failing, 10)} has the hash and types that flowstate computes. If its key "
            f"has just changed, they are strays. {listing} Otherwise: {REPORT_IT}"
        )
    if stray:
        findings.warnings.append(
            f"Some keys are strays, which Flow will never look up: {first_few(stray, 10)}. {listing}"
        )
    return findings.outcome(f"{counted(hashed, 'sampled key')} as flowstate would make them, hash included.")


def _check_command(patient: Patient) -> str:
    """What to run for a list of the pipeline's stray keys and unreadable rows."""
    return spelled("Pipeline.check", f"flowstate check {shlex.quote(str(patient.store.location))}")


def _sample_of_keys(catalog: Catalog, computation: str) -> list[StoredKey]:
    """The keys of a computation's first rows in `states`, or if it has none there, in an external state's table."""
    store = catalog.store
    rows = store.read(
        tables.states(store.location.path), Span((computation,)), SAMPLE_ROWS, keys_only=True
    ).rows
    if found := [row.get("key") for row in rows if not catalog.stored(computation, row["name"]).is_system]:
        return found
    for declared in catalog.declared:
        if (declared.computation, declared.kind, declared.custom_class) == (computation, "external", ""):
            with contextlib.suppress(AccessError):  # Other checks report this, and a table that does not fit.
                if catalog.table_problem(declared):
                    continue
                state = catalog.usable(declared)
                if rows := store.read(state.table, Span(), SAMPLE_ROWS, keys_only=True).rows:
                    return list(map(state.key_of, rows))
    return []


def values(patient: Patient) -> Outcome:
    """Check that sampled rows unpack to what Flow's own `read-states` gives for them."""
    patient.check_is_there()
    if patient.store.run_state().saved:
        raise NothingToTryError("No controller answers. Run this again while the pipeline has one.")
    found: dict[Comparison, Counter[str]] = {}  # How many rows of each state compare in each way.
    findings, cut_short = Findings(), ""
    try:
        for label, comparison in _compare_samples(patient):
            found.setdefault(comparison, Counter())[label] += 1
    except _CannotAskError as error:
        cut_short = str(error)
        findings.warnings.append(f"Not all of the sample was compared. {error}")
    if not found.keys() - {"changed"}:
        reason = "Every sampled row changed meanwhile." if found else "No internal state has any rows yet."
        raise NothingToTryError(cut_short or reason)

    def rows(comparison: Comparison) -> str:
        labels = found[comparison]
        return f"{counted(labels.total(), 'row')} of {first_few(list(labels), 10)}"

    if "different" in found:
        findings.failures.append(f"Flow reads {rows('different')} otherwise than flowstate does.")
    if "refused" in found:
        findings.failures.append(f"Flow's read-states fails on {rows('refused')} that flowstate reads.")
    if findings.failures:
        findings.failures.append(REPORT_IT)
    if "corrupt" in found:
        findings.warnings.append(
            f"flowstate cannot read {rows('corrupt')}, and Flow's read-states does no better. To list them, run "
            f"{_check_command(patient)}."
        )
    agreed = counted(found.get("same", Counter()).total(), "sampled row")
    return findings.outcome(f"{agreed} as Flow's read-states gives them.")


class _CannotAskError(Exception):
    """The controller cannot be asked to read any more rows. The message says why."""


def _compare_samples(patient: Patient) -> Iterator[tuple[str, Comparison]]:
    """For each sampled row, its state's name, and how our reading of it compares with Flow's."""
    catalog, store = patient.catalog(), patient.store
    for computation in catalog.spec.computations:
        started = store.timestamp()
        for row in store.read(
            tables.states(patient.path), Span((computation,)), SAMPLE_ROWS, stamped=True
        ).rows:
            if type(row.get("key")) is list:  # Flow cannot be asked for any other stray.
                state = catalog.stored(computation, row["name"])
                comparison = _compare(patient, state, row)
                is_stale = comparison != "same" and _has_changed(store, state, row, started)
                yield state.label, "changed" if is_stale else comparison


def _compare(patient: Patient, state: StateSpec, row: Row) -> Comparison:
    """Ask the controller for one row of a state, and say how its answer compares with our own reading."""
    ours = state.entry(row["key"], row).payload
    try:
        unpacked = probes.state_by_flow(patient.store, row)
    except UnknownCommandError:
        raise _CannotAskError("This Flow is too old to have read-states.") from None
    except (TransientError, AccessError) as error:
        raise _CannotAskError(f"The controller could not be asked: {error}") from None
    except StoreError as error:
        run_state = patient.store.run_state()
        if run_state.saved or run_state.current == "unknown":
            raise _CannotAskError(f"The controller has gone, or is starting: {error}") from None
        return "corrupt" if isinstance(ours, Cells) else "refused"
    if isinstance(ours, Cells):
        return "corrupt" if yson.same(unpacked, _unpacked(row)) else "different"
    flows = state.entry(row["key"], {"state": unpacked}).payload
    return "same" if state.holds(flows, ours) else "different"


def _unpacked(row: Row) -> Value:
    """Decompress and parse the value in a row of Flow's `states` table. None if the row is corrupt.

    The envelope `{payload = …}` that a Python, Java or Go computation puts around a value is left on.
    """
    if row.get("state") is not None:
        return row["state"]
    try:
        return yson.loads(layouts.unpack(row))
    except (DecodeError, yson.YsonError):
        return None


def _has_changed(store: Store, state: StateSpec, row: Row, since: int) -> bool:
    """Whether a row has been written or deleted since it was read, even if it holds the same again."""
    keys = [paging.row_key(state.table, row)]
    now = store.lookup(state.table, keys, stamped=True).rows[0]
    times = store.written_since(since).lookup(state.table, keys).rows[0]
    return not yson.same(now, row) or times is None or IS_NEWER in times
