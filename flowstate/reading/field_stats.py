"""`history --stat`: a run's changes, counted by field."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from flowstate.errors import DecodeError
from flowstate.flow.keys import Key
from flowstate.flow.yson import Value
from flowstate.states.state import StateSpec
from flowstate.storage import paging
from flowstate.values import codecs, field_changes
from flowstate.values.codec import Codec
from flowstate.values.field_changes import ADDED, CHANGED, REMOVED, RETYPED, FieldChange
from flowstate.writing.change import Change
from flowstate.writing.run_file import RunFile

_MOST_FIELDS = 100

# The codecs of a state's values before and after, by its number in the run. None is a codec that nobody named.
Sides = Callable[[int], tuple[Codec | None, Codec | None]]


@dataclass(frozen=True)
class FieldStat:
    """In how many `keys` a run has `added`, `removed`, `changed` or `retyped` a field. "" is the whole value."""

    state: str
    field: str
    change: str
    keys: int
    example: Key


@dataclass
class Tally:
    """The keys with one kind of change to one field: how many, the first, and its types if they change."""

    path: tuple[Value, ...]
    change: str
    types: tuple[str, str] | None
    first: Change
    keys: int = 0


def tallies(run: RunFile, sides: Sides) -> list[Tally]:
    """By state, and then with the commonest first. It reads every change."""
    counters = {number: _Counter(run.states[number], *sides(number)) for number in run.effects}
    by_state = attrgetter("state")
    for page in paging.in_pages(run.effective(), attrgetter("size")):
        for number, changes in itertools.groupby(sorted(page, key=by_state), by_state):
            counters[number].add(list(changes))
    return [
        tally
        for counter in counters.values()
        for tally in sorted(counter.tallies.values(), key=lambda tally: -tally.keys)
    ]


class _Counter:
    """The tallies of one state."""

    def __init__(self, state: StateSpec, old: Codec | None, new: Codec | None) -> None:
        self.tallies: dict[tuple[tuple[Value, ...], str], Tally] = {}
        self._state = state
        self._codecs = old or codecs.YSON, new or codecs.YSON
        self._is_named = new is not None
        self._paths: set[tuple[Value, ...]] = {()}

    def add(self, changes: Sequence[Change]) -> None:
        for change, found in zip(changes, self._differences(changes), strict=True):
            counted: list[Tally] = []
            for path, kind, types in found or [((), CHANGED, None)]:
                if (tally := self.tallies.get((path, kind))) is None:
                    tally = self._new_tally(path, kind, types, change)
                if len(found) < 2 or not any(tally is other for other in counted):
                    tally.keys += 1
                    counted.append(tally)

    def _new_tally(
        self, path: tuple[Value, ...], kind: str, types: tuple[str, str] | None, change: Change
    ) -> Tally:
        """Past the first hundred, a field counts as a change of its parent; and so on up, if those are as many."""
        if path not in self._paths and len(self._paths) > _MOST_FIELDS:
            path, kind, types = path[:-1], CHANGED, None
            while path not in self._paths and len(self._paths) > 2 * _MOST_FIELDS:
                path = path[:-1]
        self._paths.add(path)
        return self.tallies.setdefault((path, kind), Tally(path, kind, types, change))

    def _differences(self, changes: Sequence[Change]) -> Iterator[list[FieldChange]]:
        old_codec, new_codec = self._codecs
        is_comparable = old_codec.name == new_codec.name != "raw"
        pairs = [
            change
            for change in changes
            if is_comparable and type(change.before) is type(change.after) is bytes
        ]
        olds, news = (
            codec.decode_each(list(map(attrgetter(side), pairs)))
            for codec, side in zip(self._codecs, ("before", "after"), strict=True)
        )
        values = zip(olds, news, strict=True)
        for change in changes:
            if change.before is None or change.after is None:
                yield [((), ADDED if change.before is None else REMOVED, None)]
            elif old_codec.name != new_codec.name:
                yield [((), RETYPED, (old_codec.name, new_codec.name))]
            elif is_comparable and type(change.before) is type(change.after) is bytes:
                yield self._fields(*next(values))
            else:
                yield []

    def _fields(self, old: Value, new: Value) -> list[FieldChange]:
        codec, found = self._codecs[1], list[FieldChange]()
        if type(old) is not DecodeError and type(new) is not DecodeError:
            field_changes.find(codec.by_field(old), codec.by_field(new), (), found)
        elif self._is_named and type(new) is not DecodeError:
            found.append(((), RETYPED, (f"bytes that are not {codec.name}", codec.name)))
        return found
