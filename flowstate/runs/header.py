"""What a run is: all that the guards and `history` need, and none of the user's data."""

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
    """Which migration a run is. It `repeats` the earlier runs that the user knew of when they said "again"."""

    script: str
    digest: str
    state: str
    shard: int = 0
    shards: int = 1
    repeats: tuple[str, ...] = ()
    is_sample: bool = False

    def overlaps(self, other: Migration, is_same_path: bool) -> bool:
        is_same_script = is_same_path or self.script == other.script or self.digest == other.digest
        is_other_shard = self.shards == other.shards and self.shard != other.shard
        return is_same_script and self.state == other.state and not is_other_shard


@dataclass(frozen=True)
class Reversal:
    """An undo's link to its run. `sent` is how many of that run's changes had been sent.

    If it has several parts, `sent_by_part` says the same of each.
    """

    run: str
    root: str
    sent: int
    sent_by_part: tuple[int, ...] = ()

    @classmethod
    def of(cls, run: Header, sent: Sequence[int]) -> Reversal:
        return cls(run.id, run.root, sum(sent), tuple(sent) if len(sent) > 1 else ())

    def is_of(self, sent: Sequence[int]) -> bool:
        return tuple(sent) == (self.sent_by_part or (self.sent,))


@dataclass(frozen=True)
class Redo:
    """A run's link to the `run` whose skipped keys it takes. `digest` is of its command, if that was typed."""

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
        """The same run, as this user applies or saves it."""
        if message is not None and (not isinstance(message, str) or len(message) > limits.MESSAGE_CHARACTERS):
            raise UsageError(f"A message is a text of at most {limits.MESSAGE_CHARACTERS:,} characters.")
        said = self.message if message is None else message.encode(errors="replace").decode()
        return replace(About.here(), message=said, script=self.script, began_ns=clock.now_ns())


@dataclass(frozen=True)
class Header:
    """What a run is, and where it writes. `origin` is the pipeline that `location` is, or is a snapshot of.

    How it was `typed` may hold the user's data, so only a part's file records that.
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
        """What `parse` reads back. Two fields keep the names that the file format gave them."""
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
        """The oldest format that can hold this header."""
        if self.undoes and self.undoes.sent_by_part:
            return 3
        return 2 if self.migration and self.migration.is_sample else 1

    @property
    def began_at(self) -> float:
        """When it was first applied, in Unix seconds. An older release recorded only when it was planned."""
        return (self.about.began_ns or self.time_ns) / 1e9

    @property
    def counts_if_empty(self) -> bool:
        """Whether it is kept even with no changes: an undo, or a redo that settles which rows a move leaves."""
        return bool(self.undoes or (self.redoes and self.command == "move"))

    @property
    def root(self) -> str:
        """The first run in this chain of undos."""
        return self.undoes.root if self.undoes else self.id


def new_header(
    store: Store, command: str, migration: Migration | None = None, undoes: Reversal | None = None
) -> Header:
    """The header of a run that is about to be planned."""
    was_running = store.location.is_live and not store.run_state().at_rest
    typed = typed_command()
    own = typed if typed and typed.name == command else None  # A script may make runs of its own.
    return Header(command, store.location, store.origin, was_running, migration, undoes, typed=own)
