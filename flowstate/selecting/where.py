"""`where`: a Python expression, or a function, over a key and its value."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from typing import Any

from flowstate.errors import FlowStateError, UsageError, UserCodeError
from flowstate.flow.keys import Key, KeySchema
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, spelled
from flowstate.states.state import Entry
from flowstate.values.codec import Codec

_OWN_NAMES = ("value", "key")


class Where:
    """A user's test of an entry. `needs_value` says whether the payload must be decoded for it."""

    def __init__(self, test: str | Callable[[Key, Value], object]) -> None:
        self._test = test
        self._names: set[str] = set()
        self._compiled: dict[Codec, Callable[[dict[str, Any]], Any]] = {}
        self.needs_value = True
        if callable(test):
            self._title = "The where function"
        elif isinstance(test, str):
            self._title = spelled(f"where={test!r}", f"--where {test}")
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

    def check_names(self, schema: KeySchema) -> None:
        known = [*_OWN_NAMES, *schema.positions]
        for name in sorted(self._names.difference(known, vars(builtins))):
            raise UsageError(f'{self._title} uses "{name}", which is unknown. {did_you_mean(name, known)}')

    def matches(self, entry: Entry, codec: Codec, value: Value) -> bool:
        key = entry.state.public_key(entry.key)
        try:
            if callable(self._test):
                return bool(self._test(key, value))
            scope: dict[str, Any] = {
                name: key.get(name) for name in self._names if name in entry.state.key.positions
            }
            scope["key"], scope["value"] = key, codec.for_expression(value) if self.needs_value else None
            if codec not in self._compiled:
                self._compiled[codec] = codec.compile_expression(self._tree)
            return bool(self._compiled[codec](scope))
        except FlowStateError as error:
            raise error.reworded(f"{self._title}: {error}") from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise UserCodeError(
                f"{self._title} raised {type(error).__name__}: {error}, on {entry.state.name_key(entry.key)}."
            ) from error
