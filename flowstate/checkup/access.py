"""The checks `connection` and `permissions`: whether this user reaches the cluster, and may use the tables."""

from __future__ import annotations

from functools import cache

from flowstate.checkup.diagnosis import Findings, NothingToTryError, Outcome
from flowstate.checkup.patient import Patient
from flowstate.errors import StoreError
from flowstate.flow import tables
from flowstate.flow.tables import Table
from flowstate.reporting import spelled
from flowstate.storage import probes
from flowstate.storage.connection import Connection
from flowstate.storage.store import MissingError, TransientError


def connection(patient: Patient) -> Outcome:
    """Check that the proxy answers, takes the token, and keeps a tablet transaction."""
    patient.store.timestamp()  # This needs a good token, and no permission.
    patient.token = patient.connection.token()
    version = probes.proxy_version(patient.connection)
    proxy = patient.connection.url.removeprefix("http://") + (f" (YTsaurus {version})" if version else "")
    seen = f"{proxy} answers, and takes the token."
    try:
        if probes.keeps_transactions(patient.connection):
            return Outcome("ok", seen)
        problem = "It loses tablet transactions, as a balancer over several proxies does."
    except StoreError as error:
        problem = f"It would not keep a tablet transaction: {error}"
    patient.keeps_transactions = False
    option = spelled('allow="no-transaction"', "--allow no-transaction")
    return Outcome("warning", f"{seen} {problem} Name one proxy instead, or write with {option}.")


def permissions(patient: Patient) -> Outcome:
    """Check that the user can read each of the pipeline's tables, and write all but the joined ones."""
    patient.check_is_there()
    user_of = cache(Connection.user)
    if (user := user_of(patient.connection)) is None:
        raise NothingToTryError("The cluster does not say whose token this is, so nothing can be asked.")
    findings = Findings()
    written = list(patient.own_tables)
    joined: list[Table] = []
    try:
        for state in patient.external_states():
            (joined if state.is_joined else written).append(state.table)
    except NothingToTryError as reason:
        findings.warnings.append(f"External tables were not checked. {reason}")

    def denied(permission: str, asked: list[Table]) -> str:
        """The names of the tables on which the user lacks a permission. Any that cannot be checked is a finding."""
        names = []
        for table in _distinct(asked):
            try:
                cluster = patient.store.connection_to(table)
                if not probes.is_allowed(cluster, user_of(cluster) or user, permission, table.path):
                    names.append(_name(table))
            except MissingError:
                if permission == "read" and table in joined:  # The check of the layout names any other.
                    findings.failures.append(
                        f"There is no table {_name(table)}, which the spec joins. Check its path there."
                    )
            except StoreError as error:
                if isinstance(error, TransientError) and not table.cluster:
                    raise  # Each of the other tables would be retried for just as long.
                problems = findings.failures if permission == "read" else findings.warnings
                problems.append(
                    f'The "{permission}" permission on {_name(table)} could not be checked: {error}'
                )
        return ", ".join(names)

    only_read = [tables.saved_by_controller(patient.path), tables.timer_page_meta(patient.path), *joined]
    if names := denied("read", written + only_read):
        findings.failures.append(f'{user} cannot read {names}. Ask for the "read" permission.')
    if names := denied("write", written):
        findings.warnings.append(
            f'{user} cannot write {names}. To edit state, ask for the "write" permission.'
        )
    if denied("write", [Table(patient.path, (), ())]):
        findings.warnings.append(
            f'Stopping or sharing the pipeline needs "write" on its own node, which {user} lacks.'
        )
    return findings.outcome(f"{user} can read its tables, and write those that are not joined.")


def _distinct(found: list[Table]) -> list[Table]:
    """The tables without repeats, and without any that has no path: the check of the layout reports that."""
    return [table for table in dict.fromkeys(found) if table.path]


def _name(table: Table) -> str:
    return f"{table.cluster}:{table.path}" if table.cluster else table.path
