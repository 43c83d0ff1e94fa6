"""The planner of a write to a selection: a value that says what to change, and can plan any range of its keys."""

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
    """A newly planned part, with what the launcher must compare across all the parts.

    `doubts` are warnings that hold if every part has them. `reads_outside` names a key that it read outside
    its range, by the address of each such state. `codecs` are those that its preview will use.
    """

    part: Part
    doubts: Sequence[str] = ()
    reads_outside: Mapping[str, str] = field(default_factory=dict)
    codecs: Codecs = field(default_factory=Codecs, metadata=NOT_SENT)

    def as_sent(self) -> Planned:
        """The copy that a worker sends back. It has field counts and a brief, so a preview need not fetch the part."""
        review.count_for_preview(self.part, self.codecs)
        return replace(self, part=with_brief(self.part))


@dataclass(frozen=True)
class Planner(ABC):
    """A write over the keys that `criteria` select in some `states`. Another process can be told to plan a part."""

    catalog: Catalog
    states: StateSpec | Scope
    criteria: Criteria

    @abstractmethod
    def header(self) -> Header:
        """The run's header. It raises what can be refused before any key is read."""

    @abstractmethod
    def plan(self, header: Header) -> Planned: ...

    def scan(self) -> Scan:
        """The pass over its keys."""
        return Scan(self.catalog, self.states, self.criteria, writes=True)

    def scan_for_new_keys(self) -> Scan | None:
        """The pass that finds the keys that it would select now. None if it takes its keys from elsewhere."""
        return self.scan()

    def code(self) -> list[str]:
        """For people: the expressions and scripts that planning runs."""
        return [f"the condition {self.criteria.where.test}"] if self.criteria.where else []

    def digest_aliases(self) -> Sequence[str]:
        """For a migration: other digests that an earlier run of it may have recorded."""
        return ()

    def check_can_be_cut(self) -> None:  # noqa: B027 - most can.
        """Refuse a write whose parts are sure to depend on each other."""

    def sources(self) -> list[StateSpec]:
        """The states that it reads from end to end."""
        return list(itertools.chain(*self.scan().every_source))

    def seal(self, batch: Batch, header: Header, *remarks: str) -> Part:
        """The finished part. `remarks` are for its preview."""
        keys = self.criteria.part
        return batch.seal(header, [*self.criteria.remarks(), *remarks], keys and keys.describe())

    @property
    def state(self) -> StateSpec:
        return names.one_state(self.states)
