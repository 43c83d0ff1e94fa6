"""`history --stat`: a run's changes, counted by field."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from flowstate.errors import DecodeError
from flowstate.flow.keys import Key
from flowstate.flow.yson import Value
from flowstate.runs import briefs
from flowstate.runs.change import Change
from flowstate.runs.part import Part
from flowstate.runs.record import RunRecord
from flowstate.runs.tallies import Tallies, Tally
from flowstate.storage import paging
from flowstate.values import codecs, field_changes
from flowstate.values.codec import Codec
from flowstate.values.field_changes import RETYPED, FieldChange

ChangeKind = Literal["added", "removed", "changed", "retyped"]
# The codecs of a state's values before and after, by its number in the run. None is a codec that nobody named.
Sides = Mapping[int, tuple[Codec | None, Codec | None]]


@dataclass(frozen=True)
class FieldStat:
    """How many `keys` of a plan or a run have one kind of `change` to one `field`, with an `example`.

    The field "" is the whole value.
    """

    state: str
    field: str
    change: ChangeKind
    keys: int
    example: Key


def tallies(run: RunRecord, sides: Sides, is_exact: bool) -> Iterator[Tally]:
    """Count a run's changes by field: state by state, and the commonest first.

    It reads every change that planning has not counted.

    Unless it `is_exact`, it adds up what the parts have counted, where a key may count twice among rare fields.
    """
    for number in run.effects:
        (old, new), total = sides[number], Tallies()
        for journal, own in run.places(number):
            part = journal.part
            known = _known(part, own, old, new, is_exact) if own in part.effects else []
            for tally in known or ():
                first = next(run.numbered(journal, [tally.first]))
                total.merge(replace(tally, path=_own_path(tally, old, new), first=first))
            changes = run.numbered(journal, journal.effective(own) if known is None else ())
            for page in paging.in_pages(changes, attrgetter("size")):
                for change, fields in zip(page, _differences(page, old, new), strict=True):
                    total.add(change, fields)
        yield from total


def codec_names(*sides: Codec | None) -> briefs.CodecNames:
    return [codec.name if codec else None for codec in sides]


def _known(
    part: Part, state: int, old: Codec | None, new: Codec | None, is_exact: bool
) -> Iterable[Tally] | None:
    codec, counted = part.counted.get(state, (None, None))
    if counted is not None and old is new is codec:
        return counted
    return None if is_exact else briefs.recorded_tallies(part, state, codec_names(old, new))


def _own_path(tally: Tally, old: Codec | None, new: Codec | None) -> tuple[Value, ...]:
    """The path of a changed field, with its protobuf map keys marked as MessageKeys so that it prints correctly.

    A run's file does not keep those marks, so the path is found again in the first change that has it.
    """
    if not (new and new.has_schema and any(isinstance(step, str) and "." in step for step in tally.path)):
        return tally.path
    paths = (path[: len(tally.path)] for path, _, _ in next(_differences([tally.first], old, new)))
    return next((path for path in paths if path == tally.path), tally.path)


def _differences(
    changes: Sequence[Change], old: Codec | None, new: Codec | None
) -> Iterator[list[FieldChange]]:
    """For each change, the fields that differ between its old and new value. Empty if the two cannot be compared."""
    is_named, old, new = new is not None, old or codecs.YSON, new or codecs.YSON
    are_compared = [
        old.name == new.name != "raw" and type(change.before) is type(change.after) is bytes
        for change in changes
    ]
    pairs: list[Value] = list(itertools.compress(changes, are_compared))
    values = zip(
        old.decode_each([pair.before for pair in pairs]),
        new.decode_each([pair.after for pair in pairs]),
        strict=True,
    )
    for is_compared in are_compared:
        found: list[FieldChange] = []
        if is_compared:
            before, after = next(values)
            if type(before) is not DecodeError and type(after) is not DecodeError:
                field_changes.find(new.by_field(before), new.by_field(after), (), found)
            elif is_named and type(after) is not DecodeError:
                found.append(((), RETYPED, (f"bytes that are not {new.name}", new.name)))
        elif old.name != new.name:
            found.append(((), RETYPED, (old.name, new.name)))
        yield found
