"""Compiling a user's filter expression over a protobuf message, so that sets, dicts and `in` compare as `==` does.

An enum equals both its name and its number, and no hash can match both. And `in` stops at its first match, which
would hide a misspelt name behind it.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Set, ValuesView
from typing import Any

from flowstate.values import comparisons
from flowstate.values.proto import reflection
from flowstate.values.proto.operands import Number


def compiled(tree: ast.Expression, descriptor: Any) -> Callable[[dict[str, Any]], Any]:
    """Compile a user's Python expression to a function that evaluates it, given a dict of its variables.

    The variable `value` is a protobuf message of the type `descriptor`.
    """
    untyped = {
        "Extensions" if field.is_extension else field.name
        for field in reflection.reachable_fields(descriptor)
        if reflection.type_name(reflection.item_field(field)) in reflection.FREE_FORM
        and field.containing_type.full_name not in reflection.FREE_FORM
        and not field.containing_type.GetOptions().map_entry
    }
    typed = () if descriptor.full_name in reflection.FREE_FORM else ("value",)
    function = comparisons.compiled(_Rewriter().visit(copy.deepcopy(tree)), typed, {*untyped, "ListFields"})
    return lambda scope: function(_NAMES | scope)


class _Rewriter(ast.NodeTransformer):
    """Rewrites a user's expression so that its sets, dicts and `in` tests match a protobuf enum by name or number."""

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, (ast.Set, ast.SetComp)):
            return _call("__set", node)
        if isinstance(node, (ast.Dict, ast.DictComp)):
            return _call("__dict", node)
        # In `a in b == c`, b is also the left side of `==`, so only the last operand is wrapped.
        if isinstance(node, ast.Compare) and isinstance(node.ops[-1], (ast.In, ast.NotIn)):
            node.comparators[-1] = _call("__searched", node.comparators[-1])
        return node


def _call(name: str, argument: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), [argument], [])


def _holds_number(item: Any) -> bool:
    """Whether an item is the value of a numeric or enum protobuf field, or a tuple with such a value inside."""
    return isinstance(item, Number) or (isinstance(item, tuple) and any(map(_holds_number, item)))


class _Searched(Set[Any]):
    """The right side of an `in` in a user's expression: a collection that is searched by `==` and not by hash.

    A protobuf number or enum is compared with every item, even after a match, so that a misspelt name is refused.
    """

    def __init__(self, items: Collection[Any]) -> None:
        self._items = items

    def __contains__(self, wanted: object) -> bool:
        if not _holds_number(wanted):
            return any(item is wanted or item == wanted for item in self._items)
        return bool([item for item in self._items if item == wanted])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def _searched(items: Any) -> Any:
    is_plain = type(items) in (tuple, list, set, frozenset) or isinstance(items, (dict, KeysView, ValuesView))
    return _Searched(items) if is_plain else items


class _Set(Set[Any]):
    """The set type of a user's expression, in which a protobuf enum is found by its name or its number.

    The value of a numeric or enum field is looked for by `==`, and anything else by its hash.
    """

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = frozenset(items)
        self._has_numbers = not {type(item) for item in self._items} <= {str, int, float, bytes}

    def __contains__(self, wanted: object) -> bool:
        if self._has_numbers or _holds_number(wanted):
            return wanted in _Searched(self._items)
        return wanted in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(self._items)

    def __or__(self, other: Set[Any]) -> _Set:
        return self.union(other)

    def issubset(self, other: Iterable[Any]) -> bool:
        return self <= _Set(other)

    def issuperset(self, other: Iterable[Any]) -> bool:
        return self >= _Set(other)

    def union(self, *others: Iterable[Any]) -> _Set:
        return _Set([*self, *(item for other in others for item in other if item not in self)])

    def intersection(self, *others: Iterable[Any]) -> _Set:
        sets = list(map(_Set, others))
        return _Set(item for item in self if all(item in other for other in sets))

    def difference(self, *others: Iterable[Any]) -> _Set:
        sets = list(map(_Set, others))
        return _Set(item for item in self if not any(item in other for other in sets))

    def symmetric_difference(self, other: Iterable[Any]) -> Set[Any]:
        return self ^ _Set(other)


class _Dict(dict[Any, Any]):
    """The dict type of a user's expression, in which a protobuf enum finds its entry by its name or its number.

    A key is looked for by `==` where its hash finds nothing.
    """

    def __missing__(self, wanted: Any) -> Any:
        found = [value for key, value in self.items() if key == wanted]
        if not found:
            raise KeyError(wanted)
        return found[0]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in _Searched(self) else default


_NAMES = {"__set": _Set, "set": _Set, "frozenset": _Set, "__dict": _Dict, "__searched": _searched}
