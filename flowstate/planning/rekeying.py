"""Computing the new key of each row that a `move` takes to another key."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from flowstate.errors import UsageError
from flowstate.flow.keys import Key, KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, spelled
from flowstate.selecting.where import Where
from flowstate.states.state import Entry
from flowstate.values.codec import Codec

# For each column that is given, an expression, or a function of a key and its value.
Columns = Mapping[str, str | Callable[[Key, Value], object]]


class Rekeying:
    """The function with which a `move` turns a key of the `old` schema into a key of the `new`.

    Each new column comes from its expression in `columns`, or else from the old column of the same name.
    """

    def __init__(self, old: KeySchema, new: KeySchema, columns: Columns) -> None:
        self._old, self._new = old, new
        self.keeps_keys = old == new and not columns
        self._expressions = {}
        for name, given in columns.items():
            if name not in new.names:
                reason = "it is computed." if name in new.positions else did_you_mean(name, new.names)
                raise UsageError(f'The new key {new} takes no value for a column "{name}": {reason}')
            title = spelled(f"columns[{name!r}]", f"--column {name}={given}")
            self._expressions[name] = expression = Where(given, time.time(), title)
            expression.columns(list(old.positions))
        if not self.keeps_keys:
            self._check_has_sources()
        self.needs_value = any(expression.needs_value for expression in self._expressions.values())
        self.needs_write_times = any(
            expression.uses("written_at") for expression in self._expressions.values()
        )

    def _check_has_sources(self) -> None:
        if not self._new.columns:
            raise UsageError("The target's keys have no named columns, so a key cannot be made for it.")
        for column in self._new.given:
            option = spelled(f'columns={{"{column.name}": EXPR}}', f"--column {column.name}=EXPR")
            if column.name in self._expressions:
                continue
            if column.expression:
                raise UsageError(
                    f'flowstate cannot compute "{column.name}", which is {column.expression}, and the old key\'s '
                    f"would be wrong for a changed key. Give it with {option}."
                )
            if column.name not in self._old.positions:
                raise UsageError(f'The old key {self._old} has no "{column.name}". Give it with {option}.')

    def check_sees_only_keys(self) -> None:
        if any(given.needs_row(self._old) for given in self._expressions.values() if not given.is_function):
            raise UsageError(
                "The columns of a whole computation's new key see only the old key, so that its states stay together."
            )

    def __call__(self, entry: Entry, codec: Codec, value: Value) -> StoredKey:
        key = entry.state.owner(entry.key)
        if self.keeps_keys:
            return key
        cells = {
            name: given.evaluate(entry, codec, value)
            if (given := self._expressions.get(name))
            else key[self._old.positions[name]]
            for name in self._new.names
        }
        try:
            return self._new.build_from(cells)
        except UsageError as error:
            raise UsageError(
                f"Cannot make a new key for {entry.state.name_key(entry.key)}. {error}"
            ) from None
