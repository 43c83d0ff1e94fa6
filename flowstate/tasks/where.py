"""Selecting keys by a Python expression over a key and its value."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from typing import Any

from flowstate.errors import UsageError, UserCodeError
from flowstate.flow.keys import Key, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, spelled
from flowstate.states.state import State
from flowstate.values.codec import Codec

_OWN_NAMES = ("value", "key")


class Where:
    """A user's expression, which says whether a key is selected."""

    def __init__(self, expression: str) -> None:
        self._label = spelled(f"where={expression!r}", f"--where {expression}")
        self._compiled: dict[Codec, Callable[[dict[str, Any]], Any]] = {}
        try:
            self._tree = ast.parse(expression.strip(), "<expression>", "eval")
            compile(self._tree, "<expression>", "eval")  # Some errors, such as a stray yield, show only here.
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            place = f" at column {error.offset}" if isinstance(error, SyntaxError) and error.offset else ""
            reason = error.msg if isinstance(error, SyntaxError) else "it is too complex"
            raise UsageError(f"{self._label} is not a Python expression{place}: {reason}.") from None
        nodes = list(ast.walk(self._tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {node.id for node in names if not isinstance(node.ctx, ast.Load)}
        bound.update(node.arg for node in nodes if isinstance(node, ast.arg))
        self._names = {node.id for node in names} - bound
        self.needs_value = any(node.id == "value" for node in names)

    def check_names(self, state: State) -> None:
        known = [*_OWN_NAMES, *state.key.positions]
        for name in sorted(self._names.difference(known, vars(builtins))):
            raise UsageError(f'{self._label} uses "{name}", which is unknown. {did_you_mean(name, known)}')

    def matches(self, state: State, codec: Codec, stored: StoredKey, value: Value) -> bool:
        if codec not in self._compiled:
            self._compiled[codec] = codec.compile_expression(self._tree)
        key = Key(state.key, stored)
        scope: dict[str, Any] = {name: key.get(name) for name in self._names if name in state.key.positions}
        scope["key"], scope["value"] = key, codec.for_expression(value)
        try:
            return bool(self._compiled[codec](scope))
        except UsageError as error:
            raise UsageError(f"{self._label}: {error}") from None
        except (Exception, SystemExit) as error:
            raise UserCodeError(
                f"{self._label} raised {type(error).__name__}: {error}, on {state.name_key(stored)}."
            ) from None
