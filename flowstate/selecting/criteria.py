"""What a selection asks of a key. Each criterion narrows the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.selecting.shard import Shard
from flowstate.selecting.where import Where
from flowstate.states.state import StateSpec
from flowstate.storage.store import Span
from flowstate.values import key_text

if TYPE_CHECKING:
    from flowstate.selecting.named_keys import NamedKeys

KeyTest = Callable[[StoredKey], bool]


@dataclass(frozen=True)
class Criteria:
    """A selection without its states. `keys` names keys whether or not they hold a value."""

    keys: NamedKeys | None = None
    prefix: tuple[object, ...] = ()
    where: Where | None = None
    shard: Shard = Shard()  # noqa: RUF009 - it is frozen.
    limit: int | None = None

    @classmethod
    def parse(
        cls, keys: Any = None, prefix: Any = (), where: Any = None, shard: Any = None, limit: Any = None
    ) -> Criteria:
        """From the arguments of `State.select`."""
        if keys is not None:
            from flowstate.selecting.named_keys import NamedKeys

            keys = NamedKeys(keys)
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise UsageError(f"limit is a number of keys, 0 or more. Got {limit!r}.")
        if isinstance(prefix, (str, bytes)) or not isinstance(prefix, Iterable):
            prefix = () if prefix is None else (prefix,)
        return cls(
            keys,
            tuple(prefix),
            None if where is None else Where(where),
            Shard() if shard is None else Shard.parse(shard),
            limit,
        )

    def span(self, state: StateSpec) -> Span:
        """The one range of rows that holds every selected key."""
        if leading := self.leading(state.key):
            return state.span(leading)
        return state.span((), *self.shard.hashes(state.key))

    def leading(self, schema: KeySchema) -> list[Value]:
        """What every selected key starts with, as it is stored."""
        prefix = key_text.parse_prefix(schema, self.prefix)
        return schema.leading(prefix) if prefix and schema.columns else prefix

    def key_tests(self, state: StateSpec) -> list[KeyTest]:
        """What a key that was read must still pass."""
        tests: list[KeyTest] = []
        schema = state.key
        if prefix := key_text.parse_prefix(schema, self.prefix):
            tests.append(lambda key: yson.same(schema.given_values(key)[: len(prefix)], prefix))
        is_read_as_a_range = 0 in schema.hashes and self.keys is None and not self.leading(schema)
        if self.shard.count > 1 and not is_read_as_a_range:
            tests.append(self.shard.test(schema))
        if self.keys is not None and state.is_wildcard:
            tests.append(partial(self.keys.includes, state))
        return tests
