"""`where`: a Python expression, or a function, over a key and its value."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from flowstate.errors import FlowStateError, UsageError, UserCodeError
from flowstate.flow.keys import Key, KeySchema
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, spelled
from flowstate.states.state import Entry
from flowstate.storage.store import WRITTEN_AT
from flowstate.values import times
from flowstate.values.codec import Codec

# A key column with one of the last names wins over it.
_OWN_NAMES = ("value", "key", "written_at", "size", "now", "timedelta")


class Where:
    """A user's `where=`: an expression or a function that is evaluated for each key and its value.

    With a `title`, it is any other expression over them, such as a new key column.

    `needs_value` says whether the payload must be decoded for it.
    """

    def __init__(self, test: str | Callable[[Key, Value], object], now: float, title: str = "") -> None:
        self.test = test
        self.now = now
        self._now = datetime.fromtimestamp(now, timezone.utc)
        self._names: set[str] = set()
        self._compiled: dict[Codec, Callable[[dict[str, Any]], Any]] = {}
        self.needs_value, self.is_function = True, callable(test)
        if callable(test):
            self._title = title or "The where function"
            try:
                inspect.signature(test).bind(None, None)
            except (TypeError, ValueError):
                raise UsageError(f"{self._title} must take two arguments: a key and its value.") from None
        elif isinstance(test, str):
            self._title = title or spelled(f"where={test!r}", f"--where {test}")
            self._parse(test)
        else:
            raise UsageError(f"where takes an expression or a function, not {type(test).__name__}.")

    def _parse(self, expression: str) -> None:
        try:
            self._tree = tree = ast.parse(expression.strip(), "<expression>", "eval")
            compile(tree, "<expression>", "eval")  # Some errors, such as a stray yield, show only here.
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            place = f" at column {error.offset}" if isinstance(error, SyntaxError) and error.offset else ""
            reason = error.msg if isinstance(error, SyntaxError) else "it is too complex"
            raise UsageError(f"{self._title} is not a Python expression{place}: {reason}.") from None
        nodes = list(ast.walk(tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        bound.update(node.arg for node in nodes if isinstance(node, ast.arg))
        self._names = {node.id for node in names} - bound
        self.needs_value = any(node.id == "value" for node in names)

    @property
    def conditions(self) -> tuple[Where, ...]:
        """This `where` as a tuple of one condition, so that callers can treat it like several joined by "and"."""
        return (self,)

    def uses(self, name: str) -> bool:
        return name in self._names

    def needs_row(self, schema: KeySchema) -> bool:
        """Whether the test looks at more than a key of this schema: at the value, the size or the write time."""
        return self.needs_value or bool(self._names & {"written_at", "size"} - schema.positions.keys())

    def columns(self, known: Sequence[str]) -> set[str]:
        """The `known` key columns that the expression uses. Any other unknown name in it raises UsageError."""
        for name in sorted(self._names.difference(_OWN_NAMES, known, vars(builtins))):
            choices = did_you_mean(name, [*_OWN_NAMES, *known])
            raise UsageError(f'{self._title} uses "{name}", which is unknown. {choices}')
        return self._names.intersection(known).difference(_OWN_NAMES)

    def evaluate(
        self, entry: Entry, codec: Codec, value: Value, finish: Callable[[Any], Any] = lambda result: result
    ) -> Any:
        """Run the user's expression or function on one key and its value, and pass the result through `finish`.

        An error in either becomes a UserCodeError, since `finish` may run the user's code too.
        """
        key = entry.state.public_key(entry.key)
        try:
            if callable(self.test):
                return finish(self.test(key, value))
            scope = self._about_the_row(entry)
            scope.update((name, key.get(name)) for name in self._names if name in entry.state.key.positions)
            scope["key"], scope["value"] = key, codec.for_expression(value) if self.needs_value else None
            if codec not in self._compiled:
                self._compiled[codec] = codec.compile_expression(self._tree)
            return finish(self._compiled[codec](scope))
        except FlowStateError as error:
            raise error.wrapped(before=f"{self._title}: ") from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise UserCodeError(
                f"{self._title} raised {type(error).__name__}: {error}, on {entry.state.name_key(entry.key)}."
            ) from error

    def _about_the_row(self, entry: Entry) -> dict[str, Any]:
        scope: dict[str, Any] = {"now": self._now, "timedelta": timedelta}
        if entry.row and "written_at" in self._names:
            scope["written_at"] = times.from_seconds(entry.row.get(WRITTEN_AT))
        if entry.row and "size" in self._names:
            scope["size"] = entry.state.stored_sizes([entry.row])[0]
        return scope


@dataclass(frozen=True)
class AllOf:
    """The `where` of a narrowed selection: several `conditions`, each tried only on keys that pass those before it."""

    conditions: tuple[Where, ...]

    @property
    def test(self) -> str:
        """The text of all the `where` conditions, joined by "and", to show to the user."""
        return " and ".join(f"({condition.test})" for condition in self.conditions)

    @property
    def needs_value(self) -> bool:
        return any(condition.needs_value for condition in self.conditions)

    @property
    def is_function(self) -> bool:
        return any(condition.is_function for condition in self.conditions)

    def uses(self, name: str) -> bool:
        return any(condition.uses(name) for condition in self.conditions)

    def needs_row(self, schema: KeySchema) -> bool:
        return any(condition.needs_row(schema) for condition in self.conditions)

    def columns(self, known: Sequence[str]) -> set[str]:
        return {name for condition in self.conditions for name in condition.columns(known)}
