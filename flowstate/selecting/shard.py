"""Shards: a state's keys dealt out to processes that are started by hand."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from flowstate.errors import UsageError
from flowstate.flow import order, yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.selecting.key_range import encoded_bounds


@dataclass(frozen=True)
class Shard:
    """The `index`th of `count` shares of a state's keys, from 0, as `shard="I/N"` names it."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", f"{text}".strip())
        if match is None or int(match[1]) >= int(match[2]):
            raise UsageError(f'A shard is I/N with I from 0 to N-1, such as 0/4. Got "{text}".')
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def hashes(self, schema: KeySchema) -> tuple[Value, Value]:
        """The shard's range of hashes. The outer ends are open, so that stray keys belong to a shard too."""
        if 0 not in schema.hashes:
            return None, None
        lower, upper = (
            yson.Uint64(2**64 * edge // self.count) if 0 < edge < self.count else None
            for edge in (self.index, self.index + 1)
        )
        return lower, upper

    def test(self, schema: KeySchema) -> Callable[[StoredKey], bool]:
        """A function that tells whether a key is in this shard.

        With no leading hash there are no even ranges, so a checksum decides.
        """
        if 0 not in schema.hashes:
            return lambda key: zlib.crc32(order.encode(key)) % self.count == self.index
        start, end = encoded_bounds(*self.hashes(schema))
        return lambda key: start <= order.encode(key) < end
