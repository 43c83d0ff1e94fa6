"""The base class of the planners, which work out the changes of a write command, and the result that they return."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.reading import review
from flowstate.runs.briefs import with_brief
from flowstate.runs.header import Header
from flowstate.runs.part import Part
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.values.codecs import Codecs
from flowstate.workers.task import NOT_SENT


@dataclass(frozen=True)
class Planned:
    """The result of planning one key range: its changes, and what must be compared with the other ranges' results.

    `doubts` are warnings to give only if every range has them. `reads_outside` names a key that was read outside the
    range, by the address of each such state. `codecs` are those that the preview will use.
    """

    part: Part
    doubts: Sequence[str] = ()
    reads_outside: Mapping[str, str] = field(default_factory=dict)
    codecs: Codecs = field(default_factory=Codecs, metadata=NOT_SENT)

    def as_sent(self) -> Planned:
        """The form of a planning result that a worker sends back: with field counts and a small sample of changes.

        A preview can then be shown without fetching all the changes.
        """
        review.count_for_preview(self.part, self.codecs)
        return replace(self, part=with_brief(self.part))


@dataclass(frozen=True)
class Planner(ABC):
    """The base of the objects that work out a write command's changes, for the keys that `criteria` select.

    A planner is plain data, so it can be sent to another process to plan one range of the keys.
    """

    catalog: Catalog
    states: StateSpec | Scope
    criteria: Criteria

    @abstractmethod
    def header(self) -> Header:
        """Build the header that describes the planned run. Raises for whatever can be refused before a key is read."""

    @abstractmethod
    def plan(self, header: Header) -> Planned: ...

    def scan(self) -> Scan:
        """The scan that reads the keys which this write selects."""
        return Scan(self.catalog, self.states, self.criteria, writes=True)

    def scan_for_new_keys(self) -> Scan | None:
        """The scan that finds the keys which this write would select now, for bringing an older plan up to date.

        None if the keys come from elsewhere, such as an imported file.
        """
        return self.scan()

    def code(self) -> list[str]:
        """Descriptions, to show the user, of the expressions and scripts that planning this write will run."""
        return [f"the condition {self.criteria.where.test}"] if self.criteria.where else []

    def digest_aliases(self) -> Sequence[str]:
        """Other digests by which an earlier run may have recorded this same migration, for detecting a repeat."""
        return ()

    def check_can_be_cut(self) -> None:  # noqa: B027 - most writes can be cut.
        """Refuse to divide this write into parallel key ranges if they are sure to depend on each other."""

    def sources(self) -> list[StateSpec]:
        """The states whose tables this write scans, which decide where its keys are cut into ranges."""
        return list(itertools.chain(*self.scan().every_source))

    def seal(self, batch: Batch, header: Header, *remarks: str) -> Part:
        """Finish planning, and return the changes that `batch` has collected. `remarks` are lines for the preview."""
        keys = self.criteria.part
        return batch.seal(header, [*self.criteria.remarks(), *remarks], keys and keys.describe())

    @property
    def state(self) -> StateSpec:
        return names.one_state(self.states)
