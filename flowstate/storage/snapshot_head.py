"""What a snapshot records besides its rows: where and when it was taken, what it covers, and the pipeline's specs."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.yson import Value
from flowstate.storage.store import Location


@dataclass(frozen=True)
class Manifest:
    """A snapshot's record of itself: which pipeline it was taken from, when, in what run state, and of which states.

    If it `is_partial`, the snapshot holds only the keys that a filter chose; if it `is_sample`, chance chose them.
    """

    origin: Location
    run_state: RunState
    coverage: Scope
    has_paged_timers: bool = False
    is_demo: bool = False
    is_partial: bool = False
    is_sample: bool = False
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    taken_at: int = field(default_factory=lambda: int(time.time()))

    @classmethod
    def parse(cls, node: Value) -> Manifest:
        origin, run_state = Location(**node["origin"]), RunState(**node["run_state"])
        return cls(
            **node | {"origin": origin, "run_state": run_state, "coverage": Scope.parse(node["coverage"])}
        )

    def describe(self) -> Value:
        """The manifest as a YSON map, to be stored in its snapshot. `parse` reads it back."""
        node = asdict(self) | {"coverage": self.coverage.describe()}
        if self.version == 1:
            del node["is_partial"], node["is_sample"]
        return node

    @property
    def version(self) -> int:
        """The format version to write the snapshot with: 2 if it holds only some keys, and otherwise 1.

        Older releases refuse version 2. One that restored a partial snapshot as a whole one would delete every other
        key.
        """
        return 2 if self.is_partial else 1


@dataclass(frozen=True)
class Head:
    """All that a snapshot holds besides its rows: its manifest, the pipeline's specs, and a few flags.

    `paged_timers` are the computations whose timers could not be copied. It `is_by_state` if some keys are held in
    only some of their states.
    """

    manifest: Manifest
    spec: Value
    dynamic_spec: Value
    paged_timers: Sequence[Value] = ()
    is_edited: bool = False
    is_by_state: bool = False

    def meta(self) -> dict[str, Value]:
        """The manifest, specs and flags as the named metadata entries that a snapshot stores."""
        optional = {
            "paged_timers": list(self.paged_timers),
            "edited": self.is_edited,
            "by_state": self.is_by_state,
        }
        always = {"manifest": self.manifest.describe(), "spec": self.spec, "dynamic_spec": self.dynamic_spec}
        return always | {name: value for name, value in optional.items() if value}
