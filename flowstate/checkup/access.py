"""The checks `connection` and `permissions`: whether this user reaches the cluster, and may use the tables."""

from __future__ import annotations

from functools import cache

from flowstate.checkup.diagnosis import NothingToTryError, Outcome, worst
from flowstate.checkup.patient import Patient
from flowstate.errors import StoreError
from flowstate.flow import tables
from flowstate.flow.tables import Table
from flowstate.reporting import spelled
from flowstate.storage import probes
from flowstate.storage.connection import Connection
from flowstate.storage.store import MissingError


def connection(patient: Patient) -> Outcome:
    """Check that the proxy answers, takes the token, and keeps a tablet transaction."""
    patient.store.timestamp()  # This needs a good token, and no permission.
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
    failures, warnings = [], []
    written = list(patient.own_tables)
    joined: list[Table] = []
    try:
        for state in patient.external_states():
            (joined if state.is_joined else written).append(state.table)
    except NothingToTryError as reason:
        warnings.append(f"External tables were not checked. {reason}")

    def is_denied(permission: str, table: Table) -> bool:
        try:
            cluster = patient.store.connection_to(table)
            return not probes.is_allowed(cluster, user_of(cluster) or user, permission, table.path)
        except StoreError as error:
            # Only a joined table must be there: the check of the layout names the others that are missing.
            if permission == "read" and (table in joined or not isinstance(error, MissingError)):
                failures.append(f"{_name(table)} could not be checked: {error}")
            elif not isinstance(error, MissingError):
                warnings.append(f"Writing to {_name(table)} could not be checked: {error}")
            return False

    only_read = [tables.saved_by_controller(patient.path), tables.timer_page_meta(patient.path), *joined]
    read, written = _distinct(written + only_read), _distinct(written)
    if denied := [_name(table) for table in read if is_denied("read", table)]:
        failures.append(f'{user} cannot read {", ".join(denied)}. Ask for the "read" permission.')
    if denied := [_name(table) for table in written if is_denied("write", table)]:
        warnings.append(
            f'{user} cannot write {", ".join(denied)}. To edit state, ask for the "write" permission.'
        )
    if is_denied("write", Table(patient.path, (), ())):
        warnings.append(
            f'Stopping or sharing the pipeline needs "write" on its own node, which {user} lacks.'
        )
    return worst(failures, warnings, f"{user} can read its tables, and write those that are not joined.")


def _distinct(found: list[Table]) -> list[Table]:
    """Each table once. One that the spec gives no path is left to the check of the layout."""
    return [table for table in dict.fromkeys(found) if table.path]


def _name(table: Table) -> str:
    return f"{table.cluster}:{table.path}" if table.cluster else table.path
