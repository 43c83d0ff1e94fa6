"""What the writes over a selection have in common, so that each can be planned in parts."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowstate.flow.scope import Scope
from flowstate.planning.once import Once
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.writing.header import Header
from flowstate.writing.run_file import RunFile


class Planned(NamedTuple):
    """A fresh part, and what can be judged only beside the others.

    `doubts` are warnings that hold if every part has them. `reads_outside` names a key that it read outside
    its range, by the address of each such state.
    """

    part: RunFile
    doubts: Sequence[str] = ()
    reads_outside: Mapping[str, str] = {}


@dataclass(frozen=True)
class Planner(ABC):
    """A write over a selection. It is a value, so that another process can be told to plan a part of it."""

    catalog: Catalog
    states: StateSpec | Scope
    criteria: Criteria

    @abstractmethod
    def header(self, once: Once) -> Header:
        """The run's header. It raises what can be refused before any key is read."""

    @abstractmethod
    def scan(self) -> Scan: ...

    @abstractmethod
    def plan(self, header: Header) -> Planned: ...

    def check_can_be_cut(self) -> None:  # noqa: B027 - most can.
        """Refuse a write whose parts are sure to depend on each other."""

    def sources(self) -> list[StateSpec]:
        """The states that it reads from end to end."""
        return list(itertools.chain(*self.scan().every_source))

    @property
    def state(self) -> StateSpec:
        return names.one_state(self.states)
