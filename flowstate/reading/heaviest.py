"""Counting keys and bytes by name in bounded memory, when there may be no end of names."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)

MOST_NAMES = 10_000


@dataclass(slots=True)
class Count:
    """The running total of keys and bytes for one name, such as a field's, in a counter of bounded size.

    Up to `missed` more bytes may have been dropped before the name got its place.
    """

    missed: int
    keys: int = 0
    bytes: int = 0
    types: Counter[str] = field(default_factory=Counter)


class Heaviest(Generic[Name]):
    """A counter in bounded memory, which keeps the names that take most bytes.

    Once a name has been dropped, the other counts are lower bounds.

    A new name is given the benefit of the doubt, as in the Space-Saving algorithm. So one that is heavy in all is
    kept, however thinly it is spread.
    """

    def __init__(self) -> None:
        self.is_exact = True
        self._counts: dict[Name, Count] = {}
        self._most_dropped = 0

    def __len__(self) -> int:
        return len(self._counts)

    def add(self, name: Name, keys: int, size: int) -> Count:
        if (count := self._counts.get(name)) is None:
            if len(self._counts) >= MOST_NAMES:
                self._drop_the_lighter_half()
            count = self._counts[name] = Count(self._most_dropped)
        count.keys += keys
        count.bytes += size
        return count

    def top(self, most: int) -> list[tuple[Name, Count]]:
        return heapq.nlargest(most, self._counts.items(), lambda item: item[1].bytes)

    def _drop_the_lighter_half(self) -> None:
        ranked = sorted(self._counts.items(), key=lambda item: item[1].missed + item[1].bytes)
        _, last = ranked[len(ranked) // 2 - 1]
        self._counts = dict(ranked[len(ranked) // 2 :])
        self._most_dropped, self.is_exact = last.missed + last.bytes, False
