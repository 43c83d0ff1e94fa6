"""The check `layout`: whether the pipeline's tables are as flowstate expects to find them."""

from __future__ import annotations

from flowstate.checkup.diagnosis import NothingToTryError, Outcome, worst
from flowstate.checkup.patient import Patient
from flowstate.errors import RefusedError, UsageError
from flowstate.flow import tables
from flowstate.reporting import counted, spelled
from flowstate.storage.store import MissingError


def layout(patient: Patient) -> Outcome:
    """Check the pipeline's format version, and the schema of each table that flowstate writes."""
    failures: list[str] = []
    warnings: list[str] = []
    try:
        patient.store.check_format()
    except RefusedError as error:
        failures.append(str(error))
    _check_own_tables(patient, failures, warnings)
    external = 0
    try:
        external = _check_external_tables(patient, failures, warnings)
    except NothingToTryError as reason:
        warnings.append(f"External tables were not checked. {reason}")
    checked = counted(len(patient.own_tables) + external, "table")
    return worst(failures, warnings, f"Format version {tables.FORMAT_VERSION}, and {checked} as expected.")


def _check_own_tables(patient: Patient, failures: list[str], warnings: list[str]) -> None:
    for table in patient.own_tables:
        try:
            if names := table.misfit(patient.store.actual_table(table)):
                failures.append(
                    f"The schema of {table.path} is not what flowstate expects (see {names}). Upgrade flowstate."
                )
        except MissingError:
            is_needed = table == tables.states(patient.path)
            (failures if is_needed else warnings).append(
                f"There is no table {table.path}, so flowstate cannot reach what Flow would keep there."
            )
        except UsageError:
            failures.append(f"{table.path} is not a sorted dynamic table. Upgrade flowstate.")


def _check_external_tables(patient: Patient, failures: list[str], warnings: list[str]) -> int:
    """Add what is wrong with the tables of external states to the two lists. Returns how many tables there are."""
    catalog = patient.catalog()
    states = [state for state in patient.external_states() if not state.is_joined]
    for state in states:
        problem = catalog.table_problem(state)
        if state.custom_class:
            option = spelled('allow="custom-layout"', "--allow custom-layout")
            limit = f"flowstate cannot reach it: {problem}" if problem else f"writing it needs {option}"
            warnings.append(f"{state.label} is kept by {state.custom_class}, and {limit}.")
        elif problem:
            failures.append(f"{state.label} cannot be used: {problem}. Compare the spec with that table.")
    return len({state.table.path for state in states})
