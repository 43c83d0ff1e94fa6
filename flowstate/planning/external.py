"""The accessor for external and joined states, and the rows that it reads and writes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.keys import StoredKey
from flowstate.planning.batch import Batch
from flowstate.planning.slot import ABSENT
from flowstate.states.state import StateSpec
from flowstate.values.yson_codec import ColumnsCodec


class Payload:
    """A row of an external state, as a read-only map of its columns that are not null. It mirrors Flow's SDK."""

    def __init__(self, codec: ColumnsCodec, columns: Mapping[str, Any]) -> None:
        self._codec = codec
        self._fixed = columns

    def _columns(self) -> Mapping[str, Any]:
        return self._fixed

    def __getitem__(self, column: str) -> Any:
        """The value of a column in an external state's row. A null raises KeyError.

        A string gives str, or bytes if it is not UTF-8.
        """
        value = self._columns()[column]
        return yson.to_bytes(value) if isinstance(value, yson.ByteString) else value

    def get(self, column: str, value_type: type | None = None) -> Any:
        """The value of a column in an external state's row, or None if it is null.

        As in Flow's SDK, a string is bytes unless `value_type` is str.
        """
        value = self._columns().get(column)
        if yson.kind(value) != "string":
            return value
        return yson.to_bytes(value).decode() if value_type is str else yson.to_bytes(value)

    def __contains__(self, column: object) -> bool:
        return column in self._columns()

    def keys(self) -> list[str]:
        """The names of the columns that are not null in this row of an external state."""
        return list(self._columns())

    def to_dict(self) -> dict[str, Any]:
        """This row of an external state as a dict by column name, without the null columns."""
        return {name: self[name] for name in self._columns()}

    def to_builder(self) -> PayloadBuilder:
        """A builder of a new row that starts with this row's columns."""
        return PayloadBuilder(self._codec, self._columns())

    def __repr__(self) -> str:
        return f"Payload({self.to_dict()!r})"


class PayloadBuilder:
    """Builds a row for an external state, a `Payload`, a column at a time."""

    def __init__(self, codec: ColumnsCodec, columns: Mapping[str, Any]) -> None:
        self._codec = codec
        self._columns = dict(columns)

    def set(self, column: str, value: Any) -> PayloadBuilder:
        """Set a column of the row being built; None makes it null.

        Raises UsageError for an unknown column or a wrong type.
        """
        described = self._codec.column(column)
        if value is None:
            self._columns.pop(column, None)
        else:
            self._columns[column] = described.convert(value)
        return self

    def finish(self) -> Payload:
        """Return the row that was built, with the columns that were set. The builder is empty afterwards."""
        columns, self._columns = self._columns, {}
        return Payload(self._codec, {name: value for name, value in columns.items() if value is not None})


class ExternalStateAccessor(Payload):
    """Reads and writes one key's row in an external or joined state.

    It reads as a `Payload` does, and only `set` and `clear` write.
    """

    def __init__(self, batch: Batch, state: StateSpec, key: StoredKey, codec: ColumnsCodec) -> None:
        super().__init__(codec, {})
        self._batch = batch
        self._state = state
        self._key = key

    def _columns(self) -> Mapping[str, Any]:
        value = self._batch.slot(self._state, self._key).get(self._codec, track=False)
        return {} if value is ABSENT else value

    def set(self, value: Payload | Mapping[str, Any]) -> None:
        """Replace the key's row in the external table. Columns left out become null; a row of only nulls is removed."""
        self._state.check_not_joined()
        if isinstance(value, PayloadBuilder):
            raise UsageError("set takes a payload, not its builder. Call .finish() on it.")
        payload = self._codec.encode(value.to_dict() if hasattr(value, "to_dict") else value)
        self._batch.slot(self._state, self._key).set_payload(self._codec, payload)

    def clear(self) -> None:
        """Remove the key's row from the external state's table."""
        self.set({})
