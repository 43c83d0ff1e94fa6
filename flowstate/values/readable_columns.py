"""The rows of an external table that has uuid or decimal columns, whose text must not show them as bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flowstate.flow.yson import Value
from flowstate.values.codec import Codec
from flowstate.values.yson_codec import ColumnsCodec


class TypedRow(dict[Value, Value]):
    """An external row's cells as they are stored: a dict, with the `codec` that knows its columns and can print it.

    It is made as any dict is, with no codec, since `dataclasses.asdict` and its like rebuild a dict by its type.
    """

    codec: Codec | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy an external state's row as a plain dict, without the codec that is attached to it."""
        return dict, (dict(self),)


class ReadableColumnsCodec(ColumnsCodec):
    """The codec of an external row whose text has each uuid and decimal in its usual spelling.

    Python values, JSON and YSON keep the stored bytes.
    """

    def decode(self, payload: bytes) -> Value:
        return self._typed(super().decode(payload))

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        return list(map(self._typed, super().decode_each(payloads)))

    def _typed(self, value: Value) -> Value:
        if type(value) is dict:
            value = TypedRow(value)
            value.codec = self
        return value

    def by_field(self, value: Value) -> Value:
        if not isinstance(value, dict):
            return value
        return {
            name: self._columns[name].value_type.readable(cell) if name in self._columns else cell
            for name, cell in value.items()
        }

    def text(self, value: Value, expand: bool = False) -> str:
        return super().text(self.by_field(value), expand)

    def line(self, value: Value) -> str:
        return super().line(self.by_field(value))
