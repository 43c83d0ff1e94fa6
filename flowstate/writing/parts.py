"""A run as a whole: its parts, and what they add up to."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from flowstate.errors import RefusedError
from flowstate.flow.yson import Value
from flowstate.states.state import StateSpec
from flowstate.writing.change import DONE, KEPT, SENT, Change
from flowstate.writing.counts import PENDING, Counts
from flowstate.writing.header import Header
from flowstate.writing.run_file import UNFINISHED, OtherSchema, RunFile
from flowstate.writing.specs import Outline
from flowstate.writing.summary import Summary

# Above the number of any change in one part.
_PART_SIZE = 2**40


def overall_status(statuses: Iterable[str]) -> str:
    """A run is planned or applied only if all its parts are."""
    first, *others = set(statuses)
    return UNFINISHED if others else first


class Parts:
    """The files of a run, one for each of its key ranges. Most runs have one.

    Each file numbers its own states and changes. Those that this class gives are numbered across the run.
    """

    def __init__(self, files: Sequence[RunFile], header: Header | None = None) -> None:
        self.files = list(files)
        self.header = header or files[0].header
        self.id = self.header.id
        self.is_draft = files[0].is_draft

    def close(self) -> None:
        for part in self.files:
            part.close()

    @property
    def status(self) -> str:
        """Planned, unfinished or applied. Whether a run is undone is for its home to say."""
        return overall_status(part.status for part in self.files)

    def set_status(self, status: str) -> None:
        for part in self.files:
            if part.status != status:
                part.set_status(status)

    @property
    def is_forgotten(self) -> bool:
        return self.files[0].is_forgotten

    def check_has_data(self) -> None:
        if self.is_forgotten:
            raise RefusedError(
                f"Run {self.id} was forgotten, so its values are gone. It cannot be applied or undone."
            )

    # What it is

    @cached_property
    def _numbers(self) -> list[dict[int, int]]:
        """For each part, the run's number for each of its own states."""
        found: dict[str, int] = {}
        return [
            {own: found.setdefault(state.address, len(found) + 1) for own, state in part.states.items()}
            for part in self.files
        ]

    def places(self, state: int) -> list[tuple[RunFile, int]]:
        """The parts that know a state, each with its own number for it. Those that change it come first."""
        found = [
            (part, own)
            for part, numbers in zip(self.files, self._numbers, strict=True)
            for own, number in numbers.items()
            if number == state
        ]
        return sorted(found, key=lambda place: place[1] not in place[0].effects)

    @cached_property
    def states(self) -> dict[int, StateSpec]:
        numbers = sorted({number for numbers in self._numbers for number in numbers.values()})
        return {number: part.states[own] for number in numbers for part, own in self.places(number)[:1]}

    @property
    def labels(self) -> tuple[str, ...]:
        by_address = {state.address: state.label for part in self.files for state in part.states.values()}
        return tuple(by_address.values())

    @property
    def written_states(self) -> list[StateSpec]:
        return [self.states[number] for number in self.effects]

    def codec_description(self, state: int) -> Value:
        part, own = self.places(state)[0]
        return part.codec_description(own)

    @cached_property
    def specs(self) -> list[Outline]:
        """What each spec that it was made for says of its states. Empty if there was only the live one."""
        by_spec = zip(*(part.specs for part in self.files), strict=True)
        return [{name: said for own in outlines for name, said in own.items()} for outlines in by_spec]

    @property
    def other_schema(self) -> OtherSchema | None:
        return self.files[0].other_schema

    @property
    def remarks(self) -> list[str]:
        return list(dict.fromkeys(remark for part in self.files for remark in part.remarks))

    @property
    def shares_rows(self) -> bool:
        return any(part.notes.shares_rows for part in self.files)

    # How much it does, and has done

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """Created, updated and deleted rows, for each state that has changes."""
        found = {
            state: [part.effects[own] for part, own in self.places(state) if own in part.effects]
            for state in self.states
        }
        return {
            state: tuple(map(sum, zip(*counts, strict=True))) for state, counts in found.items() if counts
        }

    @property
    def size(self) -> int:
        return sum(part.size for part in self.files)

    def counts(self) -> Counts:
        return Counts.of(row for part in self.files for row in part.counts().describe())

    def sent_by_part(self) -> list[int]:
        return [part.counts().sent for part in self.files]

    @property
    def sent_when_forgotten(self) -> list[int] | None:
        """`sent_by_part` of a forgotten run. An older release did not keep it."""
        sent: list[int] | None = self.files[0].brief.optional_meta("sent")
        return sent

    def confirmed(self, conflicts: int = 0) -> Summary:
        """What the store has confirmed."""
        counts = self.counts()
        created, updated, deleted = counts.by_effect(DONE)
        unchanged = self._unchanged + counts.total(KEPT)
        return Summary(
            self.id, self.status, created, updated, deleted, unchanged, conflicts, counts.total(SENT)
        )

    def remaining(self) -> Summary:
        """What applying the run would write."""
        created, updated, deleted = self.counts().by_effect(*PENDING)
        run, status = (None, None) if self.is_draft else (self.id, self.status)
        return Summary(run, status, created, updated, deleted, self._unchanged)

    @property
    def _unchanged(self) -> int:
        return sum(part.notes.unchanged for part in self.files)

    # Its changes

    def numbered(self, part: RunFile, changes: Iterable[Change]) -> Iterator[Change]:
        """Some changes of one part, as the run numbers them."""
        if (index := self.files.index(part)) == 0:
            return iter(changes)
        start, numbers = index * _PART_SIZE, self._numbers[index]
        return (replace(change, seq=start + change.seq, state=numbers[change.state]) for change in changes)

    def effective(self) -> Iterator[Change]:
        """All but those of an undo that found the old value already there."""
        return itertools.chain.from_iterable(self.numbered(part, part.effective()) for part in self.files)

    def sample(self, count: int) -> list[Change]:
        """Changes from every state, and of every effect, as far as `count` allows."""
        kinds = [
            (state, effect)
            for state, counts in self.effects.items()
            for effect, rows in enumerate(counts)
            if rows
        ][:count]
        each = count if self.size <= count else max(1, count // len(kinds))
        found = [change for kind in kinds for change in itertools.islice(self._of_kind(*kind, each), each)]
        return sorted(found, key=lambda change: change.seq)

    def _of_kind(self, state: int, effect: int, count: int) -> Iterator[Change]:
        for part, own in self.places(state):
            if own in part.effects and part.effects[own][effect]:
                yield from self.numbered(part, part.first_changes(own, effect, count))
