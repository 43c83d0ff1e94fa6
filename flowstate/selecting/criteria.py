"""What a selection asks of a key. Each criterion narrows the others."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flowstate.errors import UsageError
from flowstate.flow.keys import KeySchema
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.selecting.key_range import KeyRange
from flowstate.selecting.match import Match
from flowstate.selecting.shard import Shard
from flowstate.selecting.where import Where
from flowstate.values import times

if TYPE_CHECKING:
    from flowstate.selecting.named_keys import NamedKeys
    from flowstate.selecting.only_keys import OnlyKeys


@dataclass(frozen=True)
class Criteria:
    """A selection without its states. `keys` names keys whether or not they hold a value. Times are Unix times."""

    keys: NamedKeys | None = None
    prefix: tuple[object, ...] = ()
    match: tuple[Match, ...] = ()
    where: Where | None = None
    shard: Shard = Shard()  # noqa: RUF009 - it is frozen.
    sample: float | None = None
    written_before: float | None = None
    written_after: float | None = None
    limit: int | None = None
    is_by_share: bool = False  # By a shard or a sample, even one of every key.
    part: KeyRange | None = None
    only: OnlyKeys | None = None

    @classmethod
    def parse(
        cls,
        keys: Any = None,
        prefix: Any = None,
        match: object = None,
        where: str | Callable[[Any, Any], object] | None = None,
        shard: str | None = None,
        sample: float | None = None,
        older_than: object = None,
        newer_than: object = None,
        limit: int | None = None,
    ) -> Criteria:
        """From the arguments of `State.select`."""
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

    @property
    def is_by_age(self) -> bool:
        return self.written_before is not None or self.written_after is not None

    @property
    def needs_write_times(self) -> bool:
        return self.is_by_age or (self.where is not None and self.where.uses("written_at"))

    @property
    def is_narrow(self) -> bool:
        """Whether it is anything but all keys."""
        return self != Criteria()

    def bounds(self, schema: KeySchema) -> tuple[Value, Value] | None:
        """The range of a key's first column that its part or its shard has. None if that is no keys."""
        return self.part.bounds(schema) if self.part else self.shard.hashes(schema)

    def check_can_be_cut(self) -> None:
        """Refuse what cannot be spread over parts."""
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
        """The dates that the ages came to, for a preview."""
        bounds = {"before": self.written_before, "after": self.written_after}
        return [
            f"Selected: last written {side} {times.describe(at)}"
            for side, at in bounds.items()
            if at is not None
        ]
