"""Which columns a state has as a table, and what they are called. `export` writes them, and `import` reads them."""

from __future__ import annotations

from flowstate.flow.column_types import ColumnType
from flowstate.flow.columns import Column
from flowstate.reading.export.declared import DeclaredLayout
from flowstate.reading.export.fields import Field, Layout, optional, renamed
from flowstate.reading.export.shapes import InferredLayout
from flowstate.states.state import StateSpec
from flowstate.values.codec import Codec

_WRITTEN_AT = Field("written_at", optional(ColumnType("timestamp")))
_WHOLE_KEY = Column("key", "any")


def of_keys(state: StateSpec) -> DeclaredLayout:
    return DeclaredLayout(state.key.given or [_WHOLE_KEY])


def of_values(state: StateSpec, codec: Codec) -> Layout:
    if codec.has_schema:
        from flowstate.reading.export.messages import MessageLayout

        return MessageLayout(codec.decode(b"").DESCRIPTOR)
    return DeclaredLayout(state.table.values) if state.owns_table else InferredLayout(codec.name == "raw")


def all_fields(keys: Layout, values: Layout) -> list[Field]:
    """All the columns of an export, under distinct names: the key's, the write time, and then the value's."""
    own = renamed(keys.fields(), [], "key_")
    own += renamed([_WRITTEN_AT], own, "row_")
    return own + renamed(values.fields(), own, "value_")
