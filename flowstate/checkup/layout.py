"""The check `layout`: whether the pipeline's tables are as flowstate expects to find them."""

from __future__ import annotations

from flowstate.checkup.diagnosis import Findings, NothingToTryError, Outcome
from flowstate.checkup.patient import Patient
from flowstate.errors import RefusedError, UsageError
from flowstate.flow import tables
from flowstate.flow.keys import KeySchema
from flowstate.flow.tables import Table
from flowstate.reporting import counted, spelled
from flowstate.states.state import StateSpec
from flowstate.storage.failures import AccessError
from flowstate.storage.store import MissingError


def layout(patient: Patient) -> Outcome:
    """Check the pipeline's format version, and the schema of each table that flowstate writes."""
    findings = Findings()
    try:
        patient.store.check_format()
    except RefusedError as error:
        findings.failures.append(str(error))
    for table in patient.own_tables:
        _check_own_table(patient, table, findings)
    try:
        external = [state for state in patient.external_states() if not state.is_joined]
    except NothingToTryError as reason:
        external = []
        findings.warnings.append(f"External tables were not checked. {reason}")
    for state in external:
        _check_external_table(patient, state, findings)
    checked = counted(len(patient.own_tables) + len({state.table.path for state in external}), "table")
    return findings.outcome(f"Format version {tables.FORMAT_VERSION}, and {checked} as expected.")


def _check_own_table(patient: Patient, table: Table, findings: Findings) -> None:
    """Add to `findings` how one of Flow's own tables differs from the columns that flowstate expects."""
    try:
        actual = patient.store.actual_table(table)
    except AccessError:
        findings.warnings.append(_unread(table))
    except MissingError:
        is_needed = table == tables.states(patient.path)
        (findings.failures if is_needed else findings.warnings).append(
            f"There is no table {table.path}, so flowstate cannot reach what Flow would keep there."
        )
    except UsageError:
        findings.failures.append(f"{table.path} is not a sorted dynamic table. Upgrade flowstate.")
    else:
        has_same_key = KeySchema(actual.keys) == KeySchema(table.keys)  # This compares expressions too.
        if names := table.misfit(actual) or ("" if has_same_key else "the key"):
            findings.failures.append(
                f"The schema of {table.path} is not what flowstate expects (see {names}). Upgrade flowstate."
            )


def _check_external_table(patient: Patient, state: StateSpec, findings: Findings) -> None:
    """Add to `findings` what would keep flowstate from using the table of an external state."""
    try:
        problem = patient.catalog().table_problem(state)
    except AccessError:
        findings.warnings.append(_unread(state.table))
        return
    if state.custom_class:
        option = spelled('allow="custom-layout"', "--allow custom-layout")
        limit = f"flowstate cannot reach it: {problem}" if problem else f"writing it needs {option}"
        findings.warnings.append(f"{state.label} is kept by {state.custom_class}, and {limit}.")
    elif problem:
        findings.failures.append(
            f"{state.label} cannot be used: {problem}. Compare the spec with that table."
        )


def _unread(table: Table) -> str:
    return f'The schema of {table.path} was not checked: that needs the "read" permission.'
