"""Naming a set of a pipeline's states: those that a command works on, or that a snapshot covers."""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.flow.yson import Value


@dataclass(frozen=True)
class Scope:
    """A set of a pipeline's states: some by their `labels`, and all of some `computations` or of the `whole` pipeline.

    The last two also reach states that the spec does not declare, and Flow's own states only with `system`. An
    external state is in a scope only by its label, which is `computation/name`.

    `timers` are the computations whose timers a command takes too. With `any_computation`, the user named none in
    particular. A snapshot records neither.
    """

    labels: frozenset[str] = frozenset()
    computations: frozenset[str] = frozenset()
    whole: bool = False
    system: bool = False
    timers: frozenset[str] = frozenset()
    any_computation: bool = False

    @classmethod
    def parse(cls, node: Value) -> Scope:
        return cls(frozenset(node["states"]), frozenset(node["computations"]), node["whole"], node["system"])

    def describe(self) -> Value:
        """This set of states as a YSON map, for a snapshot to record. `parse` reads it back."""
        names = {"states": sorted(self.labels), "computations": sorted(self.computations)}
        return names | {"whole": self.whole, "system": self.system}

    def union(self, other: Scope) -> Scope:
        """The set of the states that either scope names. It covers the `whole` pipeline only if both do."""
        return Scope(
            self.labels | other.labels,
            self.computations | other.computations,
            self.whole and other.whole,
            any_computation=self.any_computation or other.any_computation,
        )

    def includes_all_of(self, computation: str) -> bool:
        return self.whole or computation in self.computations
