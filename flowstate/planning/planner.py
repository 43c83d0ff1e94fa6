"""What every write of many keys is: a value that says what to change, and can plan any range of its keys."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.runs.header import Header
from flowstate.runs.part import Part
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec


@dataclass(frozen=True)
class Planned:
    """A fresh part, and what can be judged only beside the others.

    `doubts` are warnings that hold if every part has them. `reads_outside` names a key that it read outside
    its range, by the address of each such state.
    """

    part: Part
    doubts: Sequence[str] = ()
    reads_outside: Mapping[str, str] = field(default_factory=dict)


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
