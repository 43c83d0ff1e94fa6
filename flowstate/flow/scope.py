"""A set of states: those that a command takes, or that a snapshot covers."""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.flow.yson import Value


@dataclass(frozen=True)
class Scope:
    """A set of states: some by their `labels`, and all those of some `computations` or of the `whole` pipeline.

    The last two reach names that show only in rows, and Flow's own states only with `system`. An external
    state is in a scope only by its label.

    `timers` are the computations whose timers a job takes too. With `any_computation`, the user named none
    in particular. A snapshot records neither.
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
        """What `parse` reads back."""
        names = {"states": sorted(self.labels), "computations": sorted(self.computations)}
        return names | {"whole": self.whole, "system": self.system}

    def union(self, other: Scope) -> Scope:
        """The states that either names. It is `whole` only if both are."""
        return Scope(
            self.labels | other.labels,
            self.computations | other.computations,
            self.whole and other.whole,
            any_computation=self.any_computation or other.any_computation,
        )

    def includes_all_of(self, computation: str) -> bool:
        return self.whole or computation in self.computations
