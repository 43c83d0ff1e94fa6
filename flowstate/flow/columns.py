"""A table's columns, and which values each one takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.column_types import ANY, ColumnType, MisfitError
from flowstate.flow.yson import Value

# Names that say too little without their `type_v3`. A description that lacks it takes any value.
_PARAMETRIC = ("optional", "list", "struct", "tuple", "dict", "variant", "decimal")


@dataclass(frozen=True)
class Column:
    """A column of a table or of a key. `type_v3` is YSON text, and empty where `type` says it all."""

    name: str
    type: str
    expression: str = ""
    required: bool = False
    type_v3: bytes = field(default=b"", compare=False)  # Older snapshots and runs lack it.

    @classmethod
    def parse(cls, node: Value) -> Column:
        type_name, required = node.get("type"), is_true(node.get("required"))
        modern = node.get("type_v3", "any")
        full = ColumnType.parse(modern)
        if type_name is None:
            required = not full.is_nullable
            type_name = (full.items[0] if full.name == "optional" else full).name
        details = yson.dumps(modern) if full.present.name in _PARAMETRIC else b""
        return cls(str(node["name"]), str(type_name), str(node.get("expression") or ""), required, details)

    def describe(self) -> Value:
        """The column as a map, which `parse` reads back."""
        details = {"type_v3": yson.loads(self.type_v3)} if self.type_v3 else {}
        return {
            "name": self.name,
            "type": self.type,
            "expression": self.expression,
            "required": self.required,
            **details,
        }

    @cached_property
    def value_type(self) -> ColumnType:
        """The type of this column's values, other than null."""
        if self.type_v3:
            return ColumnType.parse(yson.loads(self.type_v3)).present
        return ANY if self.type in _PARAMETRIC else ColumnType(self.type)

    @cached_property
    def kind(self) -> str:
        """The YSON kind of this column's values if they are scalars, or else "any"."""
        kind = self.value_type.kind
        return "any" if kind in ("list", "map", "null") else kind

    def convert(self, value: Value) -> Value:
        """Check a value for this column, and return it as the table would give it back. Raises UsageError."""
        if yson.attributes(value):
            raise UsageError(f'Column "{self.name}" cannot hold a value with attributes.')
        if yson.kind(value) == "null":
            if self.required:
                raise UsageError(f'Column "{self.name}" is required, and cannot be null.')
            return None
        try:
            if self.kind == "any":
                yson.check_depth(value, limits.CELL_DEPTH)
            return self.value_type.convert(value)
        except (MisfitError, yson.YsonError, UnicodeError, OverflowError) as error:
            place = f" at {self.name}{error.path}" if isinstance(error, MisfitError) and error.path else ""
            raise UsageError(f'Column "{self.name}" cannot hold this value{place}: {error}.') from None


def parse_columns(schema: Value) -> tuple[Column, ...]:
    return tuple(map(Column.parse, schema or ()))


def is_true(flag: Value) -> bool:
    """Whether a spec's flag is set. Specs often hold a boolean as the bare string `true`."""
    return flag.lower() == "true" if isinstance(flag, str) else bool(flag)
