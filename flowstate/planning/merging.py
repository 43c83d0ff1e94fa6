"""Merging the changes of keys that were planned again into an existing plan, in place of their old changes."""

from __future__ import annotations

from flowstate.planning.draft import CONTESTED_KEYS
from flowstate.runs.part import CALLED, REJECTED, Part
from flowstate.storage.database import Database

# The groups of the keys in the table `dirty`. A group that used only its own key has no row in `sources`.
_GOING = """
    select grp from sources where key in dirty
    union select grp from changes where key in dirty and grp not in (select grp from sources)
    union select grp from reads where key in dirty and grp not in (select grp from sources)
    union select grp from depends where owner in dirty
"""
_GROUP_TABLES = ("changes", "reads", "sources", "depends")
# A row that a new group writes and an old one has read or written, or the other way round.
_SHARED_ROW = """
    select 1 from changes where grp <= ?1 and (state, key) in (
        select state, key from changes where grp > ?1 union select state, key from reads where grp > ?1
    )
    union all select 1 from reads where grp <= ?1 and (state, key) in (select state, key from changes where grp > ?1)
    limit 1
"""


def merge(copy: Database, old: Part, new: Part) -> bool:
    """In a `copy` of the `old` plan, replace the changes of the keys in its table `dirty` with the `new` plan's.

    Returns False if the new and the remaining changes depend on each other: the copy is then of no use.
    """
    last_group = max(
        copy.execute(f"select ifnull(max(grp), 0) from {table}")[0][0] for table in _GROUP_TABLES
    )
    copy.execute(f"create temp table going as {_GOING}")
    unchanged = old.unchanged - _unchanged_going(copy) + new.unchanged
    for table in _GROUP_TABLES:
        copy.execute(f"delete from {table} where grp in going")
    _append(copy, new, _state_numbers(copy, old, new), last_group)
    if new.outline.optional_meta("entangled") or _reaches_old_groups(copy, last_group):
        return False
    copy.set_meta("outline", copy.meta("outline") | {"unchanged": unchanged})
    if old.specs:
        copy.set_meta("specs", [ours | theirs for ours, theirs in zip(old.specs, new.specs, strict=True)])
    copy.execute("delete from meta where name in ('effects', 'tallies')")
    copy.set_meta("effects", Part.of(copy).describe_effects())
    return True


def _unchanged_going(copy: Database) -> int:
    """How many of the keys, or rows, that a plan counts as unchanged are among those being planned again."""
    reads = f"select grp from reads where grp in going and idle != {REJECTED}"
    if copy.meta("counts_rows"):
        return int(copy.execute(f"select count(*) from ({reads})")[0][0])
    called = f"select grp from depends where grp in going and kind = {CALLED}"
    idle = f"{reads} union {called} except select grp from changes where grp in going"
    return int(copy.execute(f"select count(*) from ({idle})")[0][0])


def _state_numbers(copy: Database, old: Part, new: Part) -> dict[int, int]:
    """Map each state's number in the `new` plan to its number in the `old`, adding missing states to the `copy`.

    A state that only the new plan writes takes its description from there.
    """
    known, numbers = {state.address: number for number, state in old.states.items()}, {}
    for own, description, codec in new.database.execute("select * from states"):
        address = new.states[own].address
        is_known = address in known
        numbers[own] = known.setdefault(address, len(known) + 1)
        if not is_known or (own in new.effects and numbers[own] not in old.effects):
            copy.execute("insert or replace into states values (?, ?, ?)", numbers[own], description, codec)
    return numbers


def _append(copy: Database, new: Part, states: dict[int, int], last_group: int) -> None:
    ((last_change,),) = copy.execute("select ifnull(max(seq), 0) from changes")
    state = (
        f"case state {' '.join(f'when {own} then {number}' for own, number in states.items())} end"
        if states
        else "0"
    )
    group = f"grp + {last_group}"
    selected = {
        "changes": f"seq + {last_change}, {group}, phase, status, inverts, {state}, key, flags, before, after",
        "reads": f"{group}, idle, {state}, key, digest",
        "sources": f"{group}, key",
        "depends": f"{group}, owner, kind, {state}, key",
    } | ({"passed": "label, key"} if new.outline.optional_meta("source") else {})
    for table, columns in selected.items():
        places = ", ".join("?" * len(columns.split(", ")))
        copy.execute_many(
            f"insert into {table} values ({places})", new.database.stream(f"select {columns} from {table}")
        )


def _reaches_old_groups(copy: Database, last_group: int) -> bool:
    """Whether the changes just merged into a plan, the groups after `last_group`, share rows with the older ones.

    Only a group that has gone beyond its own key can share a row. Two that contest a key's rows count too.
    """
    has_reached = copy.execute("select 1 from sources limit 1")
    return bool((has_reached and copy.execute(_SHARED_ROW, last_group)) or copy.execute(CONTESTED_KEYS))
