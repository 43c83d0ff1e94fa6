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
# The `idle` of a value that a selection's condition turned down.
REJECTED = 2
# What else a group `depends` on, for catching up and for a move's target keys: the row that it was CALLED for, or that
# was SEEN beside the selected ones; or all the rows that a state has for a key, which it LOOKED at or CLAIMED.
CALLED, SEEN, LOOKED, CLAIMED = range(4)


class Read(NamedTuple):
    """A value that a group read and left alone. An `idle` group changed nothing, or was REJECTED."""

    group: int
    idle: int
    state: int
    key: bytes
    digest: bytes


@dataclass(frozen=True)
class OtherSchema:
    """The codec of one `side` of a state's changes, "before" or "after", where the state's own reads only the other."""

    state: str
    codec: Value
    side: str

    def reversed(self) -> OtherSchema:
        return replace(self, side="after" if self.side == "before" else "before")


@dataclass(eq=False)
class Part:
    """What was planned for one range of keys. That never changes: its Journal says how much is written.

    `brief` is a small copy of its `file` with few of the changes, which spares a launcher from fetching them all.
    One that `drops_idle_reads` no longer checks the keys that it read and did not change.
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
        """The cheaper of its two files, for all but its changes and reads."""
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
        """Its states, as they are stored."""
        return [description for (description,) in self.outline.execute("select description from states")]

    def codec_description(self, state: int) -> Value:
        return yson.loads(self.outline.execute("select codec from states where id = ?", state)[0][0])

    @property
    def key_range(self) -> Value:
        """Which of several parts it is, and its keys. None if it is the only one."""
        return self.outline.optional_meta("part")

    @cached_property
    def specs(self) -> list[Outline]:
        """What each spec that it was made for says of its states. Empty if there was only the live one."""
        return list(self.outline.optional_meta("specs") or [])

    @cached_property
    def other_schema(self) -> OtherSchema | None:
        found = self.outline.optional_meta("other_schema")
        return OtherSchema(**found) if found else None

    @property
    def remarks(self) -> list[str]:
        """What its preview says beside the changes, such as the date that an age came to."""
        return list(self.outline.optional_meta("remarks") or [])

    @property
    def typed(self) -> TypedCommand | None:
        """The command that planned it, if the command line did."""
        found = self.outline.optional_meta("typed")
        return TypedCommand(**found) if found else None

    @cached_property
    def is_for_a_release(self) -> bool:
        """Whether it writes for another schema or spec, which the pipeline's present code must not meet."""
        recorded = self.outline.optional_meta("for_release")
        return self.other_schema is not None or bool(self.specs if recorded is None else recorded)

    @property
    def read_at(self) -> int | None:
        """The store's timestamp from before its rows were read."""
        found: int | None = self.outline.optional_meta("read_at")
        return found

    @cached_property
    def is_caught_up(self) -> bool:
        """Whether it was last planned while the pipeline was stopped for it."""
        return bool(self.outline.optional_meta("caught_up"))

    @property
    def version(self) -> int:
        """The oldest format that can hold it."""
        if self.key_range:
            return 3
        has_timers = any(state.is_timers for state in self.states.values())
        return 2 if has_timers or self.specs or self.other_schema else self.header.version

    # Its changes

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """Created, updated and deleted rows, for each state that has changes."""
        if (recorded := self.outline.optional_meta("effects")) is not None:
            return {state: tuple(counts) for state, *counts in recorded}
        statement = f"select {TOTALS} from changes where state = ?"
        found = {state: tuple(map(int, self.database.execute(statement, state)[0])) for state in self.states}
        return {state: counts for state, counts in found.items() if any(counts)}

    def describe_effects(self) -> Value:
        """What a file records, so that they need not be counted again."""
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
        """Whether one group writes a row that another reads or writes."""
        return bool(self.outline.meta("outline")["shares_rows"])

    def first_changes(self, state: int, effect: int, count: int) -> list[Change]:
        """A few of a state's changes, with one of the EFFECTS."""
        statement = (
            f"select {COLUMNS} from changes where state = ? and {EFFECTS[effect]} order by seq limit ?"
        )
        return list(map(from_row, self.outline.execute(statement, state, count)))

    def is_split(self, change: Change) -> bool:
        """Whether a change's group may be written in several transactions."""
        return bool(
            self.database.execute(f"select 1 from changes where seq = ? and phase != {WHOLE}", change.seq)
        )

    def split_groups(self) -> Iterator[int]:
        return (group for (group,) in self.database.stream(f"select grp from changes where phase != {WHOLE}"))

    # What it read

    def reads(self, condition: str = "1") -> Iterator[Read]:
        condition += " and not idle" if self.drops_idle_reads else ""
        if self.is_caught_up:  # A joined table never stops, so it is caught up once.
            joined = [
                str(number) for number, state in self.states.items() if state.is_joined and state.owns_table
            ]
            condition += f" and state not in ({', '.join(joined)})"
        return map(Read._make, self.database.stream(f"select * from reads where {condition}"))

    def idle_reads(self) -> Iterator[Read]:
        return self.reads("idle")

    def reads_of(self, groups: Set[int]) -> Iterator[Read]:
        """What some groups of changes read. They are close together in number."""
        self.database.execute("create index if not exists reads_by_group on reads (grp) where not idle")
        reads = self.reads(f"not idle and grp between {min(groups)} and {max(groups)}")
        return (read for read in reads if read.group in groups)

    def sources(self) -> Iterator[tuple[int, bytes]]:
        """Each group that reached other keys, with the key that it was called for."""
        return self.database.stream("select grp, key from sources")

    def source_of(self, group: int) -> bytes | None:
        found = self.database.execute("select key from sources where grp = ?", group)
        return found[0][0] if found else None

    # Keeping it

    def copy_to(self, copy: Database, about: About | None = None) -> None:
        """Fill a new file with it. `about` replaces what it says of who made it."""
        self.database.copy_to(copy)
        if about:
            copy.set_meta("about", asdict(about))
        statement = "select 1 from reads where idle union all select 1 from depends limit 1"
        if self.drops_idle_reads and copy.execute(statement):
            copy.execute("delete from reads where idle")
            copy.execute("delete from depends")
            copy.execute("vacuum")


def number_in_writing_order(file: Database) -> None:
    """Number a part's changes 1, 2, 3… as they are written, so that a batch is one range of numbers."""
    if file.execute("select max(seq) > count(*) or max(phase) > 0 from changes")[0][0]:
        renumber(file, "phase, seq")
        file.execute("delete from meta where name = 'tallies'")  # They go by the old numbers.


@lru_cache(maxsize=256)
def _state_of(description: bytes) -> StateSpec:
    """A run is opened many times. Parsing its states once saves 6% of a simulated schedule."""
    return kinds.parse(yson.loads(description))
