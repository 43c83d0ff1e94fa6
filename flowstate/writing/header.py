"""What a run is: all that the guards and `history` need, and none of the user's data."""

from __future__ import annotations

import os
import re
import time
from dataclasses import asdict, dataclass, field

from flowstate.flow.yson import Value
from flowstate.states.catalog import Catalog
from flowstate.storage.store import Location

RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}")


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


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

    def overlaps(self, other: Migration) -> bool:
        is_same_script = self.script == other.script or self.digest == other.digest
        is_other_shard = self.shards == other.shards and self.shard != other.shard
        return is_same_script and self.state == other.state and not is_other_shard


@dataclass(frozen=True)
class Reversal:
    """An undo's link to its run. `sent` is how many of that run's changes had been sent."""

    run: str
    root: str
    sent: int


@dataclass(frozen=True)
class Header:
    """What a run is, and where it writes. `origin` is the pipeline that `location` is, or is a snapshot of."""

    command: str
    location: Location
    origin: Location
    was_running: bool = False
    migration: Migration | None = None
    undoes: Reversal | None = None
    id: str = field(default_factory=_new_id)
    time_ns: int = field(default_factory=time.time_ns)

    @classmethod
    def parse(cls, node: Value) -> Header:
        migration, undoes = node["migration"], node["undoes"]
        if migration:
            migration["repeats"] = tuple(migration.pop("excused"))
        if undoes:
            undoes["sent"] = undoes.pop("reached")
        header = cls(
            **node
            | {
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
        if migration := node["migration"]:
            migration["excused"] = migration.pop("repeats")
            if not migration["is_sample"]:
                del migration["is_sample"]
        if undoes := node["undoes"]:
            undoes["reached"] = undoes.pop("sent")
        return node

    @property
    def version(self) -> int:
        """The oldest format that can hold this header."""
        return 2 if self.migration and self.migration.is_sample else 1

    @property
    def root(self) -> str:
        """The first run in this chain of undos."""
        return self.undoes.root if self.undoes else self.id


def new_header(
    catalog: Catalog, command: str, migration: Migration | None = None, undoes: Reversal | None = None
) -> Header:
    """The header of a run that is about to be planned."""
    store = catalog.store
    was_running = bool(store.location.cluster) and not store.run_state().at_rest
    return Header(command, store.location, store.origin, was_running, migration, undoes)
