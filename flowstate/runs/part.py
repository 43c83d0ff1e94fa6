"""A part of a run: the changes planned for one range of keys, with the values that they replace.

docs/formats.md describes its file.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.runs.change import Change
from flowstate.runs.change_rows import COLUMNS, from_row, renumber
from flowstate.runs.header import About, Header
from flowstate.runs.specs import Outline
from flowstate.runs.standing import EFFECTS
from flowstate.runs.tallies import Tallies
from flowstate.states import kinds
from flowstate.states.state import StateSpec
from flowstate.storage.database import Database, FileFormat
from flowstate.storage.parcel import Parcel
from flowstate.typed_command import TypedCommand
from flowstate.values.codec import Codec
from flowstate.workers.task import NOT_SENT

# The order of writing: groups that stay whole, then the other groups' writes, then their deletions.
WHOLE, SPLIT_WRITE, SPLIT_DELETE = PHASES = range(3)

FORMAT = FileFormat(
    "run",
    application_id=int.from_bytes(b"FlRn", "big"),
    version=3,
    schema="""
        create table states (id integer primary key, description blob not null, codec blob not null);
        create table changes (
            seq integer primary key, grp integer not null, phase integer not null, status text not null,
            inverts text not null, state integer not null, key blob not null, flags integer not null,
            before blob, after blob
        );
        create table reads (grp integer not null, idle integer not null, state integer not null,
            key blob not null, digest blob not null);
        create table sources (grp integer primary key, key blob not null);
        create table depends (grp integer not null, owner blob not null, kind integer not null,
            state integer not null, key blob not null);
    """,
)
# In SQL: how many of some changes have each of the EFFECTS.
TOTALS = ", ".join(f"total({test})" for test in EFFECTS)
# `Read.idle` for a row whose value a selection's condition turned down.
REJECTED = 2
# The kinds of entry in the table `depends`, which says what else a group depends on, for catching up and for a move's
# target keys. An entry is one row, which the group was CALLED for or which was SEEN beside the selected ones; or it is
# all the rows that a state has for a key, which the group LOOKED at or CLAIMED.
CALLED, SEEN, LOOKED, CLAIMED = range(4)


class Read(NamedTuple):
    """A row that a plan read and left alone, with a `digest` of its value to detect a later change.

    `group` is the key or call that read it. `idle` is 1 if that changed nothing, and REJECTED if the selection's
    condition turned the value down.
    """

    group: int
    idle: int
    state: int
    key: bytes
    digest: bytes


@dataclass(frozen=True)
class OtherSchema:
    """The second codec of a run that changes a state's schema, whose old and new values need different codecs.

    It reads one `side` of the changes, "before" or "after". The state's own codec reads the other.
    """

    state: str
    codec: Value
    side: str

    def reversed(self) -> OtherSchema:
        return replace(self, side="after" if self.side == "before" else "before")


@dataclass(eq=False)
class Part:
    """The changes that a run has planned for one range of keys, with the values that they replace, in an SQLite `file`.

    They never change: a Journal says how many are written. `brief` is a small copy of the file with few of the changes,
    which spares the process that starts the workers from fetching them all. With `drops_idle_reads`, the keys that were
    read and led to no change are no longer checked for conflicts.
    """

    file: Parcel
    brief: Parcel | None = None
    drops_idle_reads: bool = False
    # In a fresh plan, the states whose changes were counted by field as they were made, and by which codec.
    counted: dict[int, tuple[Codec, Tallies]] = field(default_factory=dict, metadata=NOT_SENT)

    @classmethod
    def at(cls, path: Path) -> Part:
        return cls(Parcel(FORMAT, path))

    @classmethod
    def of(cls, database: Database) -> Part:
        return cls(Parcel(FORMAT, opened=database))

    @property
    def database(self) -> Database:
        return self.file.database

    @property
    def outline(self) -> Database:
        """The database to read the plan's metadata from: its small summary file if it has one, or else the full one."""
        return (self.brief or self.file).database

    # What it is

    @cached_property
    def header(self) -> Header:
        try:
            beside = map(self.outline.optional_meta, ("about", "redoes"))
            return Header.parse(self.outline.meta("header"), *beside)
        except (KeyError, TypeError, ValueError) as error:
            raise self.outline.damaged(error) from None

    @cached_property
    def states(self) -> dict[int, StateSpec]:
        rows = self.outline.execute("select id, description from states")
        return {number: _state_of(description) for number, description in rows}

    @property
    def descriptions(self) -> list[bytes]:
        """The descriptions of the states that the plan touches, as unparsed YSON."""
        return [description for (description,) in self.outline.execute("select description from states")]

    def codec_description(self, state: int) -> Value:
        return yson.loads(self.outline.execute("select codec from states where id = ?", state)[0][0])

    @property
    def key_range(self) -> Value:
        """Which of a run's key ranges these changes cover: its number and its keys. None if the run is not divided."""
        return self.outline.optional_meta("part")

    @cached_property
    def specs(self) -> list[Outline]:
        """How each pipeline spec that the plan was made for defines its states. Empty if it used only the live spec."""
        return list(self.outline.optional_meta("specs") or [])

    @cached_property
    def other_schema(self) -> OtherSchema | None:
        found = self.outline.optional_meta("other_schema")
        return OtherSchema(**found) if found else None

    @property
    def remarks(self) -> list[str]:
        """Notes to show in the plan's preview beside the changes, such as the date that an age came to."""
        return list(self.outline.optional_meta("remarks") or [])

    @property
    def typed(self) -> TypedCommand | None:
        """The command line that planned these changes. None if they were planned from Python."""
        found = self.outline.optional_meta("typed")
        return TypedCommand(**found) if found else None

    @cached_property
    def is_for_a_release(self) -> bool:
        """Whether the changes are for a new schema or spec, so that the pipeline must not start on its present code."""
        recorded = self.outline.optional_meta("for_release")
        return self.other_schema is not None or bool(self.specs if recorded is None else recorded)

    @property
    def read_at(self) -> int | None:
        """The cluster's timestamp from just before the plan read its rows, by which rows written since can be found."""
        found: int | None = self.outline.optional_meta("read_at")
        return found

    @cached_property
    def is_caught_up(self) -> bool:
        """Whether the plan was brought up to date with newer rows after flowstate stopped the pipeline to write it."""
        return bool(self.outline.optional_meta("caught_up"))

    @property
    def version(self) -> int:
        """The oldest version of the run file format that can hold these changes."""
        if self.key_range:
            return 3
        has_timers = any(state.is_timers for state in self.states.values())
        return 2 if has_timers or self.specs or self.other_schema else self.header.version

    # Its changes

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """How many rows the plan creates, updates and deletes, by the number of each state that it changes."""
        if (recorded := self.outline.optional_meta("effects")) is not None:
            return {state: tuple(counts) for state, *counts in recorded}
        statement = f"select {TOTALS} from changes where state = ?"
        found = {state: tuple(map(int, self.database.execute(statement, state)[0])) for state in self.states}
        return {state: counts for state, counts in found.items() if any(counts)}

    def describe_effects(self) -> Value:
        """The counts of created, updated and deleted rows by state, as YSON to save so that nobody recounts them."""
        return [[state, *counts] for state, counts in self.effects.items()]

    @property
    def size(self) -> int:
        return sum(map(sum, self.effects.values()))

    @cached_property
    def unchanged(self) -> int:
        """How many keys or rows the plan looked at, and left as they were."""
        return int(self.outline.meta("outline")["unchanged"])

    @cached_property
    def shares_rows(self) -> bool:
        """Whether the changes planned for one key or call write a row that those of another read or write."""
        return bool(self.outline.meta("outline")["shares_rows"])

    def first_changes(self, state: int, effect: int, count: int) -> list[Change]:
        """The first `count` changes to a state that create, update or delete a row, for an `effect` of 0, 1 or 2."""
        statement = (
            f"select {COLUMNS} from changes where state = ? and {EFFECTS[effect]} order by seq limit ?"
        )
        return list(map(from_row, self.outline.execute(statement, state, count)))

    def is_split(self, change: Change) -> bool:
        """Whether a change and the others planned for the same key or call may be written in separate transactions."""
        return bool(
            self.database.execute(f"select 1 from changes where seq = ? and phase != {WHOLE}", change.seq)
        )

    def split_groups(self) -> Iterator[int]:
        return (group for (group,) in self.database.stream(f"select grp from changes where phase != {WHOLE}"))

    # What it read

    def reads(self, condition: str = "1") -> Iterator[Read]:
        """The rows that the plan read and left alone, to check for conflicts, filtered by an SQL `condition`."""
        condition += " and not idle" if self.drops_idle_reads else ""
        # A joined table goes on changing while the pipeline is stopped, so after catching up it is not checked again.
        if self.is_caught_up:
            joined = [
                str(number) for number, state in self.states.items() if state.is_joined and state.owns_table
            ]
            condition += f" and state not in ({', '.join(joined)})"
        return map(Read._make, self.database.stream(f"select * from reads where {condition}"))

    def idle_reads(self) -> Iterator[Read]:
        """The rows that the plan read for keys or calls that ended in no change."""
        return self.reads("idle")

    def reads_of(self, groups: Set[int]) -> Iterator[Read]:
        """The rows that were read, and left alone, to plan these `groups` of changes.

        It scans from the lowest group to the highest, so their numbers should be close together.
        """
        self.database.execute("create index if not exists reads_by_group on reads (grp) where not idle")
        reads = self.reads(f"not idle and grp between {min(groups)} and {max(groups)}")
        return (read for read in reads if read.group in groups)

    def sources(self) -> Iterator[tuple[int, bytes]]:
        """For each call that reached keys besides its own: the number of its group of changes, and its own key."""
        return self.database.stream("select grp, key from sources")

    def source_of(self, group: int) -> bytes | None:
        found = self.database.execute("select key from sources where grp = ?", group)
        return found[0][0] if found else None

    # Keeping it

    def copy_to(self, copy: Database, about: About | None = None) -> None:
        """Copy the planned changes and their metadata into a new database. `about` replaces the author's details."""
        self.database.copy_to(copy)
        if about:
            copy.set_meta("about", asdict(about))
        statement = "select 1 from reads where idle union all select 1 from depends limit 1"
        if self.drops_idle_reads and copy.execute(statement):
            copy.execute("delete from reads where idle")
            copy.execute("delete from depends")
            copy.execute("vacuum")


def number_in_writing_order(file: Database) -> None:
    """Renumber a file's changes 1, 2, 3… in the order of writing, so that a transaction covers one range of numbers."""
    if file.execute("select max(seq) > count(*) or max(phase) > 0 from changes")[0][0]:
        renumber(file, "phase, seq")
        file.execute("delete from meta where name = 'tallies'")  # Tallies refer to the old numbers.


@lru_cache(maxsize=256)
def _state_of(description: bytes) -> StateSpec:
    """Parse a state's description from a run file. Runs are opened often: caching saves 6% of a simulated schedule."""
    return kinds.parse(yson.loads(description))
