"""Cutting a state's keys into ranges, one for each worker of a job."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flowstate.flow import order, yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import counted, warn
from flowstate.states.state import StateSpec
from flowstate.storage.store import Store

# The values of a key's first column at which one range ends and the next begins, in order.
Cuts = tuple[Value, ...]

_CAN_CUT = ("int64", "uint64", "double", "boolean", "string")


@dataclass(frozen=True)
class KeyRange:
    """One worker's range of keys: range `number` of `count`, by the `cuts` of each key schema.

    The outer ends are open, for stray keys.
    """

    number: int
    count: int
    cuts: tuple[tuple[KeySchema, Cuts], ...]

    def bounds(self, schema: KeySchema) -> tuple[Value, Value] | None:
        """The lower and (excluded) upper bound of a worker's key range in the first key column.

        None if the range has no keys of this schema.
        """
        edges = [None, *dict(self.cuts).get(schema, ()), None]
        return (edges[self.number], edges[self.number + 1]) if self.number + 1 < len(edges) else None

    def encoded(self, schema: KeySchema) -> tuple[bytes, bytes]:
        """The two bounds of a worker's key range, as bytes to compare with keys that `flow.order` has encoded."""
        bounds = self.bounds(schema)
        return (b"", b"") if bounds is None else encoded_bounds(*bounds)

    def test(self, schema: KeySchema) -> Callable[[StoredKey], bool]:
        """A function that tells whether a key, or all the keys that begin with it, lie in the range."""
        start, end = self.encoded(schema)
        return lambda key: start <= order.encode(key) < end

    def describe(self) -> Value:
        """The range as a plain map, to store in a run's file."""
        ranges = [[str(schema), *bounds] for schema, _ in self.cuts if (bounds := self.bounds(schema))]
        return {"number": self.number, "count": self.count, "ranges": ranges}


def encoded_bounds(lower: Value, upper: Value) -> tuple[bytes, bytes]:
    return (
        b"" if lower is None else order.encode_prefix([lower]),
        b"\xff" if upper is None else order.encode_prefix([upper]),
    )


def cut(store: Store, sources: Sequence[StateSpec], most: int) -> KeyRange:
    """Split the keys of some states into up to `most` ranges, one for each worker.

    Returns the first range, which holds the boundaries of them all. Where no key has a hash, there may be fewer.
    """
    cuts = {}
    for schema in dict.fromkeys(source.key for source in sources):
        if 0 in schema.hashes:
            cuts[schema] = tuple(yson.Uint64(2**64 * edge // most) for edge in range(1, most))
        else:
            alike = (source for source in sources if source.key == schema)
            cuts[schema] = _evenly(max((_pivots(store, source) for source in alike), key=len), most)
    if (count := 1 + max(map(len, cuts.values()), default=0)) < most:
        warn(
            f"The key has no leading hash, and the table's pivot keys cut it into only {counted(count, 'part')}. "
            "Reshard the table for more."
        )
    return KeyRange(0, count, tuple(cuts.items()))


def _pivots(store: Store, source: StateSpec) -> list[Value]:
    """Where a state's keys can be split into ranges: the first key column at each tablet boundary among its rows."""
    fixed = list(source.span().equal)
    inside = (key[len(fixed) :] for key in store.pivot_keys(source.table) if key[: len(fixed)] == fixed)
    # Where columns come before it, the whole key is one cell.
    keys = (key[0] if fixed and key else key for key in inside)
    return [key[0] for key in keys if yson.kind(key) == "list" and key and yson.kind(key[0]) in _CAN_CUT]


def _evenly(pivots: Sequence[Value], most: int) -> Cuts:
    """Choose from a table's tablet boundaries (`pivots`) those that split its keys into up to `most` even ranges."""
    stretches = len(pivots) + 1
    chosen = (
        pivots if stretches <= most else [pivots[stretches * edge // most - 1] for edge in range(1, most)]
    )
    return tuple(next(equal) for _, equal in itertools.groupby(chosen, order.encode))
