"""Compiling a user's expression so that it refuses to compare text with a boolean or a computed number.

Python calls the two unequal, so `!= "true"` would select every key. What has no declared type, as a YSON
field or a Struct's, may be text for one key and a number for the next, and is compared as Python does.
"""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable, Collection, Iterator, Set, ValuesView
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import shortened

_NEVER_TEXT = {bool: "A boolean", int: "A number", float: "A number"}
_MAKE_NUMBERS = ("abs", "all", "any", "bool", "float", "int", "len", "round", "sum")
_MAKE_ANYTHING = ("__import__", "eval", "getattr")


def compiled(
    tree: ast.Expression, typed_names: Collection[str] = (), untyped_fields: Collection[str] = ()
) -> Callable[[dict[str, Any]], Any]:
    """Compile a user's expression into a function of its variables, which refuses to compare text with a number.

    All that is reached from `typed_names` has a declared type, unless it is through one of `untyped_fields`.
    """
    checked = _Rewriter(set(typed_names), untyped_fields).visit(copy.deepcopy(tree))
    code = compile(ast.fix_missing_locations(checked), "<expression>", "eval")
    return lambda scope: eval(code, {"__operand": _Operand, **scope})


class _Rewriter(ast.NodeTransformer):
    """Rewrites an expression's syntax tree so that comparisons check their operands' types.

    It touches only those in which every operand has the same type for every key.
    """

    def __init__(self, typed_names: set[str], untyped_fields: Collection[str]) -> None:
        self._typed_names, self._untyped_fields = typed_names, untyped_fields

    def visit(self, node: ast.AST) -> Any:
        outer = self._typed_names
        self._typed_names = inner = self._names_inside(node, outer)
        is_checked = isinstance(node, ast.Compare) and self._is_checked(node, inner)
        self.generic_visit(node)
        self._typed_names = outer
        if is_checked and isinstance(node, ast.Compare):
            node.left, node.comparators = _wrapped(node.left), list(map(_wrapped, node.comparators))
        return node

    def _is_checked(self, node: ast.Compare, typed: set[str]) -> bool:
        return self._is_typed(node.left, typed, is_operand=True) and all(
            not isinstance(op, (ast.Is, ast.IsNot))
            and self._is_typed(right, typed, is_operand=not isinstance(op, (ast.In, ast.NotIn)))
            for op, right in zip(node.ops, node.comparators, strict=True)
        )

    def _names_inside(self, node: ast.AST, typed: set[str]) -> set[str]:
        """The variables whose types are known inside a comprehension in the user's expression.

        They are `typed`, plus its loop variables that run over something typed, less its other loop variables.
        """
        for loop in getattr(node, "generators", ()):
            own = {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
            typed = typed | own if self._is_typed(loop.iter, typed) else typed - own
        return typed

    def _is_typed(self, node: ast.AST, typed: set[str], is_operand: bool = False) -> bool:
        match node:
            case ast.UnaryOp() | ast.Compare():
                return True
            case ast.BinOp() if is_operand:  # Elsewhere it may join lists, and so hold whatever they do.
                return True
            case ast.Name(id=name):
                return name in typed
            case ast.Attribute(attr=name) if name in self._untyped_fields:
                return False
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return name in _MAKE_NUMBERS or (
                    name not in _MAKE_ANYTHING and all(self._is_typed(own, typed) for own in arguments)
                )
            case ast.Subscript(value=container):
                return self._is_typed(container, typed)
        inner = self._names_inside(node, typed)
        return all(self._is_typed(child, inner) for child in ast.iter_child_nodes(node))


def _wrapped(operand: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("__operand", ast.Load()), [operand], [])


def _check(first: Any, second: Any) -> None:
    for number, other in ((first, second), (second, first)):
        if type(number) in _NEVER_TEXT and isinstance(other, (str, bytes)):
            advice = "Write True or False" if type(number) is bool else "Write a number"
            raise UsageError(
                f"{_NEVER_TEXT[type(number)]} is not text, so it never equals {shortened(repr(other))}. "
                f"{advice} without quotes, and text within them."
            )
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        for pair in zip(first, second, strict=False):
            _check(*pair)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: _Operand, other: _Operand) -> Any:
        _check(self.value, other.value)
        return compare(self.value, other.value)

    return method


class _Operand:
    """A wrapper for one side of a comparison, which raises UsageError if text meets a number or a boolean."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __contains__(self, wanted: _Operand) -> bool:
        items = self.value
        if isinstance(items, Iterator):
            return any(wanted == _Operand(item) for item in items)
        if isinstance(items, (list, tuple, dict, Set, ValuesView)):
            for item in items:
                _check(wanted.value, item)
        return wanted.value in items
