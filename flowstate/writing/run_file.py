"""The run file: a plan, the backup of what it replaces, and how far it has come.

docs/formats.md describes the file.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Final, NamedTuple

from flowstate.errors import RefusedError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.states import kinds
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.database import Database, FileFormat, NewFile
from flowstate.values.codec import Codec
from flowstate.writing.change import DONE, FENCING, KEPT, SENT, WAITING, Change
from flowstate.writing.change_rows import COLUMNS, Stretch, from_row, renumber, row_size, stretches
from flowstate.writing.header import About, Header
from flowstate.writing.specs import Outline
from flowstate.writing.summary import Summary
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
    version=2,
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
_PENDING_STATUSES = (WAITING, SENT, FENCING)
_PENDING = f"status in {_PENDING_STATUSES}"
_EFFECTS = "total(before is null), total(before is not null and after is not null), total(after is null)"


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
    """A run's SQLite file. One that `is_draft` is a fresh plan in a temporary file, which vanishes with it."""

    def __init__(self, database: Database, is_draft: bool = False) -> None:
        self.database = database
        self.is_draft = is_draft
        try:
            self.header = Header.parse(database.meta("header"), database.optional_meta("about"))
        except (KeyError, TypeError, ValueError) as error:
            raise database.damaged(error) from None
        self.id = self.header.id
        # The master transaction under which a shared run is being written.
        self.lease: str | None = None
        # In a fresh plan, the states whose changes were counted by field as they were made, and by which codec.
        self.counted: dict[int, tuple[Codec, Tallies]] = {}

    @classmethod
    def open(cls, path: Path) -> RunFile:
        return cls(Database.open(path, FORMAT))

    def close(self) -> None:
        self.database.close()

    @property
    def status(self) -> str:
        """Planned, unfinished or applied. Whether a run is undone is for its home to say."""
        return str(self.database.meta("status"))

    def set_status(self, status: str) -> None:
        self.database.set_meta("status", status)

    @property
    def is_forgotten(self) -> bool:
        return not self.database.execute("select 1 from meta where name = 'outline'")

    def check_has_data(self) -> None:
        if self.is_forgotten:
            raise RefusedError(
                f"Run {self.id} was forgotten, so its values are gone. It cannot be applied or undone."
            )

    @cached_property
    def notes(self) -> PlanNotes:
        return PlanNotes(**self.database.meta("outline"))

    @cached_property
    def states(self) -> dict[int, StateSpec]:
        rows = self.database.execute("select id, description from states")
        return {number: kinds.parse(yson.loads(description)) for number, description in rows}

    @property
    def version(self) -> int:
        """The oldest format that can hold this run."""
        has_timers = any(state.is_timers for state in self.states.values())
        return 2 if has_timers or self.specs or self.other_schema else self.header.version

    @cached_property
    def specs(self) -> list[Outline]:
        """What each spec that it was made for says of its states. Empty if there was only the live one."""
        return list(self.database.optional_meta("specs") or [])

    @cached_property
    def other_schema(self) -> OtherSchema | None:
        found = self.database.optional_meta("other_schema")
        return OtherSchema(**found) if found else None

    @property
    def written_states(self) -> list[StateSpec]:
        return [self.states[number] for number in self.effects]

    @property
    def remarks(self) -> list[str]:
        """What its preview says beside the changes, such as the date that an age came to."""
        return list(self.database.optional_meta("remarks") or [])

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(state.label for state in self.states.values())

    def codec_description(self, state: int) -> Value:
        return yson.loads(self.database.execute("select codec from states where id = ?", state)[0][0])

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """Created, updated and deleted rows, for each state that has changes."""
        found = {state: self._count(f"state = {state}") for state in self.states}
        return {state: counts for state, counts in found.items() if any(counts)}

    @property
    def _planned(self) -> list[int]:
        return [sum(counts) for counts in zip((0, 0, 0), *self.effects.values(), strict=True)]

    @property
    def size(self) -> int:
        return sum(self._planned)

    def confirmed(self, conflicts: int = 0) -> Summary:
        """What the store has confirmed."""
        created, updated, deleted = self._count(f"status = '{DONE}'")
        unchanged = self.notes.unchanged + self.statuses()[KEPT]
        return Summary(self.id, self.status, created, updated, deleted, unchanged, conflicts)

    def remaining(self) -> Summary:
        """What applying the run would write."""
        created, updated, deleted = self._planned if self.status == PLANNED else self._count(_PENDING)
        run, status = (None, None) if self.is_draft else (self.id, self.status)
        return Summary(run, status, created, updated, deleted, self.notes.unchanged)

    def _count(self, condition: str) -> tuple[int, ...]:
        return tuple(map(int, self.database.execute(f"select {_EFFECTS} from changes where {condition}")[0]))

    def statuses(self) -> Counter[str]:
        if self.status == PLANNED:
            return Counter({WAITING: self.size})
        statuses = (WAITING, SENT, DONE, FENCING, KEPT)
        totals = ", ".join(f"total(status = '{status}')" for status in statuses)
        return Counter(
            dict(
                zip(
                    statuses, map(int, self.database.execute(f"select {totals} from changes")[0]), strict=True
                )
            )
        )

    def sent_count(self) -> int:
        """How many changes may have been written."""
        statuses = self.statuses()
        return statuses[SENT] + statuses[DONE]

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

    def sample(self, count: int) -> list[Change]:
        """Changes from every state, and of every effect, as far as `count` allows."""
        tests = ("before is null", "before is not null and after is not null", "after is null")
        conditions = [
            f"state = {state} and {test}"
            for state, counts in self.effects.items()
            for test, rows in zip(tests, counts, strict=True)
            if rows
        ][:count]
        each = count if self.size <= count else max(1, count // len(conditions))
        statement = f"select {COLUMNS} from changes where {{}} order by seq limit {each}"
        rows = [row for test in conditions for row in self.database.execute(statement.format(test))]
        return list(map(from_row, sorted(rows)))

    def reads(self, only_pending: bool = False) -> Iterator[Read]:
        condition = f"idle or grp in (select grp from changes where {_PENDING})" if only_pending else "1"
        return map(Read._make, self.database.stream(f"select * from reads where {condition}"))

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

    def copy_to(self, path: Path, about: About | None = None) -> None:
        """Write a copy, which appears at `path` only once it is whole and durable."""
        self.check_is_whole()
        with contextlib.closing(NewFile(path.parent, FORMAT)) as copy:
            self.database.copy_to(copy.database)
            if about:
                copy.database.set_meta("about", asdict(about))
            copy.publish(path, self.version)

    def mark(self, marks: Sequence[tuple[str, Sequence[Change]]]) -> None:
        """Give changes new statuses, durably and all at once."""
        if found := stretches(marks):
            self.write_marks(found)
            for status, changes in marks:
                for change in changes:
                    change.status = status

    def write_marks(self, found: Sequence[Stretch]) -> None:
        with self.database.transaction():
            self.database.execute_many("update changes set status = ? where seq between ? and ?", found)


def write_stub(database: Database, header: Header, status: str) -> None:
    """Fill an empty file with what is left of a forgotten run."""
    for name, value in {"header": header.describe(), "about": asdict(header.about), "status": status}.items():
        database.set_meta(name, value)
