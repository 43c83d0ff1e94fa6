"""A value as a tree that people fold and unfold. A branch's children are made only when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from flowstate.flow import text, yson
from flowstate.flow.yson import Value
from flowstate.reporting import counted
from flowstate.values import codecs
from flowstate.values.raw_codec import hex_lines

_WIDEST_LEAF = 60


@dataclass(frozen=True)
class Branch:
    """One line of a tree: a `name`, what it holds, and the lines under it. Its texts are safe on a terminal."""

    name: str
    text: str = ""
    children: Callable[[], Iterator[Branch]] | None = None
    is_remark: bool = False  # The text is ours, and not a stored value.


def branches(value: Value) -> Callable[[], Iterator[Branch]]:
    """A function that gives the top lines of a value's tree: its fields or items, its hex dump, or the value itself."""
    if type(value) is bytes:
        return partial(_hex_dump, value)
    tree = codecs.for_value(value).by_field(value)
    if isinstance(tree, (dict, list)) and tree:
        return partial(_children, tree)
    return lambda: iter([_branch("", tree)])


def _branch(name: str, value: Value) -> Branch:
    kind = yson.kind(value)
    if kind in ("map", "list") and value:
        size = f"{{{counted(len(value), 'field')}}}" if kind == "map" else f"[{counted(len(value), 'item')}]"
        return Branch(name, size, partial(_children, value), is_remark=True)
    line = text.one_line(value)
    if len(line) <= _WIDEST_LEAF:
        return Branch(name, line)
    return Branch(name, f"{line[: _WIDEST_LEAF - 1]}…", partial(_pieces, line))


def _children(value: Value) -> Iterator[Branch]:
    if attributes := yson.attributes(value):
        yield _branch("<attributes>", attributes)
    if isinstance(value, dict):
        yield from (_branch(text.field_name(name), item) for name, item in value.items())
    else:
        yield from (_branch(str(index), item) for index, item in enumerate(value))


def _pieces(line: str) -> Iterator[Branch]:
    return (Branch("", line[at : at + _WIDEST_LEAF]) for at in range(0, len(line), _WIDEST_LEAF))


def _hex_dump(data: bytes) -> Iterator[Branch]:
    return (Branch("", line) for line in hex_lines(data))
