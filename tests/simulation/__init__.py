"""A deterministic simulation of writes under faults. docs/simulation.md describes it."""
