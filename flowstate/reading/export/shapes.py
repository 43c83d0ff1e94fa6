"""The columns of values that have no schema. Each type is one that holds every value seen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from flowstate.flow import yson
from flowstate.flow.column_types import ANY, ColumnType
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import MOST_LEVELS, WHOLE_VALUE, Columns, Field, optional
from flowstate.reporting import first_few, spelled

_MOST_NAMES = 1_000
# In all the levels of one map. Ids under ids would otherwise take a million.
_MOST_NODES = 10_000
# A cluster takes 256 bytes, and the name may get a prefix.
_LONGEST_NAME = 200
_TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int64",
    yson.Uint64: "uint64",
    float: "double",
    **dict.fromkeys((str, bytes, yson.ByteString), "string"),
    list: "list",
    dict: "struct",
}


class _Shape:
    """The export type inferred so far from the YSON values seen at one field path.

    `name` is None while all are null.
    """

    def __init__(self, level: int) -> None:
        self.name: str | None = None
        self.is_mixed = self.is_bytes = False
        self.inner: dict[str, _Shape] = {}  # A list's items are under "*".
        self._level = level

    def add(self, values: Sequence[Value]) -> None:
        classes = set(map(type, values)) - {type(None)}
        if self.name == "any" or not classes:
            return
        names = {_TYPE_NAMES.get(each, "any") for each in classes} | ({self.name} if self.name else set())
        self.is_mixed = len(names - {"any"}) > 1
        self.is_bytes |= not classes.isdisjoint((bytes, yson.ByteString))
        self.name = names.pop()
        # Any other value with attributes has a class of its own.
        has_attributes = not classes.isdisjoint((yson.Uint64, yson.ByteString)) and any(
            map(yson.attributes, values)
        )
        is_too_deep = self.name in ("list", "struct") and self._level == MOST_LEVELS
        if names or self.name == "any" or has_attributes or is_too_deep:
            self._give_up()
        elif self.name == "list":
            self._add_inner({"*": [item for value in filter(None, values) for item in value]})
        elif self.name == "struct":
            members: dict[str, list[Value]] = {}
            for value in filter(None, values):
                for name, member in value.items():
                    members.setdefault(name, []).append(member)
            self._add_inner(members)

    def _add_inner(self, members: dict[str, list[Value]]) -> None:
        new = [name for name in members if name not in self.inner]
        if len(self.inner) + len(new) > _MOST_NAMES or not all(map(self._is_a_name, new)):
            self._give_up()
            return
        self.inner |= {name: _Shape(self._level + 1) for name in new}
        for name, values in members.items():
            self.inner[name].add(values)
        while self._nodes() > _MOST_NODES:
            max(self.inner.values(), key=_Shape._nodes)._give_up()

    def _is_a_name(self, name: Value) -> bool:
        """Whether a map's key can name a column or a struct's member in every format.

        An empty one can only name a column, which gets a prefix.
        """
        is_text = isinstance(name, str) and "\0" not in name
        return is_text and len(name.encode()) <= _LONGEST_NAME and (name != "" or self._level == 0)

    def _give_up(self) -> None:
        self.name, self.inner = "any", {}

    def _nodes(self) -> int:
        return 1 + sum(map(_Shape._nodes, self.inner.values()))

    @property
    def has_bytes(self) -> bool:
        return self.is_bytes or any(shape.has_bytes for shape in self.inner.values())

    def column_type(self) -> ColumnType:
        items = tuple(shape.column_type() for shape in self.inner.values())
        if self.name is None or (self.name == "struct" and not items):
            return optional(ANY)
        if self.name == "string" and not self.is_bytes:
            return optional(ColumnType("utf8"))
        return optional(ColumnType(self.name, items, tuple(self.inner) if self.name == "struct" else ()))

    def mixed_paths(self, path: str) -> Iterator[str]:
        if self.is_mixed:
            yield path or WHOLE_VALUE
        for name, shape in self.inner.items():
            yield from shape.mixed_paths(f"{path}/{name}" if path else name)


class InferredLayout:
    """Turns YSON or raw values, which have no schema, into an export's columns by inferring their types.

    If all the values are maps, each field gets a column. Otherwise one column holds the whole value.
    """

    def __init__(self, is_raw: bool) -> None:
        self._shape = _Shape(0)
        self._is_empty, self._has_fields = not is_raw, False
        self._shape.add([b""] if is_raw else [])

    @property
    def _members(self) -> dict[str, _Shape]:
        return self._shape.inner if self._shape.name == "struct" else {}

    def observe(self, values: Sequence[Value]) -> None:
        self._is_empty &= not values
        self._has_fields = self._has_fields or any(isinstance(value, dict) and value for value in values)
        self._shape.add(values)

    def fields(self) -> list[Field]:
        shapes = self._members or ({} if self._is_empty else {WHOLE_VALUE: self._shape})
        return [Field(name, shape.column_type(), shape.has_bytes) for name, shape in shapes.items()]

    def columns(self, values: Sequence[Value]) -> Columns:
        if not self._members:
            return [list(values)]
        maps = [value or {} for value in values]
        return [[value.get(name) for value in maps] for name in self._members]

    def remarks(self) -> list[str]:
        if self._has_fields and not self._members and not self._shape.is_mixed:
            return [
                f'There is only the column "{WHOLE_VALUE}": a value has attributes or a name that no table takes, '
                f"or they have over {_MOST_NAMES:,} names."
            ]
        if not (paths := list(self._shape.mixed_paths(""))):
            return []
        counting = spelled("stats(fields=True)", "flowstate stats --fields")
        return [
            f"Of mixed types, and so JSON text or yson: {first_few(paths, 10)}. {counting} counts the types."
        ]
