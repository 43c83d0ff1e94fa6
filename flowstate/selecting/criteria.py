"""The filters by which a user selects keys, such as a prefix, an age or a `where`. A key must pass them all."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from flowstate.errors import UsageError
from flowstate.flow.keys import KeySchema
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.selecting.key_range import KeyRange
from flowstate.selecting.match import Match
from flowstate.selecting.shard import Shard
from flowstate.selecting.where import AllOf, Where
from flowstate.values import times

if TYPE_CHECKING:
    from flowstate.selecting.named_keys import NamedKeys
    from flowstate.selecting.only_keys import OnlyKeys

Bound = TypeVar("Bound", int, float)


@dataclass(frozen=True)
class Criteria:
    """The tests that a key must pass to be selected, whatever the state. Times are Unix times.

    `keys` names keys whether or not they hold a value, unless `needs_a_value`. `part` is one worker's key range, and
    `only` the keys that must be planned again. A saved plan stores these fields by name, so a new one needs a default.
    """

    keys: NamedKeys | None = None
    prefix: tuple[object, ...] = ()
    match: tuple[Match, ...] = ()
    where: Where | AllOf | None = None
    shard: Shard = Shard()  # noqa: RUF009 - it is frozen.
    sample: float | None = None
    written_before: float | None = None
    written_after: float | None = None
    limit: int | None = None
    is_by_share: bool = False  # By a shard or a sample, even one of every key.
    part: KeyRange | None = None
    only: OnlyKeys | None = None
    needs_a_value: bool = False
    # Narrowing may give these a second time. The first decides which rows are read, and a key must pass the rest too.
    more_keys: tuple[NamedKeys, ...] = ()
    more_prefixes: tuple[tuple[object, ...], ...] = ()
    more_shards: tuple[Shard, ...] = ()

    @classmethod
    def parse(
        cls,
        keys: Any = None,
        prefix: Any = None,
        match: object = None,
        where: str | Callable[[Any, Any], object] | None = None,
        older_than: object = None,
        newer_than: object = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Criteria:
        """The criteria that the arguments of `State.select` stand for. A wrong argument raises UsageError."""
        if keys is not None:
            from flowstate.selecting.named_keys import NamedKeys

            keys = NamedKeys(keys)
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise UsageError(f"limit is a number of keys, 0 or more. Got {limit!r}.")
        if sample is not None and not (isinstance(sample, (int, float)) and 0 < sample <= 1):
            raise UsageError(
                spelled("sample is a share above 0, up to 1.", "--sample is above 0%, up to 100%.")
            )
        if isinstance(prefix, (Mapping, Set)):
            raise UsageError(
                "prefix is the values of the first key columns, in order. To name columns, use match=."
            )
        if isinstance(prefix, (str, bytes)) or not isinstance(prefix, Iterable):
            prefix = () if prefix is None else (prefix,)
        now = time.time()
        return cls(
            keys,
            tuple(prefix),
            () if match is None else Match.parse(match),
            None if where is None else Where(where, now),
            Shard() if shard is None else Shard.parse(shard),
            None if sample == 1 else sample,
            None if older_than is None else times.parse_age(older_than, now),
            None if newer_than is None else times.parse_age(newer_than, now),
            limit,
            shard is not None or sample is not None,
        )

    def narrowed(self, given: Criteria) -> Criteria:
        """Combine two sets of key filters into one that selects only the keys that pass both.

        `given` must come straight from `parse`, and not be such a combination itself.
        """
        if self.limit is not None and replace(given, limit=None).is_narrow:
            raise UsageError(
                f"This selection has limit={self.limit}, which counts keys in order, so it cannot be narrowed. "
                "Narrow the selection first, and give limit= last."
            )
        keys = [keys for keys in (self.keys, *self.more_keys, given.keys) if keys is not None]
        shards = [shard for shard in (self.shard, *self.more_shards, given.shard) if shard.count > 1]
        # The longest prefix reads the fewest rows.
        prefix, *prefixes = sorted((self.prefix, *self.more_prefixes, given.prefix), key=len, reverse=True)
        return replace(
            self,
            keys=keys[0] if keys else None,
            more_keys=tuple(keys[1:]),
            needs_a_value=self.needs_a_value or (self.keys is None and given.keys is not None),
            prefix=prefix,
            more_prefixes=tuple(filter(None, prefixes)),
            shard=shards[0] if shards else Shard(),
            more_shards=tuple(shards[1:]),
            match=self.match + given.match,
            where=AllOf((*self.where.conditions, *given.where.conditions))
            if self.where and given.where
            else self.where or given.where,
            sample=tighter(min, self.sample, given.sample),
            written_before=tighter(min, self.written_before, given.written_before),
            written_after=tighter(max, self.written_after, given.written_after),
            limit=tighter(min, self.limit, given.limit),
            is_by_share=self.is_by_share or given.is_by_share,
        )

    @property
    def is_by_age(self) -> bool:
        return self.written_before is not None or self.written_after is not None

    @property
    def needs_write_times(self) -> bool:
        return self.is_by_age or (self.where is not None and self.where.uses("written_at"))

    @property
    def is_narrow(self) -> bool:
        """Whether these criteria have any filter at all, and so may select fewer than all keys."""
        return self != Criteria()

    def bounds(self, schema: KeySchema) -> tuple[Value, Value] | None:
        """The lower and upper bound of the first key column to read: this worker's key range, or else the user's shard.

        None if the range holds no keys of this schema.
        """
        return self.part.bounds(schema) if self.part else self.shard.hashes(schema)

    def check_can_be_cut(self) -> None:
        """Refuse criteria that cannot be divided among processes by key range: a shard, a function or a limit."""
        jobs = spelled("jobs=", "--jobs")
        if self.shard.count > 1 or (self.is_by_share and self.sample is None):
            raise UsageError(
                f"{spelled('shard=', '--shard')} and {jobs} each cut the keys. Give one: {jobs} is one run."
            )
        if self.where and self.where.is_function:
            raise UsageError(
                "A function cannot be sent to another process. With jobs=, give where an expression."
            )
        if self.limit is not None:
            raise UsageError(f"A limit counts keys in order, so it does not go with {jobs}. Use sample=.")

    def check_is_for_writing(self) -> None:
        if any(match.column is None for match in self.match):
            example = spelled('match={"user": "ann"}', "--match user=ann")
            raise UsageError(
                f"A write must name the column that it matches, as in {example}: a value may be in several."
            )

    def remarks(self) -> list[str]:
        """Lines for a preview that give the dates which `older_than` and `newer_than` came to."""
        bounds = {"before": self.written_before, "after": self.written_after}
        return [
            f"Selected: last written {side} {times.describe(at)}"
            for side, at in bounds.items()
            if at is not None
        ]


def tighter(
    choose: Callable[[Bound, Bound], Bound], first: Bound | None, second: Bound | None
) -> Bound | None:
    """The stricter of two bounds, which `choose` picks: `min` or `max`. None is no bound."""
    if first is None or second is None:
        return second if first is None else first
    return choose(first, second)
