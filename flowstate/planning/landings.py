"""Checking that a `move` loses no value: no two keys land on one, and none lands on a value that stays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from flowstate.errors import RefusedError
from flowstate.flow import order, yson
from flowstate.flow.keys import StoredKey
from flowstate.planning.route import Route
from flowstate.reporting import spelled
from flowstate.selecting.sources import read_ranges
from flowstate.states.catalog import Catalog
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.database import Database

_NAMED = 5
_SCHEMA = """
    create table keys (new blob, old blob, primary key (new, old)) without rowid;
    create table rows (role integer, address text, key blob, primary key (role, address, key)) without rowid;
"""
# The roles of a row: a destination that already holds a value; a row that a value leaves; a row that one comes to.
_HELD, _LEFT, _REACHED = range(3)


class Landings:
    """An on-disk record of the old and the new place of each row of a `move`, to find values that it would lose."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._database = Database.scratch(_SCHEMA)
        self._targets: dict[str, StateSpec] = {}

    def add(self, moves: Sequence[tuple[Entry, Entry]]) -> None:
        """Record planned moves, each as a pair: the stored entry that moves, and what its destination holds now."""
        self._targets |= {state.address: state for state in {new.state for _, new in moves}}
        going = [
            (old, new)
            for old, new in moves
            if old.state.address != new.state.address or not yson.same(old.key, new.key)
        ]
        self._note(_HELD, [new for _, new in going if new.payload is not None])
        if self._route.rekeying.keeps_keys:
            return
        self._database.execute_many(
            "insert or ignore into keys values (?, ?)",
            ([order.encode(entry.state.owner(entry.key)) for entry in (new, old)] for old, new in moves),
        )
        in_place = [(old, new) for old, new in going if old.state.address == new.state.address]
        self._note(_LEFT, [old for old, _ in in_place])
        self._note(_REACHED, [new for _, new in in_place])

    def _note(self, role: int, entries: Sequence[Entry]) -> None:
        rows = ((role, entry.state.address, order.encode(entry.key)) for entry in entries)
        self._database.execute_many("insert or ignore into rows values (?, ?, ?)", rows)

    def is_reached(self, entry: Entry) -> bool:
        """Whether the `move` has already planned to bring another key's value to this entry's row."""
        statement = f"select 1 from rows where role = {_REACHED} and address = ? and key = ?"
        address = entry.state.address
        return address in self._targets and bool(
            self._database.execute(statement, address, order.encode(entry.key))
        )

    def has_chains(self) -> bool:
        """Whether a `move` brings any value to a row whose own value moves elsewhere."""
        with_role = "select address, key from rows where role = ?"
        return bool(self._database.execute(f"{with_role} intersect {with_role} limit 1", _LEFT, _REACHED))

    def check(self, catalog: Catalog) -> None:
        """Refuse a `move` that would lose values: two keys land on one, or a destination keeps a value of its own."""
        if lines := self._collisions() or self._overwritten() or self._merged(catalog):
            advice = (
                f"Merging is a script's job: see {spelled('plan_migrate(to_spec=)', 'migrate --to-spec')}."
            )
            raise RefusedError(
                "\n".join(["This move would lose values, so nothing was written:", *lines, advice])
            )

    def _collisions(self) -> list[str]:
        source, destination = self._route.source, self._route.destination
        statement = "select new, min(old), max(old) from keys group by new having count(*) > 1 limit ?"
        return [
            f"  {source.name_key(first)} and {source.name_key(last)} both land on {destination.name_key(new)}"
            for new, first, last in (
                map(order.decode, row) for row in self._database.execute(statement, _NAMED)
            )
        ]

    def _overwritten(self) -> list[str]:
        with_role = "select address, key from rows where role = ?"
        rows = self._database.execute(f"{with_role} except {with_role} limit ?", _HELD, _LEFT, _NAMED)
        return [
            f"  {self._targets[address].name_key(order.decode(key))} holds a value already"
            for address, key in rows
        ]

    def _merged(self, catalog: Catalog) -> list[str]:
        """An error line for a new key that already holds something, when a whole computation moves to new keys.

        Any value, external row or timer counts, unless it moves away too. The list is empty if there is no such key.
        """
        route = self._route
        if not route.claims_keys:
            return []
        self._database.execute("create index by_old on keys (old)")
        for holder in route.holders():
            for entry in self._staying_in(catalog, holder):
                key = route.destination.name_key(holder.owner(entry.key))
                if holder.is_timers:
                    return [f"  {key} holds a timer already"]
                return [f"  {key} holds a value already, in {entry.state.name[1:]}"]
        return []

    def _staying_in(self, catalog: Catalog, holder: StateSpec) -> Iterator[Entry]:
        """The entries that a move's destination keys already hold in one table, and that will not move away."""
        stays = "new not in (select old from keys)" if self._route.vacates(holder) else "1"
        statement = f"select distinct new from keys where {stays} order by 1"
        is_new = f"select 1 from keys where new = ? and {stays}"
        keys = (order.decode(key) for (key,) in self._database.stream(statement))
        return held_by(catalog, holder, keys, lambda key: self._database.execute(is_new, key))

    def close(self) -> None:
        self._database.close()


def held_by(
    catalog: Catalog, holder: StateSpec, keys: Iterator[StoredKey], is_one: Callable[[bytes], object]
) -> Iterator[Entry]:
    """The entries that some sorted `keys` hold in the table of the state `holder`, but for Flow's system states.

    The read may bring other keys' rows too, so `is_one` tells whether an encoded key is one of `keys`.
    """
    for row in itertools.chain.from_iterable(read_ranges(catalog, holder, keys, are_whole=True)):
        state = holder if holder.name != ANY_NAME else catalog.stored(row["computation_id"], row["name"])
        key = holder.key_of(row)
        if not state.is_system and is_one(order.encode(holder.owner(key))):
            yield from (entry for entry in next(state.entries([key], [row])) if entry.payload is not None)
