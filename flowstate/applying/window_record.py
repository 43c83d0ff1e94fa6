"""The attribute that records that flowstate has stopped a pipeline, and whether that stop, a window, still lasts."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Final, Literal

from flowstate.applying import gate
from flowstate.applying.options import WriteOptions
from flowstate.errors import RefusedError
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.runs.history import Commands
from flowstate.storage.store import Store
from flowstate.values import times

# The phases of a window. docs/architecture.md has their table.
Phase = Literal["stopping", "stopped", "starting"]
STOPPING: Final = "stopping"
STOPPED: Final = "stopped"
STARTING: Final = "starting"

# Flow's name for the target of a pipeline that is to run.
RUN: Final = "completed"

_ATTRIBUTE, LEASE_KEY = "flowstate_window", "flowstate_window_lease"


@dataclass(frozen=True)
class Window:
    """A stop of a pipeline by flowstate: the `run` that it is for, the `user` who made it, and `since` when.

    One for a snapshot has no run.
    """

    run: str | None
    user: str | None
    since: datetime


@dataclass(frozen=True)
class WindowRecord:
    """The record, in a pipeline's attribute, that flowstate has stopped it: who did, for which run, and since when.

    `root` is the original run, if `run` is an undo, and else `run` itself. The versions are the pipeline's: from before
    the stop while it is STOPPING, and from after it then. `home` is the pipeline's address if its runs are shared.
    `lease` is the lock of the command that wrote the record, and `restarts` is whether that command was to start the
    pipeline again.
    """

    phase: Phase
    run: str | None
    root: str | None
    home: str | None
    user: str | None
    host: str | None
    since: float
    spec_version: int
    dynamic_version: int
    lease: str
    restarts: bool

    def describe(self) -> Value:
        return asdict(self)

    @property
    def public(self) -> Window:
        since = times.from_seconds(self.since)
        assert since is not None
        return Window(self.run, self.user, since)

    def is_open(self, store: Store) -> bool:
        """Whether flowstate still has the pipeline stopped, as this record says, or the record is stale.

        It is stale once anyone else has changed the target state or a spec. In doubt, the stop still lasts.
        """
        assert store.cypress is not None
        now = store.versions()
        is_unchanged = now.dynamic == self.dynamic_version
        if now.spec != self.spec_version:
            return False
        if self.phase == STOPPED:
            return is_unchanged
        if self.phase == STARTING:
            return is_unchanged or _is_yet_to_start(store)
        if now.target == "stopped":
            return True
        is_alive = self.lease in store.cypress.lockers(store.location.path, LEASE_KEY)
        return is_unchanged and (is_alive or _is_yet_to_start(store))

    def explained(self, store: Store) -> str:
        """A message that says who has the pipeline stopped, and gives the commands that end that."""
        purpose = f"run {self.run}" if self.run else "a snapshot"
        lines = [
            f"{store.location.path} has an open window: {self.user} on {self.host} stopped it for {purpose}, at "
            f"{times.describe(self.since)}. If that command has died:"
        ]
        if self.run is None:
            return "\n".join([*lines, f"  start it:  {gate.flow_command(store, 'start-pipeline')}"])
        commands, where = Commands(self.run, self.home), "" if self.home else f", on {self.host}"
        option = "restart" if self.restarts else "stop"
        apply, undo = (
            spelled(f"{command.removesuffix(')')}{option}=True)", f"{command} --{option}")
            for command in (commands.apply, commands.undo)
        )
        return "\n".join([*lines, f"  finish it{where}: {apply}", f"  or undo it{where}: {undo}"])


def _is_yet_to_start(store: Store) -> bool:
    run_state = store.run_state()
    return run_state.target == RUN and run_state.current in ("stopped", "draining")


def attribute_of(store: Store) -> str:
    return f"{store.location.path}/@{_ATTRIBUTE}"


def open_record(store: Store) -> WindowRecord | None:
    """The record of flowstate's stop of a pipeline, if such a stop still lasts."""
    found = store.cypress.get(f"{store.location.path}/@", attributes=[_ATTRIBUTE]) if store.cypress else None
    if not (node := (found or {}).get(_ATTRIBUTE)):
        return None
    try:
        record = WindowRecord(**{field.name: node[field.name] for field in fields(WindowRecord)})
    except (KeyError, TypeError):
        raise RefusedError(f"{attribute_of(store)} is damaged, or is from a newer flowstate.") from None
    return record if record.is_open(store) else None


def own_window(store: Store, options: WriteOptions, root: str | None) -> WindowRecord | None:
    """The record that flowstate has the pipeline stopped for the run `root` or one of its undos, if it has.

    If it has the pipeline stopped for anything else, this refuses, unless `open-window` is allowed.
    """
    record = open_record(store)
    if record is None or (root is not None and record.root == root):
        return record
    options.allow.require("open-window", record.explained(store))
    return None
