"""A whole run as it is stored: its metadata, the changes and the progress of each key range, and their totals."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flowstate.errors import RefusedError
from flowstate.flow.yson import Value
from flowstate.runs.change import DONE, KEPT, PENDING, SENT, Change
from flowstate.runs.header import Header
from flowstate.runs.journal import Journal
from flowstate.runs.part import OtherSchema, Part
from flowstate.runs.specs import Outline
from flowstate.runs.standing import Standing, overall_status
from flowstate.states.state import StateSpec
from flowstate.summary import Status, Summary

# The step between the run-wide numbers of two parts' changes. It is above the number of any change in one part.
_PART_SIZE = 2**40


def labels_of(states: Iterable[StateSpec]) -> tuple[str, ...]:
    """The names to show for some states, once each even if several describe the same stored rows."""
    return tuple({state.address: state.label for state in states}.values())


@dataclass(eq=False)
class RunRecord:
    """A whole run, opened: its metadata, and for each of its key ranges a journal of the changes and their progress.

    Most runs have one such range, or part. Each part numbers its own states and changes: here they are numbered across
    all. A run that `is_draft` has only just been planned.

    A forgotten run has no journals, but keeps its `last_status` and, unless an older release forgot it, how many
    changes of each part were `last_sent`.
    """

    header: Header
    journals: Sequence[Journal]
    is_draft: bool = False
    last_status: Status | None = None
    last_sent: Sequence[int] | None = None

    @classmethod
    def draft(cls, parts: Sequence[Part]) -> RunRecord:
        return cls(parts[0].header, list(map(Journal, parts)), is_draft=True)

    @property
    def id(self) -> str:
        return self.header.id

    @cached_property
    def parts(self) -> list[Part]:
        return [journal.part for journal in self.journals]

    def without_idle_reads(self) -> RunRecord:
        """A copy of a new plan that checks no conflicts on the keys that it passed over, which may be most of them."""
        return RunRecord.draft([replace(part, drops_idle_reads=True) for part in self.parts])

    def with_parts(self, fresh: Mapping[int, Part]) -> RunRecord:
        """A copy of an unwritten run, with `fresh` changes in place of those of some key ranges, by their numbers."""
        journals = [Journal(fresh[at]) if at in fresh else old for at, old in enumerate(self.journals)]
        return RunRecord(self.header, journals)

    def close(self) -> None:
        for journal in self.journals:
            journal.close()

    @property
    def is_forgotten(self) -> bool:
        return not self.journals

    def check_has_data(self) -> None:
        if self.is_forgotten:
            raise RefusedError(
                f"Run {self.id} was forgotten, so its values are gone. It cannot be applied or undone."
            )

    def check_is_whole(self) -> None:
        """Raise if SQLite finds one of the run's files damaged, so that no copy of it passes for a backup."""
        for journal in () if self.is_draft else self.journals:
            if (verdict := journal.database.execute("pragma quick_check(1)")[0][0]) != "ok":
                raise journal.database.damaged(" ".join(verdict.split()))

    # What it is

    @cached_property
    def _numbers(self) -> list[dict[int, int]]:
        """For each of the run's files, a map from that file's numbers for states to the run-wide ones."""
        found: dict[str, int] = {}
        return [
            {own: found.setdefault(state.address, len(found) + 1) for own, state in part.states.items()}
            for part in self.parts
        ]

    def places(self, state: int) -> list[tuple[Journal, int]]:
        """Where a state appears in the run: the journal of each key range that has it, and its number for the state.

        The ranges that change the state come first.
        """
        found = [
            (journal, own)
            for journal, numbers in zip(self.journals, self._numbers, strict=True)
            for own, number in numbers.items()
            if number == state
        ]
        return sorted(found, key=lambda place: place[1] not in place[0].part.effects)

    @cached_property
    def states(self) -> dict[int, StateSpec]:
        numbers = sorted({number for numbers in self._numbers for number in numbers.values()})
        return {
            number: first.part.states[own] for number in numbers for first, own in self.places(number)[:1]
        }

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(state for part in self.parts for state in part.states.values())

    @property
    def written_states(self) -> list[StateSpec]:
        return [self.states[number] for number in self.effects]

    def codec_description(self, state: int) -> Value:
        journal, own = self.places(state)[0]
        return journal.part.codec_description(own)

    @cached_property
    def specs(self) -> list[Outline]:
        """How each pipeline spec that the run was made for defines its states. Empty if it used only the live spec."""
        by_spec = zip(*(part.specs for part in self.parts), strict=True)
        return [{name: said for own in outlines for name, said in own.items()} for outlines in by_spec]

    @property
    def other_schema(self) -> OtherSchema | None:
        return self.parts[0].other_schema

    @property
    def remarks(self) -> list[str]:
        return list(dict.fromkeys(remark for part in self.parts for remark in part.remarks))

    @property
    def shares_rows(self) -> bool:
        return any(part.shares_rows for part in self.parts)

    # How much it does, and has done

    @cached_property
    def effects(self) -> dict[int, tuple[int, ...]]:
        """How many rows the run creates, updates and deletes, by the number of each state that it changes."""
        found = {
            state: [one.part.effects[own] for one, own in self.places(state) if own in one.part.effects]
            for state in self.states
        }
        return {
            state: tuple(map(sum, zip(*counts, strict=True))) for state, counts in found.items() if counts
        }

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def status(self) -> Status:
        """How far the run is written: "planned", "unfinished" or "applied". Only a History knows if it is undone."""
        return self.last_status or overall_status(journal.status for journal in self.journals)

    @property
    def standing(self) -> Standing:
        return Standing.overall([journal.standing for journal in self.journals])

    def sent_by_part(self) -> Sequence[int] | None:
        """How many changes may have been written in each of the run's key ranges. None if that is no longer known."""
        return self.last_sent if self.is_forgotten else [journal.standing.sent for journal in self.journals]

    def confirmed(self, standing: Standing, conflicts: int = 0) -> Summary:
        """The summary to report of a run that has come as far as `standing`: the rows written, and those in doubt."""
        created, updated, deleted = standing.by_effect(DONE)
        unchanged, in_doubt = self._unchanged + standing.total(KEPT), standing.total(SENT)
        return Summary(self.id, standing.status, created, updated, deleted, unchanged, conflicts, in_doubt)

    def remaining(self) -> Summary:
        """A summary of what applying the run would still write: how many rows it would create, update and delete."""
        created, updated, deleted = self.standing.by_effect(*PENDING)
        run, status = (None, None) if self.is_draft else (self.id, self.status)
        return Summary(run, status, created, updated, deleted, self._unchanged)

    @property
    def _unchanged(self) -> int:
        return sum(part.unchanged for part in self.parts)

    # Its changes

    def numbered(self, journal: Journal, changes: Iterable[Change]) -> Iterator[Change]:
        """Renumber changes, and their states, from the numbering of one key range's `journal` to the whole run's."""
        if (index := self.journals.index(journal)) == 0:
            return iter(changes)
        start, numbers = index * _PART_SIZE, self._numbers[index]
        return (replace(change, seq=start + change.seq, state=numbers[change.state]) for change in changes)

    def effective(self) -> Iterator[Change]:
        """All the run's changes, except those of an undo whose rows already held the value to put back."""
        return itertools.chain.from_iterable(self.numbered(one, one.effective()) for one in self.journals)

    def sample(self, count: int) -> list[Change]:
        """Up to `count` of the run's changes to preview, spread over its states and its creates, updates, deletes."""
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
        for journal, own in self.places(state):
            if own in journal.part.effects and journal.part.effects[own][effect]:
                yield from self.numbered(journal, journal.part.first_changes(own, effect, count))
