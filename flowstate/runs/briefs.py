"""Small summaries of the files that hold planned changes, so that a preview need not fetch every change.

A part is the changes planned for one key range. Its brief is all that a preview and the checks before a write need of
it, in a file whose size does not grow with its keys.
"""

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

# How many sample changes a brief keeps for each state and effect: create, update or delete.
_SAMPLE = 10

# The names of the codecs that read a state's values before and after.
CodecNames = list[str | None]


def record_tallies(part: Part, tallies: Mapping[int, tuple[CodecNames, Iterable[Tally]]]) -> None:
    """Save in a plan's file how many keys change each field, so that a preview need not go through all the changes."""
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
    """Load from a plan's file how many keys of a state change each field.

    None unless those counts were saved, and were made by codecs with these `names`.
    """
    for number, recorded_names, own in part.outline.optional_meta("tallies") or ():
        if (number, recorded_names) == (state, names):
            return [
                Tally(tuple(path), change, tuple(types) or None, _change(part, first), keys)
                for path, change, types, first, keys in own
            ]
    return None


def brief_of(part: Part) -> Parcel:
    """Build a small summary of a file of planned changes: its metadata, its counts, and a few sample changes."""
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
    """Prepare a worker's newly planned changes to be handed over, by attaching a small summary of them.

    It also renumbers the changes in writing order, so that their file can be kept on the cluster as it is.
    """
    brief = brief_of(part)
    number_in_writing_order(part.database)
    return replace(part, brief=brief)


def _change(part: Part, seq: int) -> Change:
    return from_row(part.outline.execute(f"select {COLUMNS} from changes where seq = ?", seq)[0])
