"""Checks that the key ranges of a parallel migration can run in any order: none reads what another writes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from flowstate.errors import RefusedError
from flowstate.flow import order
from flowstate.flow.keys import KeySchema
from flowstate.reporting import spelled
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.selecting.key_range import KeyRange
from flowstate.states.state import StateSpec
from flowstate.values import key_text

# How a list begins when it is encoded. A timer's key is a list that begins with its owner's.
_LIST = order.encode_prefix([])


def dependent_parts(reason: str) -> RefusedError:
    """The error that refuses a parallel write because its key ranges depend on each other."""
    return RefusedError(
        f"{reason} The parts of a run must not depend on each other, so nothing was written.\n"
        + spelled(
            "Run it without jobs=. As an operation, give it jobs=1.",
            "Run it without --jobs. With --operation, give it --jobs 1.",
        )
    )


def check_writes_inside(part: Part, keys: KeyRange, schema: KeySchema) -> None:
    """Refuse the changes planned for one key range if any is outside those `keys`, or under another key `schema`."""
    for number in part.effects:
        if name := _key_outside(part, "changes", number, keys, schema):
            raise dependent_parts(f"The migration writes {name}, outside the keys of its part.")


def reads_outside(
    part: Part, keys: KeyRange, schema: KeySchema, timer_owners: Mapping[StateSpec, Iterable[bytes]]
) -> dict[str, str]:
    """Find the states in which the plan for one key range read keys outside that range.

    Returns the name of one such key, by each state's address. Looking at the timers of a key that has none leaves no
    read, so `timer_owners` has the lowest and the highest key whose timers were looked at.
    """
    start, end = keys.encoded(schema)
    found = {
        state.address: f"the timers of {state.computation} {key_text.line(state.key, order.decode(owner))}"
        for state, owners in timer_owners.items()
        for owner in owners
        if state.key != schema or not start <= owner < end
    }
    for number, state in part.states.items():
        if name := _key_outside(part, "reads", number, keys, schema):
            found[state.address] = name
    return found


def check_independent(run: RunRecord, read_outside: Mapping[str, str]) -> None:
    """Refuse a run in which one key range may read what another writes, or two may bring in timers with one id."""
    for state in run.written_states:
        if name := read_outside.get(state.address):
            raise dependent_parts(
                f"The migration reads {name}, outside the keys of its part, and it also writes {state.label}."
            )
    # No two timers may share an id. Each part sees only the stored ones, and those that it brings itself.
    timers = {
        run.states[number].label: counts
        for number, counts in run.effects.items()
        if run.states[number].is_timers
    }
    for target in (
        label
        for label, (created, _, _) in timers.items()
        if created and len(run.parts) > 1 and run.header.migration
    ):
        if (
            len(
                sources := [label for label, (_, _, deleted) in timers.items() if deleted and label != target]
            )
            > 1
        ):
            raise dependent_parts(
                f"The migration may bring timers of both {' and '.join(sources[:2])} to {target}."
            )


def _key_outside(part: Part, table: str, number: int, keys: KeyRange, schema: KeySchema) -> str | None:
    state = part.states[number]
    start, end = keys.encoded(schema) if state.key == schema else (b"", b"")
    bounds = (_LIST + start, _LIST + end) if state.is_timers else (start, end)
    statement = f"select key from {table} where state = ? and (key < ? or key >= ?) limit 1"
    return next(
        (state.name_key(order.decode(key)) for (key,) in part.database.execute(statement, number, *bounds)),
        None,
    )
