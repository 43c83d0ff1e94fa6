"""A part's brief: all that a preview and the guards need of it, in a file whose size does not grow with its keys."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from flowstate.runs.change import Change
from flowstate.runs.change_rows import COLUMNS, from_row, to_row
from flowstate.runs.part import FORMAT, Part, number_in_writing_order
from flowstate.runs.standing import EFFECTS
from flowstate.runs.tallies import Tally
from flowstate.storage.database import Database
from flowstate.storage.parcel import Parcel

# The changes that a brief has of each state and effect.
_SAMPLE = 10

# The names of the codecs that read a state's values before and after.
CodecNames = list[str | None]


def record_tallies(part: Part, tallies: Mapping[int, tuple[CodecNames, Iterable[Tally]]]) -> None:
    """Write into a part what it does to each field, so that no reader need go through its changes."""
    described = [
        [
            state,
            names,
            [[list(one.path), one.change, list(one.types or ()), one.first.seq, one.keys] for one in own],
        ]
        for state, (names, own) in tallies.items()
    ]
    part.database.set_meta("tallies", described)


def recorded_tallies(part: Part, state: int, names: CodecNames) -> list[Tally] | None:
    """A state's counts by field, if they were recorded, and with the same kinds of codec."""
    for number, recorded_names, own in part.outline.optional_meta("tallies") or ():
        if (number, recorded_names) == (state, names):
            return [
                Tally(tuple(path), change, tuple(types) or None, _change(part, first), keys)
                for path, change, types, first, keys in own
            ]
    return None


def brief_of(part: Part) -> Parcel:
    brief = Database.scratch(FORMAT.schema)
    brief.execute_many(
        "insert into meta values (?, ?)", part.outline.execute("select * from meta where name != 'recipe'")
    )
    brief.execute_many("insert into states values (?, ?, ?)", part.outline.execute("select * from states"))
    brief.set_meta("effects", part.describe_effects())
    changes = [
        change
        for state, counts in part.effects.items()
        for effect in range(len(EFFECTS))
        for change in (part.first_changes(state, effect, _SAMPLE) if counts[effect] else ())
    ]
    for _, _, own in part.outline.optional_meta("tallies") or ():
        changes += (_change(part, first) for *_, first, _ in own)
    statement = f"insert or ignore into changes (phase, {COLUMNS}) values (0, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    brief.execute_many(statement, map(to_row, changes))
    brief.set_version(part.version)
    brief.commit()
    return Parcel(FORMAT, opened=brief)


def with_brief(part: Part) -> Part:
    """A fresh part as a worker hands it over: with its brief, and ready for a shared home as it is."""
    brief = brief_of(part)
    number_in_writing_order(part.database)
    return replace(part, brief=brief)


def _change(part: Part, seq: int) -> Change:
    return from_row(part.outline.execute(f"select {COLUMNS} from changes where seq = ?", seq)[0])
