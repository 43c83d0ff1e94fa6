"""The temporary SQLite file that collects a plan's changes, and what they depend on, while it is being made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from flowstate import limits
from flowstate.flow import order, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.planning.timer_checks import keep_moves_together
from flowstate.runs.change import Change
from flowstate.runs.change_rows import COLUMNS, from_row, renumber, to_row
from flowstate.runs.header import Header
from flowstate.runs.part import (
    CLAIMED,
    FORMAT,
    LOOKED,
    SPLIT_DELETE,
    SPLIT_WRITE,
    WHOLE,
    OtherSchema,
    Part,
    Read,
)
from flowstate.runs.specs import Outline
from flowstate.runs.standing import PLANNED
from flowstate.runs.tallies import Tallies
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.values.codec import Codec
from flowstate.values.field_changes import FieldChange

# A key whose rows one group has claimed, and another has claimed or looked at.
CONTESTED_KEYS = (
    f"select 1 from depends where kind >= {LOOKED} group by state, key "
    f"having max(kind) = {CLAIMED} and min(owner) < max(owner) limit 1"
)


class Draft:
    """A plan under construction: the changes so far, and the reads that they depend on.

    They are in a temporary file that has no name, so a killed process leaves nothing.
    """

    def __init__(self) -> None:
        self.unchanged = 0
        self.shares_rows = False
        # Whether some groups depend on each other in any way, so that none can be planned again by itself.
        self.is_entangled = False
        # The lowest and the highest key whose timers were looked at.
        self.timer_owners: dict[StateSpec, tuple[bytes, bytes]] = {}
        self.database = Database.scratch(FORMAT.schema)
        self.database.execute("create temp table split (grp integer primary key)")
        self.database.execute(
            "create temp table arrivals (state integer, key blob, primary key (state, key))"
        )
        self._states: dict[str, int] = {}
        self._described: dict[str, tuple[StateSpec, Codec]] = {}
        self._sources: list[tuple[int, bytes]] = []
        self._sharing: set[int] = set()
        self._depends: list[tuple[int, bytes, int, int, bytes]] = []
        self._counted: dict[int, tuple[Codec, Tallies]] = {}
        self._uncounted: set[int] = set()
        self._is_indexed = self._has_timer_arrivals = self._is_out_of_order = False

    def state_id(self, state: StateSpec) -> int:
        """The number that stands for a state in the plan's file, assigned on first use.

        Two states that are the same rows share a number.
        """
        if state.address not in self._states:
            number = self._states[state.address] = len(self._states) + 1
            self.database.execute(
                "insert into states values (?, ?, ?)", number, yson.dumps(state.describe()), b"#"
            )
        return self._states[state.address]

    def describe_state(self, state: StateSpec, codec: Codec) -> None:
        """Record in the plan the state under whose name rows are written, and the codec that displays their values."""
        if self._described.get(state.address) != (state, codec):
            self._described[state.address] = state, codec
            self.record_state(state, codec.describe())

    def record_state(self, state: StateSpec, codec_description: Value) -> None:
        self.database.execute(
            "update states set description = ?, codec = ? where id = ?",
            yson.dumps(state.describe()),
            yson.dumps(codec_description),
            self.state_id(state),
        )

    def note_specs(self, outlines: list[Outline], is_for_a_release: bool) -> None:
        """Record in the plan the outlines of the pipeline specs that it is made for, unless the live one is all."""
        if outlines:
            self.database.set_meta("specs", outlines)
            self.database.set_meta("for_release", is_for_a_release)

    def note_old_codec(self, state: StateSpec, codec: Codec) -> None:
        """Record the codec that reads a state's old values, in a plan that changes their schema."""
        self.note_other_schema(OtherSchema(state.label, codec.describe(), "before"))

    def note_other_schema(self, other: OtherSchema) -> None:
        self.database.set_meta("other_schema", asdict(other))

    def add(self, changes: Iterable[Change]) -> None:
        """Add changes to the plan, replacing any earlier change with the same `seq`.

        Changes that are committed together must have consecutive numbers.
        """
        values = f"{WHOLE}, ?, ?, ?, ?, ?, ?, ?, ?, ?"
        statement = f"insert or replace into changes (phase, {COLUMNS}) values ({values})"
        self.database.execute_many(statement, map(to_row, changes))

    def count_fields(
        self, codec: Codec, changes: Sequence[Change], fields: Sequence[list[FieldChange] | None]
    ) -> None:
        """Count which fields one state's changes alter, so that the preview need not decode the values again.

        `fields` has an item for each change, which is None if its fields are not known.
        """
        first_codec, tallies = self._counted.setdefault(changes[0].state, (codec, Tallies()))
        if codec is not first_codec or None in fields:
            self._uncounted.add(changes[0].state)
            return
        for change, own in zip(changes, fields, strict=True):
            tallies.add(change, own or ())

    def add_late(self, change: Change) -> None:
        """Add a change for a key whose planning has already ended. It is put in order when the plan is finished."""
        self._is_out_of_order = True
        self.add([replace(change, seq=self.database.execute("select max(seq) + 1 from changes")[0][0])])

    def remove(self, seq: int) -> None:
        self.database.execute("delete from changes where seq = ?", seq)

    def find(self, state: StateSpec, key: bytes) -> tuple[Change, Codec] | None:
        """The change planned so far for a row, and the codec that last wrote its state. None if there is no change."""
        if state.address not in self._described:
            return None
        self._index()
        statement = f"select {COLUMNS} from changes where state = ? and key = ?"
        rows = self.database.execute(statement, self.state_id(state), key)
        return (from_row(rows[0]), self._described[state.address][1]) if rows else None

    def changed_states(self) -> list[StateSpec]:
        return [state for state, _ in self._described.values()]

    def changes_by_key(self, state: StateSpec) -> Iterator[Change]:
        """The changes planned for a state, in key order. The caller may meanwhile edit those at keys already seen."""
        self._index()
        statement, last = (
            f"select {COLUMNS} from changes where state = ? and key > ? order by key limit ?",
            b"",
        )
        while rows := self.database.execute(statement, self.state_id(state), last, paging.PAGE_ROWS):
            last = rows[-1][3]
            yield from map(from_row, rows)

    def note_timer_arrival(self, state: StateSpec, key: StoredKey) -> None:
        """Remember that the plan moves a timer to this key, since reading the store would not show it there."""
        self._has_timer_arrivals = True
        self.database.execute(
            "insert or ignore into arrivals values (?, ?)", self.state_id(state), order.encode(key)
        )

    def note_timers_seen(self, state: StateSpec, owner: StoredKey) -> None:
        keys = order.encode(owner), *self.timer_owners.get(state, ())
        self.timer_owners[state] = min(keys), max(keys)

    def timer_arrivals(self, state: StateSpec, owner: StoredKey) -> list[StoredKey]:
        """The row keys of the timers that the plan has so far moved to the key `owner`."""
        if not self._has_timer_arrivals:
            return []
        statement = "select key from arrivals where state = ? and key >= ? and key < ?"
        bounds = order.encode_prefix([owner]), order.encode_prefix_end([owner])
        return [
            order.decode(key) for (key,) in self.database.execute(statement, self.state_id(state), *bounds)
        ]

    def _index(self) -> None:
        """Index the planned changes by row, on first need. Most plans never look a change up, and do not pay for it."""
        if not self._is_indexed:
            self.database.execute("create index changes_by_key on changes (state, key)")
            self._is_indexed = True

    def add_reads(self, reads: Iterable[Read]) -> None:
        self.database.execute_many("insert into reads values (?, ?, ?, ?, ?)", reads)

    def add_source(self, group: int, key: bytes) -> None:
        """Record which key a group of changes was planned for. Only a group that used other keys' rows needs this."""
        self._sources.append((group, key))
        if len(self._sources) >= paging.PAGE_ROWS:
            self._write_buffers()

    def add_dependency(self, group: int, owner: bytes, kind: int, state: StateSpec, key: bytes) -> None:
        """Record that the changes planned for the key `owner` must be planned again if `key` changes in `state`.

        `kind` says how they depend on it: CALLED, SEEN, LOOKED or CLAIMED.
        """
        self._depends.append((group, owner, kind, self.state_id(state), key))
        if len(self._depends) >= paging.PAGE_ROWS:
            self._write_buffers()

    def share_rows(self, *groups: int) -> None:
        """Record that these groups of changes write the same row, so that none can be committed as a unit by itself."""
        self.shares_rows = True
        self._sharing.update(groups)

    def _write_buffers(self) -> None:
        self.database.execute_many("insert into sources values (?, ?)", self._sources)
        self.split(self._sharing)
        self.database.execute_many("insert into depends values (?, ?, ?, ?, ?)", self._depends)
        self._sources, self._sharing, self._depends = [], set(), []

    def split(self, groups: Iterable[int]) -> None:
        """Allow each of these groups of changes, normally one transaction's, to be spread over several transactions."""
        self.database.execute_many("insert or ignore into split values (?)", ((group,) for group in groups))

    def seal(self, header: Header, remarks: Sequence[str] = (), key_range: Value = None) -> Part:
        """Finish the plan's file, deciding which groups of changes must be spread over several transactions.

        `remarks` are lines for the preview. `key_range` is given if this is one of several parts of a run.
        """
        self._write_buffers()
        execute = self.database.execute
        if execute("select 1 from sources limit 1"):
            self._split_readers_from_writers()
        # The limit keeps SQLite from flattening the query, which would drag the values through its sorter.
        sizes = (
            "(select grp, ifnull(length(before), 0) + ifnull(length(after), 0) size from changes limit -1)"
        )
        too_large = f"count(*) > {limits.TRANSACTION_ROWS} or total(size) > {limits.TRANSACTION_BYTES}"
        if execute(f"select {too_large} from {sizes}")[0][0]:
            execute(f"insert or ignore into split select grp from {sizes} group by grp having {too_large}")
        timers = [self.state_id(state) for state in self.changed_states() if state.is_timers]
        is_regrouped = bool(timers) and keep_moves_together(self.database, timers)
        self.is_entangled |= self.shares_rows or is_regrouped or bool(execute(CONTESTED_KEYS))
        if is_regrouped or self._is_out_of_order:
            renumber(self.database, "grp, seq")  # A group's changes must be consecutive.
        if execute("select 1 from split limit 1"):
            phase = f"case when after is null then {SPLIT_DELETE} else {SPLIT_WRITE} end"
            execute(f"update changes set phase = {phase} where grp in split")
        part = self._finish(header, remarks, key_range)
        # With shared rows or timers, a change may have been replaced since its fields were counted.
        if not (self.shares_rows or timers):
            part.counted = {
                state: found for state, found in self._counted.items() if state not in self._uncounted
            }
        return part

    def _finish(self, header: Header, remarks: Sequence[str], key_range: Value) -> Part:
        meta = {
            # Older releases expect `retyped`.
            "outline": {"unchanged": self.unchanged, "shares_rows": self.shares_rows, "retyped": []},
            "remarks": list(remarks),
            "header": header.describe(),
            "about": asdict(header.about),
            "typed": header.typed and asdict(header.typed),
            "redoes": header.redoes and asdict(header.redoes),
            "part": key_range,
            "entangled": self.is_entangled or None,
            "status": PLANNED,
        }
        for name, value in meta.items():
            if value is not None:
                self.database.set_meta(name, value)
        part = Part.of(self.database)
        self.database.set_meta("effects", part.describe_effects())
        self.database.set_version(part.version)
        self.database.commit()
        return part

    def _split_readers_from_writers(self) -> None:
        """Handle script calls that depend on each other: one reads a row that another changes.

        Such calls cannot each be one independent transaction, so their changes may be spread over several. The
        separate check of the row that was read is dropped, since the change to it already checks its old value.
        """
        self._index()
        execute = self.database.execute
        pairs = "from reads r cross join changes c using (state, key)"
        shared = f"{pairs} where not r.idle and r.grp != c.grp"
        if execute(f"select 1 {shared} limit 1"):
            self.shares_rows = True
            execute(f"insert or ignore into split select r.grp {shared}")
            execute(f"insert or ignore into split select c.grp {shared}")
        self.is_entangled |= bool(execute(f"select 1 {pairs} where r.grp != c.grp limit 1"))
        execute(f"delete from reads where rowid in (select r.rowid {pairs})")
