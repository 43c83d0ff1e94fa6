"""Finding a move's latecomers: rows that were written after the `move` was planned, and that it would mishandle.

One in the source would stay behind, and one under a new key would be merged with the moved rows. A move records what it
selected, as data. Applying it selects again, and runs none of the user's expressions.
"""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

from flowstate import reporting
from flowstate.flow import order
from flowstate.flow.keys import Key, KeySchema
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.planning.landings import held_by
from flowstate.planning.route import Route
from flowstate.runs.change import DONE, PENDING, SENT
from flowstate.runs.journal import Journal
from flowstate.runs.part import CLAIMED, Part
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_range import KeyRange
from flowstate.selecting.match import Match
from flowstate.selecting.named_keys import NamedKeys
from flowstate.selecting.scan import Scan
from flowstate.selecting.shard import Shard
from flowstate.states.catalog import Catalog
from flowstate.states.given_spec import GivenSpec
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.database import Database
from flowstate.values import key_text
from flowstate.values.files.user_file import UserFile

_TABLES = {"passed": "label text not null, key blob not null", "key_file": "data blob not null"}
_KNOWN = """
    create table rows (label text, key blob, primary key (label, key)) without rowid;
    create table groups (owner blob primary key, grp integer) without rowid;
    create table claims (state integer, key blob, grp integer, primary key (state, key, grp)) without rowid;
"""


def record_source(draft: Database, number: int, route: Route, scan: Scan) -> None:
    """Record in a move's plan which keys it selects, so that applying it can look for rows that came later.

    `number` stands for the source state in the plan's file.
    """
    source = route.source
    criteria, schema, scope, catalog = scan.criteria, source.key, scan.scope, scan.catalog
    listed = criteria.keys.source if criteria.keys else None
    record = {
        "state": number,
        "claims_in": route.destination.computation if route.claims_keys else None,
        "scope": scope and scope.describe() | {"timers": sorted(scope.timers)},
        # After the release, the live spec may not know the source.
        "spec": _spec_of(catalog, source.computation) if catalog.specs() else None,
        "prefix": key_text.parse_prefix(schema, criteria.prefix),
        "match": [[match.column, match.typed(schema)[0]] for match in criteria.match],
        "shard": str(criteria.shard),
        "sample": criteria.sample,
        "part": criteria.part and [criteria.part.number, list(dict(criteria.part.cuts).get(schema, ()))],
        "keys": [key_text.parse(schema, key) for key in listed]
        if isinstance(listed, tuple)
        else bool(listed),
    }
    draft.set_meta("source", record)
    _create_tables(draft)
    if isinstance(listed, UserFile):
        with listed.open() as stream:
            pieces = iter(partial(stream.read, MIB), b"")
            draft.execute_many("insert into key_file values (?)", ((piece,) for piece in pieces))


def _spec_of(catalog: Catalog, computation: str) -> Value:
    node = catalog.given_spec.node if catalog.given_spec else catalog.store.spec()
    return {
        "computations": {name: body for name, body in node["computations"].items() if name == computation}
    }


def _create_tables(database: Database) -> None:
    for name, columns in _TABLES.items():
        database.execute(f"create table {name} ({columns})")


def record_passed(draft: Database, entries: Iterable[Entry]) -> None:
    """Record in a move's plan the rows that it saw and meant to leave, so that they are not later taken as new."""
    rows = ((entry.state.label, order.encode(entry.key)) for entry in entries if entry.payload is not None)
    draft.execute_many("insert into passed values (?, ?)", rows)


def drop_source(draft: Database) -> None:
    """Remove the recorded selection from a move's plan, so that applying it does not look for rows that came later."""
    draft.execute("delete from meta where name = 'source'")


def copy_source(part: Part, draft: Database, numbers: dict[int, int]) -> None:
    """Copy a move's recorded selection, and the new keys that it needs empty, into a plan that is derived from it.

    `numbers` gives each state's number in the new plan.
    """
    if record := part.database.optional_meta("source"):
        draft.set_meta("source", record | {"state": numbers[record["state"]]})
        _create_tables(draft)
        draft.execute_many("insert into passed values (?, ?)", part.database.stream("select * from passed"))
        draft.execute_many("insert into key_file values (?)", part.database.stream("select * from key_file"))
        if record.get("claims_in"):
            claims = part.database.stream(
                f"select grp, owner, state, key from depends where kind = {CLAIMED}"
            )
            rows = ((group, owner, CLAIMED, numbers[state], key) for group, owner, state, key in claims)
            draft.execute_many("insert into depends values (?, ?, ?, ?, ?)", rows)


def reverse_source(journal: Journal, draft: Database, numbers: dict[int, int]) -> None:
    """Copy a move's recorded selection into the plan of its undo, flagged as reversed.

    An undo looks for no late rows. But undoing the undo is the move again, as far as that had come, and does.
    """
    copy_source(journal.part, draft, numbers)
    if record := draft.optional_meta("source"):
        draft.set_meta("source", record | {"is_reversed": not record.get("is_reversed")})
        unsent = f"select state, key from changes where status not in {(SENT, DONE)}"
        rows = journal.database.stream(f"{unsent} union all select state, key from reads")
        states = journal.part.states
        draft.execute_many(
            "insert into passed values (?, ?)", ((states[state].label, key) for state, key in rows)
        )


def is_a_move(part: Part) -> bool:
    """Whether some planned changes are a `move` that must be checked for rows written after it was planned."""
    record = part.outline.optional_meta("source")
    return bool(record) and not record.get("is_reversed")


