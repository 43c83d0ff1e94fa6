"""Applying a user's key filters to particular states: which states they cannot apply to, and which keys pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from farmhash import Fingerprint64

from flowstate.errors import UsageError
from flowstate.flow import order, yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, spelled
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.match import MatchTest
from flowstate.states.state import StateSpec
from flowstate.values import key_text

if TYPE_CHECKING:
    from flowstate.selecting.named_keys import KeySet

# Alternatives for several columns multiply. Past this many ranges, it is one scan.
_MOST_RANGES = 100_000


class KeyFilter:
    """A user's key filters, prepared for one state: the key prefixes to read, and the tests that keys must pass."""

    def __init__(self, criteria: Criteria, source: StateSpec, keys: KeySet | None) -> None:
        self._criteria = criteria
        self._source = source
        self._keys = keys
        self._prefix = key_text.parse_prefix(source.key, criteria.prefix)
        # Named whole keys of one state are looked up, whether they hold a value or not.
        self.only = criteria.only
        self.are_whole_keys = self.only is not None or (keys is not None and keys.is_whole(source))
        self.is_by_lookup = self.are_whole_keys and not source.is_wildcard

    def starts(self) -> Iterator[StoredKey] | None:
        """The sorted key prefixes that cover every selected key, so that only rows under them need be read.

        None if a selected key could be anywhere.
        """
        if self.only is not None:
            starts = self.only.in_order()
        elif self._keys is not None and (self.are_whole_keys or next(self._keys.starts(self._source))):
            starts = self._keys.starts(self._source)
        elif self._matched_starts == [[]]:
            return None
        else:
            starts = iter(self._matched_starts)
        part = self._criteria.part
        return filter(part.test(self._source.key), starts) if part else starts

    @cached_property
    def _matched_starts(self) -> list[list[Value]]:
        schema = self._source.key
        if not schema.columns:
            return [self._prefix]
        options = {
            position: [value] for position, value in zip(schema.given_positions, self._prefix, strict=False)
        }
        for match in self._criteria.match:
            if match.column is not None:
                options.setdefault(schema.positions[match.column], match.typed(schema)[0])
        if math.prod(map(len, options.values())) > _MOST_RANGES:
            return [[]]
        starts = (
            schema.start(dict(zip(options, values, strict=True)))
            for values in itertools.product(*options.values())
        )
        return [start for _, start in sorted({order.encode(start): start for start in starts}.items())]

    def tests(self) -> list[Callable[[StoredKey], bool]]:
        """The tests that a key must still pass once it has been read. The cheap ones come first."""
        criteria, source, keys, prefix = self._criteria, self._source, self._keys, self._prefix
        schema = source.key
        tests: list[Callable[[StoredKey], bool]] = []
        if prefix:
            tests.append(partial(_has_prefix, schema, prefix))
        if criteria.shard.count > 1 and not (0 in schema.hashes and self.starts() is None):
            tests.append(criteria.shard.test(schema))
        if criteria.part and self.starts() is not None:
            tests.append(criteria.part.test(schema))
        if criteria.sample is not None:
            below = criteria.sample * 2**64
            tests.append(lambda key: Fingerprint64(order.encode(schema.given_values(key))) < below)
        if criteria.match:
            tests.append(MatchTest(criteria.match, schema))
        if keys is not None and (self.only is not None or not self.is_by_lookup):
            tests.append(lambda key: bool(keys.states_named(source, key)))
        return tests


def further_tests(
    criteria: Criteria, source: StateSpec, more_keys: Sequence[KeySet]
) -> list[Callable[[StoredKey], object]]:
    """The extra key tests of a selection that `select` has narrowed: more prefixes, shards and lists of keys."""
    schema = source.key
    return [
        *(partial(_has_prefix, schema, key_text.parse_prefix(schema, one)) for one in criteria.more_prefixes),
        *(shard.test(schema) for shard in criteria.more_shards),
        *(partial(keys.states_named, source) for keys in more_keys),
    ]


def _has_prefix(schema: KeySchema, prefix: list[Value], key: StoredKey) -> bool:
    return yson.same(schema.given_values(key)[: len(prefix)], prefix)


def check_is_keyed_alike(criteria: Criteria) -> None:
    """Refuse a prefix or a list of keys for states of several computations, whose key columns may differ."""
    named = filter(None, (criteria.keys, *criteria.more_keys))
    if criteria.prefix or any(isinstance(keys.source, tuple) for keys in named):
        given = spelled("list of keys and no prefix=", "KEY and no --prefix")
        by_name = spelled('match={"user": "ann"}', "--match COLUMN=VALUE")
        raise UsageError(
            f"The states of several computations take no {given}, since each has its own key. "
            f"Name one computation's states, or use {by_name}."
        )


def left_out(criteria: Criteria, sources: Sequence[StateSpec], keys: KeySet | None) -> dict[StateSpec, str]:
    """The states that a user's filters cannot apply to, as when their keys lack a column, each with the reason.

    Criteria that apply to none raise UsageError.
    """
    known = sorted({name for source in sources for name in source.key.positions})
    needed = criteria.where.columns(known) if criteria.where else set()
    reasons: dict[StateSpec, str] = {}
    for match in criteria.match:
        if match.column is None:
            continue
        if match.column not in known:
            raise UsageError(
                f'No key has a column "{match.column}". {did_you_mean(f"{match.column}", known)}'
            )
        needed.add(match.column)
        typed = {
            source: match.typed(source.key) for source in sources if match.column in source.key.positions
        }
        if all(errors for _, errors in typed.values()):
            raise next(iter(typed.values()))[1][0]
        reasons |= {
            source: f'"{match.column}" is of another type'
            for source, (values, _) in typed.items()
            if not values
        }
    for source in sources:
        lacking = needed - source.key.positions.keys()
        if keys is not None and keys.is_empty(source):
            lacking |= keys.lacking.get((source.computation, source.key), set())
        if lacking:
            reasons[source] = f'the key has no column "{min(lacking)}"'
    if sources and len(reasons) == len(sources) and needed:
        raise UsageError(f"No state has all the key columns {', '.join(sorted(needed))}.")
    return reasons
