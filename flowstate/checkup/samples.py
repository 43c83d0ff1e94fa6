"""The checks `keys` and `values`: whether flowstate reads a sample of real rows as Flow does."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from flowstate.checkup.diagnosis import REPORT_IT, NothingToTryError, Outcome, worst
from flowstate.checkup.patient import Patient
from flowstate.errors import StoreError, UsageError
from flowstate.flow import tables, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.rows import Cells
from flowstate.reporting import counted, first_few, spelled
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage import paging, probes
from flowstate.storage.failures import AccessError, UnknownCommandError
from flowstate.storage.store import IS_NEWER, MissingError, Row, Span, Store, TransientError

SAMPLE_ROWS = 100

# How a row compares. `corrupt` is one that neither side can read, and `refused` one that only Flow cannot.
Comparison = Literal["same", "different", "refused", "corrupt", "changed"]


def keys(patient: Patient) -> Outcome:
    """Check that each computation's stored keys have the hash and the types that flowstate would give them."""
    patient.check_is_there()
    catalog, failing, stray, total = patient.catalog(), [], [], 0
    for name, computation in catalog.spec.computations.items():
        sample = _sample_of_keys(catalog, name) if computation.key.columns else []
        misfits = sum(not computation.key.fits(key) for key in sample)
        total += len(sample)
        if misfits == len(sample) > 0:
            failing.append(name)
        elif misfits:
            stray.append(f"{misfits} of {len(sample)} in {name}")
    if not total:
        raise NothingToTryError("No computation with key columns has any rows yet.")
    listing = f"To list them, run {spelled('Pipeline.check', 'flowstate check')}."
    failure = (
        f"No sampled key of {first_few(failing, 10)} has the hash and types that flowstate computes. If its key has "
        f"just changed, they are strays. {listing} Otherwise: {REPORT_IT}"
    )
    warning = f"Some keys are strays, which Flow will never look up: {first_few(stray, 10)}. {listing}"
    seen = f"{counted(total, 'sampled key')} as flowstate would make them, hash included."
    return worst([failure] if failing else [], [warning] if stray else [], seen)


def _sample_of_keys(catalog: Catalog, computation: str) -> list[StoredKey]:
    """The keys of a computation's first rows: of its internal states, or else of an external one's table."""
    store = catalog.store
    rows = store.read(
        tables.states(store.location.path), Span((computation,)), SAMPLE_ROWS, keys_only=True
    ).rows
    if found := [row.get("key") for row in rows if not catalog.stored(computation, row["name"]).is_system]:
        return found
    for declared in catalog.declared:
        if (declared.computation, declared.kind, declared.custom_class) == (computation, "external", ""):
            with contextlib.suppress(AccessError, MissingError, UsageError):  # Other checks report these.
                state = catalog.usable(declared)
                if rows := store.read(state.table, Span(), SAMPLE_ROWS, keys_only=True).rows:
                    return list(map(state.key_of, rows))
    return []


def values(patient: Patient) -> Outcome:
    """Check that sampled rows unpack to what Flow's own `read-states` gives for them."""
    patient.check_is_there()
    if patient.store.run_state().saved:
        raise NothingToTryError("No controller answers. Run this again while the pipeline has one.")
    found: dict[Comparison, Counter[str]] = {}
    warnings = []
    try:
        for label, comparison in _compare_samples(patient):
            found.setdefault(comparison, Counter())[label] += 1
    except _ControllerGoneError as error:
        if not found.keys() - {"changed"}:
            raise NothingToTryError(str(error)) from None
        warnings.append(f"Not all of the sample was compared. {error}")
    if not found.keys() - {"changed"}:
        raise NothingToTryError("Every sampled row changed meanwhile." if found else "There are no rows yet.")

    def rows(comparison: Comparison) -> str:
        labels = found.get(comparison, Counter())
        return f"{counted(labels.total(), 'row')} of {first_few(list(labels), 10)}"

    failures = (
        [f"Flow reads {rows('different')} otherwise than flowstate does."] if "different" in found else []
    )
    if "refused" in found:
        failures.append(f"Flow's read-states fails on {rows('refused')} that flowstate reads.")
    if "corrupt" in found:
        command = spelled("Pipeline.check", "flowstate check")
        warnings.append(
            f"Neither flowstate nor Flow can read {rows('corrupt')}. To list them, run {command}."
        )
    agreed = counted(found.get("same", Counter()).total(), "sampled row")
    return worst(failures and [*failures, REPORT_IT], warnings, f"{agreed} as Flow's read-states gives them.")


class _ControllerGoneError(Exception):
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
    ours = state.entry(row["key"], row).payload
    try:
        unpacked = probes.state_by_flow(patient.store, row)
    except UnknownCommandError:
        raise _ControllerGoneError("This Flow is too old to have read-states.") from None
    except (TransientError, AccessError) as error:
        raise _ControllerGoneError(f"The controller could not be asked: {error}") from None
    except StoreError as error:
        if patient.store.run_state().saved:
            raise _ControllerGoneError(f"The controller has gone: {error}") from None
        return "corrupt" if isinstance(ours, Cells) else "refused"
    flows = state.entry(row["key"], {"state": unpacked}).payload
    if isinstance(ours, Cells) or isinstance(flows, Cells):
        return "corrupt" if isinstance(ours, Cells) and not isinstance(flows, bytes) else "different"
    return "same" if state.holds(ours, flows) else "different"


def _has_changed(store: Store, state: StateSpec, row: Row, since: int) -> bool:
    """Whether a row has been written or deleted since it was read, even if it holds the same again."""
    keys = [paging.row_key(state.table, row)]
    now = store.lookup(state.table, keys, stamped=True).rows[0]
    times = store.written_since(since).lookup(state.table, keys).rows[0]
    return not yson.same(now, row) or times is None or IS_NEWER in times
