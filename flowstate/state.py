"""A state: one name in a pipeline, with the codec that reads it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, cast

from flowstate.errors import UsageError
from flowstate.flow.keys import StoredKey
from flowstate.flow.scope import Scope
from flowstate.reading import get
from flowstate.reporting import spelled
from flowstate.settings import Condition, FilePath, Keys, Settings, When
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import CodecName, StateSpec
from flowstate.values import key_text
from flowstate.values.inputs import MISSING, Text

if TYPE_CHECKING:
    from flowstate.plan import Plan
    from flowstate.reading.watch import Observation
    from flowstate.selection import Selection


class State:
    """A state of a pipeline, from `Pipeline.state`. One made from `computation/*` or `*` can only `select`.

    A key is a scalar, a sequence, a mapping by column, a `Key`, a message with `.key`, or `Text`. The state
    of one `partition` takes None for a key.
    """

    def __init__(
        self, catalog: Catalog, states: StateSpec | Scope, partition: str | None, settings: Settings
    ) -> None:
        self._catalog = catalog
        self._states = states
        self._partition = partition
        self._settings = settings
        if isinstance(states, StateSpec):
            catalog.codec(states)  # A codec that does not suit is better said now.

    @property
    def name(self) -> str:
        """The state's full name, as `Pipeline.states` lists it: `computation/name`, `computation/*`, `/name` or `*`."""
        if isinstance(self._states, StateSpec):
            return self._states.label
        return "*" if self._states.any_computation else f"{min(self._states.computations)}/*"

    @property
    def codec(self) -> CodecName:
        """The name of the codec that turns the state's payloads into values."""
        return cast(CodecName, self._catalog.codec(self._state).name)

    def get(self, key: object = None, default: Any = None) -> Any:
        """A key's value, or `default` if it has none. It is a copy: changing it writes nothing."""
        return get.get(self._catalog, self._state, self._stored_key(key), default)

    def get_text(self, key: object = None, default: Any = MISSING, *, format: str = "text") -> Text:
        """A key's value as `flowstate get` prints it. With no value and no `default`, it raises `NoValueError`."""
        return get.get_text(self._catalog, self._state, self._stored_key(key), default, format)

    def watch(
        self, key: object = None, *, interval: float = 1.0, count: int | None = None
    ) -> Iterator[Observation]:
        """Yield a key's value now, and then each time that it differs, up to `count` times.

        The key is read every `interval` seconds, so a change in between may be missed.
        """
        from flowstate.reading.watch import watch

        if not 0 <= interval < math.inf or (count is not None and count < 0):
            raise UsageError(
                f"{spelled('interval and count', '--interval and --count')} take a number, 0 or more."
            )
        return watch(self._catalog, self._state, self._stored_key(key), interval, count)

    def select(
        self,
        *,
        keys: Keys | None = None,
        prefix: object = None,
        match: object = None,
        where: Condition | None = None,
        older_than: When | None = None,
        newer_than: When | None = None,
        sample: float | None = None,
        shard: str | None = None,
        limit: int | None = None,
    ) -> Selection:
        """Select the keys that pass all that is given; with nothing given, every key.

        - `keys`: a list of keys, a `Path` or file object for a key file, or `"//path"` for a static table. An empty
          list selects nothing. A key that is named whole is selected even if it has no value, so a plan can create it.
        - `prefix`: the values of the first key columns.
        - `match`: a value, or a list of alternatives, by key column: `{"user": ["ann", "bob"]}`. A bare value may be
          in any column, and only for reading.
        - `where`: an expression, or a function of a key and its value. A key with no value fails one that uses it.
        - `older_than`, `newer_than`: a timedelta, an aware datetime, or text such as `"30d"`. They go by when a
          value was last changed, not last used.
        - `sample`: a share of the keys, such as 0.01, which is the same keys each time.
        - `shard`: `"I/N"`, the Ith of N shares of the keys, from 0.
        - `limit`: how many keys at most.
        """
        from flowstate.selection import Selection

        if self._partition is not None:
            if keys is not None:
                raise _two_keys()
            keys = [self._partition]
        criteria = self._settings.criteria(
            self._catalog.store, keys, prefix, match, where, older_than, newer_than, sample, shard, limit
        )
        return Selection(self._catalog, self._states, criteria, self._settings)

    def plan_edit(
        self,
        key: object,
        function: Callable[[Any], Any],
        *,
        default: Any = MISSING,
        format: str | None = None,
    ) -> Plan:
        """Plan to replace a key's value with what `function` returns for it, or makes of it in place.

        The key is read once, so a change while the function works is a conflict. A key with no value starts from
        `default`. With a `format`, the function is given the value as `Text`.
        """
        from flowstate.plan import Plan
        from flowstate.planning.set import plan_edit
        from flowstate.runs.record import RunRecord

        draft = plan_edit(self._catalog, self._state, self._stored_key(key), function, default, format)
        return Plan(RunRecord.draft([draft]), self._catalog, self._settings)

    def plan_import(self, file: FilePath | IO[Any]) -> Plan:
        """Plan to set the keys in a file: what `Selection.dump` gives, a JSON array of the same, or CSV.

        `//path` or `cluster://path` is a static table, with the columns that `Selection.export` writes.
        """
        from flowstate.plan import make_plan
        from flowstate.planning.load import Import
        from flowstate.planning.load_table import ImportTable
        from flowstate.selecting.criteria import Criteria
        from flowstate.values.files.user_file import UserFile

        if table := self._settings.table(file, self._catalog.store):
            return make_plan(ImportTable(self._catalog, self._state, Criteria(), table), self._settings)
        return make_plan(Import(self._catalog, self._state, Criteria(), UserFile(file)), self._settings)

    @property
    def _state(self) -> StateSpec:
        return names.one_state(self._states)

    def _stored_key(self, key: object) -> StoredKey:
        if self._partition is None:
            return key_text.parse(self._state.key, [] if key is None else key)
        if key is not None:
            raise _two_keys()
        return key_text.parse(self._state.key, self._partition)


def _two_keys() -> UsageError:
    return UsageError(f"Give keys or {spelled('partition=', 'a --partition')}, not both.")
