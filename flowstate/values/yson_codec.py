"""The codecs of YSON values: those stored as bytes, those stored as a table cell, and the rows of external tables."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from flowstate import limits
from flowstate.errors import DecodeError, UsageError
from flowstate.flow import plain_yson, text, yson
from flowstate.flow.column_types import ColumnType
from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean
from flowstate.values import fields, json_view, scalars, syntax
from flowstate.values.codec import Codec, blank_cell
from flowstate.values.fields import FieldEdit


class YsonCodec(Codec):
    """The codec that reads and writes state values stored as YSON bytes, text or binary."""

    name = "yson"

    def decode(self, payload: bytes) -> Value:
        try:
            return yson.loads(payload)
        except yson.YsonError as error:
            raise _not_yson(error) from None

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        values = yson.loads_each(payloads)
        return [_not_yson(value) if type(value) is yson.YsonError else value for value in values]

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes:
        # The old value is the best guess at whether the new one is plain, and a wrong guess costs a walk.
        if replacing and plain_yson.is_plain(replacing) and (data := plain_yson.dumps(value, limits.DEPTH)):
            return data
        return _dumps(value, limits.DEPTH, binary=replacing is not None and yson.is_binary(replacing))

    def same(self, first: Value, second: Value) -> bool:
        return yson.same(first, second)

    def text(self, value: Value, expand: bool = False) -> str:
        return text.pretty(value, expand)

    def line(self, value: Value) -> str:
        return text.one_line(value)

    def from_text(self, data: bytes, like: Value) -> Value:
        return syntax.parse_yson(data)

    def from_json(self, node: Any, like: Value) -> Value:
        return json_view.from_json(node, like)

    def from_yson(self, node: Value, like: Value) -> Value:
        return node

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        if not cells.get("value", "").strip():
            raise blank_cell()
        document = syntax.parse(scalars.text_bytes(cells["value"]))
        return self.from_json(document.node, like) if document.is_json else document.node

    def edit(self, value: Value, edit: FieldEdit) -> None:
        fields.edit_yson(value, edit)


class UnnamedCodec(YsonCodec):
    """The fallback codec for comparing stored values when the user has named no format. A run records it as no codec.

    A map or a list is YSON beyond doubt. Anything else stays bytes: 007 and 7 may be different raw values.
    """

    def decode(self, payload: bytes) -> Value:
        return self.decode_each([payload])[0]

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        is_container = [payload.lstrip().startswith((b"{", b"[")) for payload in payloads]
        parsed = iter(yson.loads_each(list(itertools.compress(payloads, is_container))))
        return [
            value if wanted and type(value := next(parsed)) is not yson.YsonError else payload
            for payload, wanted in zip(payloads, is_container, strict=True)
        ]

    def describe(self) -> Value:
        return None


class BareCodec(YsonCodec):
    """The codec of a native or partition state, whose value is a YSON table cell and has a cell's limits.

    It encodes to binary YSON.
    """

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes:
        if yson.attributes(value) or yson.kind(value) == "null":
            raise UsageError("A native or partition state cannot be #, or have attributes at its top level.")
        return _dumps(value, limits.CELL_DEPTH, binary=True)

    def admit(self, payload: bytes) -> bytes:
        return self.encode(self.decode(payload))


class ColumnsCodec(BareCodec):
    """The codec of an external state's row, whose value is a map of the columns that are not null.

    A row with only nulls encodes to no bytes.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = {column.name: column for column in columns}
        self._with_variants = [column.name for column in columns if column.value_type.has_variant]

    def decode(self, payload: bytes) -> Value:
        return super().decode(payload or b"{}")

    def decode_each(self, payloads: Sequence[bytes]) -> list[Value]:
        return super().decode_each([payload or b"{}" for payload in payloads])

    def encode(self, value: Value, replacing: bytes | None = None) -> bytes:
        if not isinstance(value, Mapping) or yson.attributes(value):
            raise UsageError(
                f"An external state's value is a map of its columns: {', '.join(self._columns)}."
            )
        given = {self.column(name).name for name, cell in value.items() if yson.kind(cell) != "null"}
        if not given:
            return b""
        cells = {
            name: column.convert(value.get(name))
            for name, column in self._columns.items()
            if name in given or column.required
        }
        return yson.dumps(cells, binary=True)

    def column(self, name: Value) -> Column:
        if name not in self._columns:
            raise UsageError(
                f'The value has no column "{name}". {did_you_mean(f"{name}", list(self._columns))}'
            )
        return self._columns[name]

    def from_json(self, node: Any, like: Value) -> Value:
        if isinstance(node, dict):
            # A data frame saves 5 as 5.0, and in a new row there is no old number to take the type of.
            integers = (name for name, column in self._columns.items() if column.kind in ("int64", "uint64"))
            like = {name: 0 for name in integers if type(node.get(name)) is float} | (like or {})
            like |= dict.fromkeys(self._with_variants)  # The old alternative's types say nothing of the new.
        return super().from_json(node, like)

    def empty_payload(self) -> bytes | None:
        return b""

    def cell_names(self) -> list[str]:
        return list(self._columns)

    def from_cells(self, cells: Mapping[str, str], like: Value) -> Value:
        return {name: scalars.parse_cell(self.column(name), cell) for name, cell in cells.items()}

    def edit(self, value: Value, edit: FieldEdit) -> None:
        head = edit.steps[0].partition(".")[0]
        name = fields.step_name(edit.steps[0])
        if name not in self._columns and head in self._columns:
            raise edit.error(f"YSON paths use slashes: write {edit.path.replace('.', '/')}.")
        column = self.column(name)
        if column.kind != "any" and len(edit.steps) > 1:
            raise edit.error(f'column "{name}" is of type {column.kind}, and has no fields.')
        declared = reduce(ColumnType.at, map(fields.step_name, edit.steps[1:]), column.value_type)
        fields.edit_yson(value, edit, declared)


def _not_yson(error: yson.YsonError) -> DecodeError:
    return DecodeError(f"it is not YSON ({error})")


def _dumps(value: Value, depth: int, binary: bool) -> bytes:
    try:
        yson.check_depth(value, depth)
        return yson.dumps(value, binary)
    except yson.YsonError as error:
        raise UsageError(f"The value cannot be stored as YSON: {error}.") from None
