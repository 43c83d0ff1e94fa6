"""A run's metadata: its id, command, pipeline, author and links to other runs. It has none of the user's values."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from flowstate import clock, limits
from flowstate.errors import UsageError
from flowstate.flow.yson import Value
from flowstate.reporting import typed_command
from flowstate.storage.identity import whoami
from flowstate.storage.store import Location, Store
from flowstate.typed_command import TypedCommand

RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}")


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(clock.now()))}-{os.urandom(3).hex()}"


@dataclass(frozen=True)
class Migration:
    """The identity of a migration, recorded so that it is not run twice by mistake: its script, state and shard.

    `repeats` are the earlier runs that the user knew of when they asked to run it again.
    """

    script: str
    digest: str
    state: str
    shard: int = 0
    shards: int = 1
    repeats: tuple[str, ...] = ()
    is_sample: bool = False

    def overlaps(self, other: Migration, is_same_path: bool) -> bool:
        """Whether two migrations run the same script on the same state, and may reach the same keys."""
        is_same_script = is_same_path or self.script == other.script or self.digest == other.digest
        is_other_shard = self.shards == other.shards and self.shard != other.shard
        return is_same_script and self.state == other.state and not is_other_shard


@dataclass(frozen=True)
class Reversal:
    """An undo's link to the `run` that it reverses, with how many of that run's changes had been `sent` to the cluster.

    If that run is divided into key ranges, `sent_by_part` has the count for each. `root` is the original run, under all
    the undos.
    """

    run: str
    root: str
    sent: int
    sent_by_part: tuple[int, ...] = ()

    @classmethod
    def of(cls, run: Header, sent: Sequence[int]) -> Reversal:
        return cls(run.id, run.root, sum(sent), tuple(sent) if len(sent) > 1 else ())

    def is_of(self, sent: Sequence[int]) -> bool:
        """Whether the run to be undone, with these counts of `sent` changes, is as it was when the undo was planned."""
        return tuple(sent) == (self.sent_by_part or (self.sent,))


@dataclass(frozen=True)
class Redo:
    """A link from a run that retries skipped keys to the earlier `run` that skipped them because of conflicts.

    `digest` is a hash of the retry's command line, or empty if it had none.
    """

    run: str
    digest: str


@dataclass(frozen=True)
class About:
    """Who made a run, where and why. `script` is a migration's path from the folder that it was run in."""

    user: str | None = None
    host: str | None = None
    message: str | None = None
    script: str | None = None
    began_ns: int | None = None

    @classmethod
    def here(cls) -> About:
        return cls(*whoami())

    def applied_here(self, message: str | None) -> About:
        """A copy of a run's author details with the current user, host and time, and the `message` if one is given."""
        if message is not None and (not isinstance(message, str) or len(message) > limits.MESSAGE_CHARACTERS):
            raise UsageError(f"A message is a text of at most {limits.MESSAGE_CHARACTERS:,} characters.")
        said = self.message if message is None else message.encode(errors="replace").decode()
        return replace(About.here(), message=said, script=self.script, began_ns=clock.now_ns())


@dataclass(frozen=True)
class Header:
    """A run's metadata: its id, the command that made it, the pipeline that it writes to, and its links to other runs.

    `origin` is the pipeline that `location` is, or is a snapshot of. `typed` is the command line. That may hold the
    user's data, so it is recorded only in the files that hold the changes.
    """

    command: str
    location: Location
    origin: Location
    was_running: bool = False
    migration: Migration | None = None
    undoes: Reversal | None = None
    id: str = field(default_factory=_new_id)
    time_ns: int = field(default_factory=clock.now_ns)
    about: About = field(default_factory=About.here)
    typed: TypedCommand | None = field(default=None, compare=False)
    redoes: Redo | None = None

    @classmethod
    def parse(cls, node: Value, about: Value = None, redoes: Value = None) -> Header:
        migration, undoes = node["migration"], node["undoes"]
        if migration:
            migration["repeats"] = tuple(migration.pop("excused"))
        if undoes:
            undoes["sent"] = undoes.pop("reached")
            undoes["sent_by_part"] = tuple(undoes.get("sent_by_part", ()))
        header = cls(
            **node
            | {
                "about": About(**about or {}),
                "redoes": Redo(**redoes) if redoes else None,
                "location": Location(**node["location"]),
                "origin": Location(**node["origin"]),
                "migration": migration and Migration(**migration),
                "undoes": undoes and Reversal(**undoes),
            }
        )
        if not (RUN_ID.fullmatch(header.id) and RUN_ID.fullmatch(header.root)):
            raise ValueError("its id is malformed")  # Ids become file names.
        return header

    def describe(self) -> Value:
        """The run's metadata as a YSON map to store, which `parse` reads back.

        Two fields keep the names that the file format gave them.
        """
        node = asdict(self)
        # These are recorded beside the header, where an older release passes over them.
        del node["about"], node["typed"], node["redoes"]
        if migration := node["migration"]:
            migration["excused"] = migration.pop("repeats")
            if not migration["is_sample"]:
                del migration["is_sample"]
        if undoes := node["undoes"]:
            undoes["reached"] = undoes.pop("sent")
            if not undoes["sent_by_part"]:
                del undoes["sent_by_part"]
        return node

    @property
    def version(self) -> int:
        """The oldest version of the run file format that can hold this run's metadata."""
        if self.undoes and self.undoes.sent_by_part:
            return 3
        return 2 if self.migration and self.migration.is_sample else 1

    @property
    def began_at(self) -> float:
        """When the run was first applied, in Unix seconds. An older release recorded only when it was planned."""
        return (self.about.began_ns or self.time_ns) / 1e9

    @property
    def counts_if_empty(self) -> bool:
        """Whether the run is recorded in the history even if it has no changes.

        An undo is. So is a retry of a move's skipped keys, since it settles which rows the move leaves.
        """
        return bool(self.undoes or (self.redoes and self.command == "move"))

    @property
    def root(self) -> str:
        """The id of the original run that an undo, or an undo of an undo, goes back to. For any other run, its own."""
        return self.undoes.root if self.undoes else self.id


def new_header(
    store: Store, command: str, migration: Migration | None = None, undoes: Reversal | None = None
) -> Header:
    """Create the metadata, with a fresh id, of a run that `command` is about to plan on the pipeline in `store`."""
    was_running = store.location.is_live and not store.run_state().at_rest
    typed = typed_command()
    own = typed if typed and typed.name == command else None  # A script may make runs of its own.
    return Header(command, store.location, store.origin, was_running, migration, undoes, typed=own)
