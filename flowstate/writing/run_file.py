"""The file of one part of a run: its plan, the backup of what that replaces, and how far it has come.

docs/formats.md describes the file.
"""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Final, NamedTuple

from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.states import kinds
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.database import Database, FileFormat, NewFile, disk_errors
from flowstate.typed_command import TypedCommand
from flowstate.values.codec import Codec
from flowstate.writing.change import DONE, FENCING, KEPT, SENT, WAITING, Change
from flowstate.writing.change_rows import (
    COLUMNS,
    Stretch,
    from_row,
    renumber,
    row_size,
    stretches,
    write_marks,
)
from flowstate.writing.counts import EFFECTS, PENDING, Counts
from flowstate.writing.header import About, Header
from flowstate.writing.specs import Outline
from flowstate.writing.tallies import Tallies

PLANNED: Final = "planned"
UNFINISHED: Final = "unfinished"
APPLIED: Final = "applied"
UNDONE: Final = "undone"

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
    """,
)
_PENDING = f"status in {PENDING}"
_TOTALS = ", ".join(f"total({test})" for test in EFFECTS)


class Read(NamedTuple):
    """A value that a group read and left alone. An `idle` group changed nothing."""

    group: int
    idle: bool
    state: int
    key: bytes
    digest: bytes


@dataclass(frozen=True)
class PlanNotes:
    """What planning found beside the changes. `retyped` is always empty, and is there for older releases."""

    unchanged: int
    shares_rows: bool
    retyped: Sequence[Value] = ()


@dataclass(frozen=True)
class OtherSchema:
    """The codec of one `side` of a state's changes, "before" or "after", where the state's own reads only the other."""

    state: str
    codec: Value
    side: str

    def reversed(self) -> OtherSchema:
        return replace(self, side="after" if self.side == "before" else "before")


class RunFile:
    """The SQLite file of a run's part. One that `is_draft` is a fresh plan, in a temporary file.

    `fetch` gives the file when it is first needed. Until then `fetch_brief` may give a small one, with all of it
    but most changes.
    """

    # Where another process finds the file: on this machine, or on the cluster.
    path: Path | None = None
    node: str | None = None

    def __init__(
        self,
        fetch: Callable[[], Database],
        is_draft: bool = False,
        fetch_brief: Callable[[], Database] | None = None,
    ) -> None:
        self._fetch, self._fetch_brief = fetch, fetch_brief
        self.is_draft = is_draft
        self._counts: Counts | None = None
        # The master transaction under which a shared run is being written.
        self.lease: str | None = None
        # In a fresh plan, the states whose changes were counted by field as they were made, and by which codec.
        self.counted: dict[int, tuple[Codec, Tallies]] = {}

    @classmethod
    def open(cls, path: Path, is_draft: bool = False) -> RunFile:
        part = cls(partial(Database.open, path, FORMAT), is_draft)
        part.path = path
        return part

    @cached_property
    def database(self) -> Database:
        return self._fetch()

    @cached_property
    def brief(self) -> Database:
        return self._fetch_brief() if self._fetch_brief else self.database

    @property
    def is_fetched(self) -> bool:
        return "database" in vars(self)

    def close(self) -> None:
        if self.is_fetched:
            self.database.close()

    @cached_property
    def header(self) -> Header:
        try:
            return Header.parse(self.brief.meta("header"), self.brief.optional_meta("about"))
        except (KeyError, TypeError, ValueError) as error:
            raise self.brief.damaged(error) from None

    @property
    def status(self) -> str:
        """Planned, unfinished or applied. Whether a run is undone is for its home to say."""
        return str(self.brief.meta("status"))

    def set_status(self, status: str) -> None:
        self.counts()  # While it is planned, that costs nothing.
        self.database.set_meta("status", status)

    @property
    def is_forgotten(self) -> bool:
        return not self.brief.execute("select 1 from meta where name = 'outline'")

    @cached_property
    def notes(self) -> PlanNotes:
        return PlanNotes(**self.brief.meta("outline"))

    @cached_property
    def states(self) -> dict[int, StateSpec]:
        rows = self.brief.execute("select id, description from states")
        return {number: kinds.parse(yson.loads(description)) for number, description in rows}

    @property
    def description(self) -> Value:
        """Which of several parts it is, and its key ranges. None if it is the only one."""
        return self.brief.optional_meta("part")

    def describe_as(self, description: Value) -> None:
        if description:
            self.database.set_meta("part", description)

    @property
    def version(self) -> int:
        """The oldest format that can hold this file."""
        if self.description:
            return 3
        has_timers = any(state.is_timers for state in self.states.values())
        return 2 if has_timers or self.specs or self.other_schema else self.header.version

    @cached_property
    def specs(self) -> list[Outline]:
        """What each spec that it was made for says of its states. Empty if there was only the live one."""
        return list(self.brief.optional_meta("specs") or [])

    @cached_property
    def other_schema(self) -> OtherSchema | None:
        found = self.brief.optional_meta("other_schema")
        return OtherSchema(**found) if found else None

    @property
    def remarks(self) -> list[str]:
        """What its preview says beside the changes, such as the date that an age came to."""
        return list(self.brief.optional_meta("remarks") or [])

    @property
    def typed(self) -> TypedCommand | None:
        """The command that planned it, if the command line did."""
        found = self.brief.optional_meta("typed")
        return TypedCommand(**found) if found else None

    def codec_description(self, state: int) -> Value:
        return yson.loads(self.brief.execute("select codec from states where id = ?", state)[0][0])

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """Created, updated and deleted rows, for each state that has changes."""
        if (recorded := self.brief.optional_meta("effects")) is not None:
            return {state: tuple(counts) for state, *counts in recorded}
        statement = f"select {_TOTALS} from changes where state = ?"
        found = {state: tuple(map(int, self.database.execute(statement, state)[0])) for state in self.states}
        return {state: counts for state, counts in found.items() if any(counts)}

    def describe_effects(self) -> Value:
        """What a file records, so that they need not be counted again."""
        return [[state, *counts] for state, counts in self.effects.items()]

    @property
    def size(self) -> int:
        return sum(map(sum, self.effects.values()))

    def counts(self) -> Counts:
        """They are kept in step with this object's own marks. To see another process's, open the file again."""
        self._counts = self._counts or self._count()
        return self._counts

    def _count(self) -> Counts:
        if self.status == PLANNED:
            return Counts.of([WAITING, *counts] for counts in self.effects.values())
        # The limit keeps SQLite from flattening the query, which would drag the values through its sorter.
        rows = "select status, nullif(before is null, 1) before, nullif(after is null, 1) after from changes limit -1"
        return Counts.of(self.database.execute(f"select status, {_TOTALS} from ({rows}) group by status"))

    def changes(self, condition: str = "1") -> Iterator[Change]:
        """In planning order, a page at a time, so that no read lock is held between them."""
        statement, last = f"select {COLUMNS} from changes where seq > ? and {condition} order by seq", 0
        while True:
            with contextlib.closing(self.database.stream(statement, last)) as rows:
                page = next(paging.in_pages(rows, row_size), None)
            if page is None:
                return
            last = page[-1][0]
            yield from map(from_row, page)

    def pending(self, phase: int) -> Iterator[Change]:
        return self.changes(f"phase = {phase} and {_PENDING}")

    def pending_in(self, state: int) -> Iterator[Change]:
        return self.changes(f"state = {state} and {_PENDING}")

    def effective(self, state: int | None = None) -> Iterator[Change]:
        """All but those of an undo that found the old value already there; of one state, or of all."""
        return self.changes(f"status not in {(KEPT, FENCING)} and state = {state or 'state'}")

    def sent(self) -> Iterator[Change]:
        """The changes that an undo reverses."""
        return self.changes(f"status in ('{SENT}', '{DONE}')")

    def first_changes(self, state: int, effect: int, count: int) -> list[Change]:
        """A few of a state's changes, with one of the EFFECTS."""
        statement = (
            f"select {COLUMNS} from changes where state = ? and {EFFECTS[effect]} order by seq limit ?"
        )
        return list(map(from_row, self.brief.execute(statement, state, count)))

    def is_split(self, change: Change) -> bool:
        """Whether a change's group may be written in several transactions."""
        return bool(
            self.database.execute("select phase from changes where seq = ?", change.seq)[0][0] != WHOLE
        )

    def reads(self, condition: str = "1") -> Iterator[Read]:
        return map(Read._make, self.database.stream(f"select * from reads where {condition}"))

    def idle_reads(self) -> Iterator[Read]:
        return self.reads("idle")

    def pending_reads(self) -> Iterator[Read]:
        return self.reads(f"not idle and grp in (select grp from changes where {_PENDING})")

    def reads_of(self, groups: Set[int]) -> Iterator[Read]:
        """What some groups of changes read. They are close together in number."""
        statement = "select * from reads where not idle and grp between ? and ?"
        reads = map(Read._make, self.database.stream(statement, min(groups), max(groups)))
        return (read for read in reads if read.group in groups)

    def index_reads(self) -> None:
        self.database.execute("create index if not exists reads_by_group on reads (grp) where not idle")

    def drop_idle_reads(self) -> None:
        """Forget the keys that were read for nothing, which may be many more than those that change."""
        if self.database.execute("select 1 from reads where idle limit 1"):
            self.database.execute("delete from reads where idle")
            self.database.execute("vacuum")

    def started_groups(self) -> Iterator[int]:
        """The groups that have a change that may have been written."""
        statement = f"select distinct grp from changes where status in ('{SENT}', '{DONE}')"
        return (group for (group,) in self.database.stream(statement))

    def split_groups(self) -> Iterator[int]:
        return (group for (group,) in self.database.stream(f"select grp from changes where phase != {WHOLE}"))

    def sources(self) -> Iterator[tuple[int, bytes]]:
        return self.database.stream("select grp, key from sources")

    def source_of(self, group: int) -> bytes | None:
        """The key that a migration was called for, if that call reached other keys."""
        return next(
            (key for (key,) in self.database.execute("select key from sources where grp = ?", group)), None
        )

    def check_is_whole(self) -> None:
        if not self.is_draft and (verdict := self.database.execute("pragma quick_check(1)")[0][0]) != "ok":
            raise self.database.damaged(" ".join(verdict.split()))

    def number_in_writing_order(self) -> None:
        """Number the changes 1, 2, 3… as they are written, so that a batch is one range of numbers."""
        if self.database.execute("select max(seq) > count(*) or max(phase) > 0 from changes")[0][0]:
            renumber(self.database, "phase, seq")
            self.database.execute("delete from meta where name = 'tallies'")  # They go by the old numbers.

    def copy_to(self, path: Path, about: About | None = None) -> None:
        """Write a copy, which appears at `path` only once it is whole and durable."""
        self.check_is_whole()
        with contextlib.closing(NewFile(path.parent, FORMAT)) as copy:
            self.database.copy_to(copy.database)
            if about:
                copy.database.set_meta("about", asdict(about))
            copy.publish(path, self.version)

    @contextlib.contextmanager
    def as_file(self) -> Iterator[Path]:
        """A temporary copy, to send elsewhere."""
        self.check_is_whole()
        with as_file(self.database, self.version) as path:
            yield path

    def mark(self, marks: Sequence[tuple[str, Sequence[Change]]]) -> None:
        """Give changes new statuses, durably and all at once."""
        if found := stretches(marks):
            counts = self.counts().after(marks)
            self._record_marks(found, counts)
            self._counts = counts
            for status, changes in marks:
                for change in changes:
                    change.status = status

    def _record_marks(self, found: Sequence[Stretch], counts: Counts) -> None:
        write_marks(self.database, found)


def temporary_file() -> contextlib.closing[NewFile]:
    """A file for a run on its way. If this process is killed, the next one removes it."""
    return contextlib.closing(NewFile(Path(tempfile.gettempdir()), FORMAT))


@contextlib.contextmanager
def as_file(database: Database, version: int) -> Iterator[Path]:
    with temporary_file() as file:
        database.copy_to(file.database)
        file.finish(version)
        yield file.path


def received(write: Callable[[IO[bytes]], None]) -> Database:
    """A nameless copy of the file whose bytes `write` gives."""
    with temporary_file() as file:
        with disk_errors(file.path), file.path.open("wb") as stream:
            write(stream)
        with contextlib.closing(Database.open(file.path, FORMAT)) as whole:
            return whole.scratch_copy()


def write_stub(database: Database, header: Header, status: str | None, sent: list[int] | None = None) -> None:
    """Fill an empty file with what a run is, and none of its data. `sent` is a count for each part."""
    if sent is not None:
        database.set_meta("sent", sent)
    database.set_meta("header", header.describe())
    database.set_meta("about", asdict(header.about))
    if status:
        database.set_meta("status", status)
