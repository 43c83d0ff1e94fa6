"""The checks that a pipeline is safe to write now: it is stopped, is not read-only, and has the expected tables."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from flowstate.applying.options import WriteOptions
from flowstate.errors import ReadOnlyStateError, RefusedError
from flowstate.flow.run_state import Versions
from flowstate.flow.tables import Table
from flowstate.reporting import spelled
from flowstate.states.state import StateSpec
from flowstate.storage.store import Store


def check_takes_writes(store: Store, is_read_only: bool) -> None:
    """Refuse any write, even an empty one, in read-only mode or to a snapshot on a cluster."""
    check_not_read_only(is_read_only)
    if store.location.snapshot_id and store.location.cluster:
        from flowstate.storage.cluster_snapshot import never_changes

        raise never_changes(store.location)


def check_not_read_only(is_read_only: bool) -> None:
    if is_read_only:
        raise read_only_error(
            spelled("Plans can still be made and saved.", "--dry-run and --plan still work.")
        )


def read_only_error(remark: str) -> ReadOnlyStateError:
    option = spelled("read_only=True", "--read-only")
    return ReadOnlyStateError(f"Writing is turned off by {option} or FLOWSTATE_READ_ONLY. {remark}")


def check_states(store: Store, states: Iterable[StateSpec], options: WriteOptions) -> None:
    """Refuse to write a state that is joined or whose table has changed, and a risky one unless that is allowed."""
    checked = set()
    for state in states:
        state.check_not_joined()
        if state.is_system:
            options.allow.require(
                "system-state",
                f"{state.label} is Flow's own state. A wrong offset there skips or repeats messages.",
            )
        if state.custom_class:
            options.allow.require(
                "custom-layout",
                f"{state.label} is kept by {state.custom_class}, whose layout flowstate does not know.",
            )
        if state.table not in checked:
            _check_columns(state, store.actual_table(state.table))
            checked.add(state.table)


def _check_columns(state: StateSpec, actual: Table) -> None:
    """Refuse to write a state whose table has unexpected columns. Replacing a row whole would wipe an unknown one."""
    if names := state.table.misfit(actual, allows_more=state.updates_rows):
        advice = "Plan the change again." if state.owns_table else "Upgrade flowstate."
        raise RefusedError(
            f"The schema of {actual.path} is not what flowstate expects (see {names}). {advice}"
        )


def check_run_state(store: Store, options: WriteOptions, midway: bool = False) -> None:
    """Refuse to write to a pipeline that is not stopped: its workers patch what they cached, so an edit is lost.

    `midway` means that some of the run has just been written.
    """
    if store.location.snapshot_id:
        return
    if options.versions:
        check_unchanged(store, options.versions)
    run_state = store.run_state()
    state, path = run_state.effective, store.location.path
    if run_state.at_rest or (state == "paused" and options.force):
        return
    stop = flow_command(store, "stop-pipeline")
    if state == "unknown":
        options.allow.require(
            "unknown-run-state",
            f"The run state of {path} is {run_state.current}, as it is while a controller starts. Try again soon.",
        )
    elif midway:
        raise RefusedError(
            f"{path} is now {state}: it started during this run, and its workers may overwrite the last batch.\n"
            f"Stop it: {stop}"
        )
    elif state == "paused":
        raise RefusedError(
            f"{path} is paused, not drained, so an edit can change output that it recomputes.\n"
            f"Add {spelled('force=True', '--force')}, or stop it first: {stop}"
        )
    else:
        killed = "\nNo controller answers. If the pipeline was killed, start it and stop it properly."
        restart = spelled("restart=True", "--restart")
        advice = f"Add {restart} to stop it just for the write. Or stop it first: {stop}"
        advice += killed if run_state.saved else ""
        raise RefusedError(f"{path} is {state}, and its workers would overwrite this edit.\n{advice}")


def check_unchanged(store: Store, versions: Versions) -> None:
    """Refuse to go on if someone changed the pipeline's target state or a spec while flowstate had it stopped.

    `versions` are those that it had once stopped. After such a change, the pipeline is theirs to start.
    """
    if (now := store.versions()) != versions:
        what = (
            "spec"
            if now.spec != versions.spec
            else "dynamic spec"
            if now.target == versions.target
            else "target"
        )
        raise RefusedError(
            f"Someone has changed the {what} of {store.location.path} while it was being kept stopped."
        )


def flow_command(store: Store, name: str) -> str:
    return shlex.join(["yt", "flow", name, store.location.path, "--proxy", store.location.cluster])
