"""Checks that keep a plan from writing timers which would stop a Flow job from starting."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from flowstate import clock
from flowstate.errors import RefusedError, TimerIdError
from flowstate.flow import order, text, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import warn
from flowstate.runs.journal import Journal
from flowstate.runs.part import Part
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.states.timer_state import STREAM, TRIGGER
from flowstate.storage import paging
from flowstate.storage.database import Database
from flowstate.values import times


def keep_moves_together(draft: Database, timers: Sequence[int]) -> bool:
    """Make sure that each moved timer's removal and its new row are committed in the same transaction.

    Were only one of them written, there would be two timers with one id, or none. A pair gets a group of changes of its
    own, unless it is in one unsplit group already. Returns whether any pair did.
    """
    draft.execute("create temp table ends (name blob, seq integer, grp integer, is_new integer)")
    among = f"state in ({', '.join(map(str, timers))})"
    if not draft.execute(f"select 1 from changes where {among} and before is null limit 1"):
        return False
    ends = draft.stream(
        f"select key, before, after, seq, grp from changes where {among} and (before is null or after is null)"
    )
    draft.execute_many(
        "insert into ends values (?, ?, ?, ?)",
        (
            (_name(order.decode(key)[1], yson.loads(old or new)), seq, group, old is None)
            for key, old, new, seq, group in ends
        ),
    )
    draft.execute("create index temp.ends_by_name on ends (name)")
    parted = (
        "select name from ends group by name "
        "having min(is_new) < max(is_new) and (min(grp) < max(grp) or min(grp) in split)"
    )
    ((last,),) = draft.execute(
        "select max(ifnull((select max(grp) from changes), 0), ifnull((select max(grp) from reads), 0))"
    )
    has_moved = False
    for group, (name,) in enumerate(draft.stream(parted), last + 1):
        draft.execute(
            "update changes set grp = ? where seq in (select seq from ends where name = ?)", group, name
        )
        has_moved = True
    return has_moved


def check_timers(journal: Journal, catalog: Catalog, knows_streams: bool = True) -> None:
    """Refuse a run that has yet to write timers which are paged, are on an unknown stream, or repeat another's id.

    `knows_streams` is False before a release: the live spec lacks the streams of a run made for the next one.
    """
    part = journal.part
    for number, state in part.states.items():
        if state.is_timers and number in part.effects:
            catalog.sees_timers(state.computation, writes=True)
            if any(part.effects[number][:2]):
                with contextlib.closing(Database.scratch(_SCHEMA)) as names:
                    _check_streams(journal, number, catalog, names, knows_streams)
                    _check_ids(state, catalog, names)


def check_ids_across(parts: Iterable[Part]) -> None:
    """Refuse a plan in which two key ranges write timers with the same stream and id. Neither can see the other's."""
    with contextlib.closing(
        Database.scratch("create table timers (name blob primary key, key blob);")
    ) as names:
        for part in parts:
            for number in (number for number in part.effects if part.states[number].is_timers):
                state = part.states[number]
                for change in Journal(part).pending_in(number):
                    if isinstance(change.after, bytes):
                        name = _name(order.decode(change.key)[1], yson.loads(change.after))
                        name = order.encode([state.computation]) + name
                        for (other,) in names.execute("select key from timers where name = ?", name):
                            raise _second_timer(state, change.key, state.name_key(order.decode(other)))
                        names.execute("insert into timers values (?, ?)", name, change.key)


def check_not_in_the_future(
    catalog: Catalog, state: StateSpec, key: StoredKey, stream: Value, seconds: int
) -> None:
    """Refuse a timer's new trigger time if it is in the future and its stream is swift, which Flow forbids."""
    declared = catalog.timer_streams(state.computation).get(stream)
    if declared and declared.is_swift and seconds > clock.now():
        raise RefusedError(
            f'{state.name_key(key)} is on the swift stream "{stream}", whose triggers may not be in the future. '
            f"{times.describe(seconds)} would stop its job."
        )


# For each row that the run changes: the stream and id (`_name`) of the timer that `was` there, and of the new one.
_SCHEMA = (
    "create table timers (key blob primary key, was blob, name blob); create index by_name on timers (name);"
)


def _check_streams(
    journal: Journal, number: int, catalog: Catalog, names: Database, knows_streams: bool
) -> None:
    """Check that each timer which a run will write is on a declared stream that allows its trigger time.

    It also records in `names` the stream and id of each row's old and new timer, for the check of duplicates.
    """
    header, state, unknown = journal.part.header, journal.part.states[number], None
    streams = catalog.timer_streams(state.computation)
    puts_back = header.undoes or header.command in ("restore", "move")
    for change in journal.pending_in(number):
        key = order.decode(change.key)
        old, new = (
            yson.loads(side) if isinstance(side, bytes) else None for side in (change.before, change.after)
        )
        names.execute(
            "insert into timers values (?, ?, ?)",
            change.key,
            *(None if side is None else _name(key[1], side) for side in (old, new)),
        )
        if old and new and old.get(TRIGGER) != new.get(TRIGGER) and not puts_back:
            check_not_in_the_future(catalog, state, key, new.get(STREAM), new.get(TRIGGER) or 0)
        if knows_streams and new is not None and new.get(STREAM) not in streams and unknown is None:
            unknown = f"{state.name_key(key)} is on the stream {text.one_line(new.get(STREAM))}, which the spec lacks"
    if unknown and header.undoes:  # An undo must work on either side of a rollback.
        warn(f"{unknown}. Its job will not start until the spec has it again.")
    elif unknown:
        raise RefusedError(f"{unknown}, so its job would not start. Clear that timer, or leave it out.")


def _check_ids(state: StateSpec, catalog: Catalog, names: Database) -> None:
    """Refuse a run that would leave two timers with the same stream and id. `names` lists the run's timer changes.

    The stored timers are searched only if the run adds an id, and not for one that it only moves or reschedules.
    """
    names.execute("create index by_old_name on timers (was)")
    names.execute(
        "create table new as select name, key, count(*) - (select count(*) from timers o where o.was = t.name) more "
        "from timers t where name is not null group by name having more > 0"
    )
    names.execute("create index new_by_name on new (name)")
    for (key,) in names.execute(
        "select key from new where more > 1 or name in (select was from timers) limit 1"
    ):
        raise _second_timer(state, key, "another that this run writes")
    if not names.execute("select 1 from new limit 1"):
        return
    for rows in paging.scan(catalog.store, state.table, state.span()):
        for row in rows:
            for (key,) in names.execute("select key from new where name = ?", _name(row["message_id"], row)):
                if key != order.encode(state.key_of(row)):
                    raise _second_timer(state, key, state.name_key(state.key_of(row)))


def _second_timer(state: StateSpec, key: bytes, other: str) -> TimerIdError:
    return TimerIdError(
        f"{state.name_key(order.decode(key))} would have the stream and the id of {other}, and two such timers "
        "abort the worker. Clear one of them first."
    )


def _name(message_id: Value, fields: Value) -> bytes:
    """A timer's identity, as bytes: its stream and message id, which no two timers of a computation may share."""
    return order.encode([fields.get(STREAM), message_id])
