"""The checks `leases`, `undo` and `operation`: whether runs work on a cluster."""

from __future__ import annotations

from flowstate import clock
from flowstate.checkup.diagnosis import REPORT_IT, Outcome
from flowstate.checkup.scratch import Scratch
from flowstate.errors import FlowStateError, RefusedError
from flowstate.flow import tables, yson
from flowstate.flow.keys import Key
from flowstate.planning.context import Context
from flowstate.reporting import spelled
from flowstate.runs.header import new_header
from flowstate.runs.lease import Lease
from flowstate.runs.shared_home import SharedHome
from flowstate.storage.cypress import TIMEOUT_SECONDS
from flowstate.storage.store import LeaseLostError, Location
from flowstate.workers.options import Operation

_OPERATION_MINUTES = 10
_BEFORE = {"changed": 1, "deleted": 2, "untouched": 3}
_MIGRATED = {"changed": 11, "deleted": None, "untouched": 3, "added": 4}


def leases(scratch: Scratch) -> Outcome:
    """Check that a run's lease has one holder at a time, and that one whose lease has ended cannot record a write."""
    cypress, run = scratch.store.cypress, new_header(scratch.store, "doctor")
    # Not the pipeline's own home: were that shared, a fault here would fail the checks that follow.
    home = SharedHome(
        cypress, Location(f"{scratch.path}/leases", cypress.connection.url), scratch.settings.home
    )
    cypress.change(lambda transaction: transaction.create(home.path, "map_node", {}, is_lenient=True))
    advice = "Do not share a pipeline on this cluster, and send this report to flowstate's maintainers."
    with home.lease(run) as lease:
        try:
            home.lease(run).release()
            return Outcome("failed", f"Two holders took one lease at once. {advice}")
        except RefusedError:
            cypress.set(f"{home.path}/@written", 1, lease.ids)
    _wait_until_ended(scratch, lease)
    try:
        cypress.set(f"{home.path}/@written", 2, lease.ids)
    except LeaseLostError:
        home.lease(run).release()
        return Outcome("ok", "A second holder was refused, and so was a write under a lease that had ended.")
    return Outcome("failed", f"A Cypress write under a lease that had ended was accepted. {advice}")


def _wait_until_ended(scratch: Scratch, lease: Lease) -> None:
    """Wait for a released lease to be gone. If the request to end it was lost, it has to run out."""
    deadline = clock.monotonic() + 2 * TIMEOUT_SECONDS
    while scratch.store.cypress.exists(f"#{lease.ids[0]}") and clock.monotonic() < deadline:
        clock.sleep(1)


def undo(scratch: Scratch) -> Outcome:
    """Check that a migration which adds, changes and deletes keys does so, and that its undo puts the rows back."""
    with scratch.batch("undo") as context:
        for key, number in _BEFORE.items():
            context.state("number", key).set(number)
    state, table = scratch.pipeline.state("undo/number"), tables.states(scratch.path)
    row_keys = [["undo", [key], "/number"] for key in _MIGRATED]
    before = scratch.store.lookup(table, row_keys).rows
    plan = state.select(keys=list(_BEFORE)).plan_migrate(_migrate, again=True)
    run = plan.apply(allow=scratch.allow)
    if wrong := [key for key, number in _MIGRATED.items() if state.get(key) != number]:
        return Outcome(
            "failed", f"After a migration, its {' and '.join(wrong)} key is not as planned. {REPORT_IT}"
        )
    run.plan_undo().apply(allow=scratch.allow)
    if not yson.same(scratch.store.lookup(table, row_keys).rows, before):
        return Outcome("failed", f"The undo of a migration did not leave the rows as they were. {REPORT_IT}")
    return Outcome(
        "ok", "A migration added, changed and deleted keys, and its undo left the rows as they were."
    )


def _migrate(context: Context, key: Key) -> None:
    """The migration that takes the keys from `_BEFORE` to `_MIGRATED`."""
    if key[0] == "changed":
        context.state("number", key).set(_MIGRATED["changed"])
        context.state("number", "added").set(_MIGRATED["added"])
    elif key[0] == "deleted":
        context.state("number", key).clear()


def operation(scratch: Scratch, options: Operation | bool) -> Outcome:
    """Check that an operation's job starts, reaches the cluster, and plans and writes a key."""
    state = scratch.pipeline.state("operation/number")
    late = FlowStateError(
        f"Its job has not finished in {_OPERATION_MINUTES} minutes. The pool may have no room."
    )
    try:
        with clock.alarm(_OPERATION_MINUTES * 60, late):
            scratch.pipeline.share()
            plan = state.select(keys=["row"]).plan_set(1, jobs=1, operation=options)
            plan.apply(allow=scratch.allow, check_first=False)
    except FlowStateError as error:
        names = spelled(
            "Operation's pool, image, job_proxy and job_python",
            "--pool, --image, --job-proxy and --job-python",
        )
        return Outcome("failed", f"{error} See {names}.")
    if state.get("row") != 1:
        return Outcome("failed", f"The operation ended well, and yet its row is not written. {REPORT_IT}")
    return Outcome("ok", "A job started, reached the cluster, and wrote a row.")