def latecomers(
    journal: Journal, catalog: Catalog, redone: Sequence[Part]
) -> Iterator[tuple[int, int, bytes]]:
    """Find the rows that have appeared in a move's source or destination since it was planned.

    Yields for each the group of changes that it affects, its state's number, and its encoded key. A row of the source
    does not count if one of the `redone` parts, of other runs, has put it there, or has seen it and left it.
    """
    if not is_a_move(journal.part):
        return
    record = journal.part.outline.meta("source")
    with contextlib.closing(_known(journal)) as known:
        yield from _in_target(journal, catalog, record.get("claims_in"), known)
        for part in redone:
            _add_known(known, part, part.database, "after is not null")
        yield from _in_source(journal.part, catalog, record, known)


def _in_source(
    part: Part, catalog: Catalog, record: Value, known: Database
) -> Iterator[tuple[int, int, bytes]]:
    """Find the keys that have gained a row in a move's source, by running its recorded selection again.

    Yields a group of changes, the state's number and the key. A key that the move takes keeps its group, so that its
    states stay together. Any other gets a new one.
    """
    number, new_groups = record["state"], itertools.count(-1, -1)
    with tempfile.TemporaryFile() as key_file:
        key_file.writelines(piece for (piece,) in part.database.stream("select data from key_file"))
        for entry in _selected(_scan(record, part.states[number], catalog, key_file)):
            if not _is_known(known, entry):
                owner = order.encode(entry.state.owner(entry.key))
                known.execute("insert or ignore into groups values (?, ?)", owner, next(new_groups))
                yield known.execute("select grp from groups where owner = ?", owner)[0][0], number, owner


def _in_target(
    journal: Journal, catalog: Catalog, computation: str | None, known: Database
) -> Iterator[tuple[int, int, bytes]]:
    """Find the rows that a move's new keys have gained in the destination `computation` since it was planned.

    Yields a group of changes, the state's number and the row's key. Groups that are written already do not count.
    """
    if not computation:
        return
    pending = f"select grp from changes where status in {PENDING}"
    claims = f"select state, key, grp from depends where kind = {CLAIMED} and grp in ({pending})"
    known.execute_many("insert or ignore into claims values (?, ?, ?)", journal.database.stream(claims))
    for number, holder in journal.part.states.items():
        is_claimed = known.execute("select 1 from claims where state = ? limit 1", number)
        if is_claimed and holder.computation == computation:
            claimed = known.stream("select distinct key from claims where state = ? order by key", number)
            keys = (order.decode(key) for (key,) in claimed)
            for entry in held_by(catalog, holder, keys, partial(_claimers, known, number)):
                if not _is_known(known, entry):
                    for (group,) in _claimers(known, number, order.encode(holder.owner(entry.key))):
                        yield group, number, order.encode(entry.key)


def _claimers(known: Database, state: int, key: bytes) -> list[tuple[int]]:
    return known.execute("select grp from claims where state = ? and key = ?", state, key)


def _is_known(known: Database, entry: Entry) -> bool:
    statement = "select 1 from rows where label = ? and key = ?"
    return bool(known.execute(statement, entry.state.label, order.encode(entry.key)))


def _known(journal: Journal) -> Database:
    """A scratch database of the rows that a move's plan accounts for, and the group of changes of each moved key."""
    known, part, states = Database.scratch(_KNOWN), journal.part, journal.part.states
    _add_known(known, part, journal.database, f"after is not null or status != '{DONE}'")
    leaving = part.database.stream("select state, key, grp from changes where after is null")
    groups = ((order.encode(states[state].owner(order.decode(key))), group) for state, key, group in leaving)
    known.execute_many("insert or ignore into groups values (?, ?)", groups)
    return known


def _add_known(known: Database, part: Part, file: Database, condition: str) -> None:
    """Add to the `known` database the rows that a plan accounts for, so that they are not taken as late arrivals.

    Those are the rows that it read or meant to leave, and those of its changes that meet an SQL `condition`.
    """
    found = file.stream(
        f"select state, key from changes where {condition} union all select state, key from reads"
    )
    rows = ((part.states[state].label, key) for state, key in found)
    passed = file.stream("select * from passed") if is_a_move(part) else ()
    known.execute_many("insert or ignore into rows values (?, ?)", itertools.chain(rows, passed))


def _selected(scan: Scan) -> Iterator[Entry]:
    """The entries with a value that a scan selects, leaving out Flow's system states unless it is of one state.

    The scan's warnings are dropped, since they were given when the move was planned.
    """
    pages = scan.pages()
    while True:
        with reporting.gathering_warnings([]):
            page = next(pages, None)
        if page is None:
            return
        yield from (
            entry
            for entry in page.selected
            if entry.payload is not None and (scan.state or not entry.state.is_system)
        )


def _scan(record: Value, source: StateSpec, catalog: Catalog, key_file: IO[bytes]) -> Scan:
    schema, scope = source.key, record["scope"]
    criteria = Criteria(
        keys=_named_keys(record["keys"], schema, key_file),
        prefix=tuple(record["prefix"]),
        match=tuple(Match(column, tuple(values)) for column, values in record["match"]),
        shard=Shard.parse(record["shard"]),
        sample=record["sample"],
    )
    if record["part"]:
        number, cuts = record["part"]
        criteria = replace(criteria, part=KeyRange(number, len(cuts) + 1, ((schema, tuple(cuts)),)))
    planned_in = replace(catalog, given_spec=record["spec"] and GivenSpec("", record["spec"], {}), next=None)
    states = replace(Scope.parse(scope), timers=frozenset(scope["timers"])) if scope else source
    return Scan(planned_in, states, criteria)


def _named_keys(recorded: Value, schema: KeySchema, key_file: IO[bytes]) -> NamedKeys | None:
    if isinstance(recorded, list):
        return NamedKeys([Key(schema, key) for key in recorded])
    key_file.seek(0)
    return NamedKeys(key_file) if recorded else None
