"""An export as Arrow batches, and as Parquet. The only user of pyarrow, which is an extra."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.column_types import ColumnType, MisfitError
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.reading.export import fields
from flowstate.reading.export.fields import Columns, Convert, Field
from flowstate.reading.export.rows import TypedRows
from flowstate.values import json_view

try:
    import pyarrow as pa
except ModuleNotFoundError:
    raise UsageError(
        "Parquet and Arrow need pyarrow. Install it: pip install 'flowstate[parquet]'\n"
        "CSV and static tables need nothing more."
    ) from None

# Writing a group takes about ten times its size in memory.
_ROW_GROUP_BYTES = 2 * MIB
_MOST_DIGITS_IN_128_BITS = 38
_SCALARS = {
    **{
        f"{sign}int{bits}": pa.type_for_alias(f"{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    **dict.fromkeys(("bool", "boolean"), pa.bool_()),
    **dict.fromkeys(("utf8", "json", "uuid"), pa.string()),
    **dict.fromkeys(("date", "date32"), pa.date32()),
    **dict.fromkeys(("datetime", "datetime64", "timestamp", "timestamp64"), pa.timestamp("us", "UTC")),
    **dict.fromkeys(("interval", "interval64"), pa.duration("us")),
    "float": pa.float32(),
    "double": pa.float64(),
}
_NESTED = ("list", "dict", "struct", "tuple")


def reader(rows: TypedRows) -> Any:
    schema = pa.schema([(field.name, _arrow_type(field, field.type)) for field in rows.fields])
    converters = [fields.converter(field.type, partial(_converter, field)) for field in rows.fields]

    def batch(columns: Columns) -> Any:
        return pa.RecordBatch.from_arrays(list(map(_array, schema, converters, columns)), schema=schema)

    def batches() -> Iterator[Any]:
        yield from rows.pages(batch)
        rows.warn_of_surprises()

    return pa.RecordBatchReader.from_batches(schema, batches())


def write_parquet(rows: TypedRows, file: IO[bytes]) -> None:
    from pyarrow import parquet

    stream, group, size = reader(rows), [], 0
    with parquet.ParquetWriter(file, stream.schema, compression="zstd") as writer:
        for batch in stream:
            group.append(batch)
            size += batch.get_total_buffer_size()
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _array(column: Any, convert: Convert | None, cells: list[Value]) -> Any:
    try:
        return pa.array(list(map(convert, cells)) if convert else cells, column.type)
    except (ValueError, TypeError, OverflowError) as error:
        raise MisfitError(
            f'column "{column.name}", of type {column.type}, cannot hold it ({error!s:.200})'
        ) from None


def _arrow_type(field: Field, cell_type: ColumnType) -> Any:
    """The Arrow type for a column's type, or a nested one. What Arrow or Parquet has no type for is JSON text."""
    own = cell_type.present
    items = [_arrow_type(field, item) for item in own.items]
    match own.name:
        case "list":
            return pa.list_(items[0])
        case "dict":
            return pa.map_(*(part.type for part in items[0]))
        case "struct" | "tuple" if items:
            return pa.struct(zip(own.names or map(str, range(len(items))), items, strict=True))
        case "decimal":
            sized = pa.decimal128 if own.precision <= _MOST_DIGITS_IN_128_BITS else pa.decimal256
            return sized(own.precision, own.scale)
        case "string" if field.has_bytes:
            return pa.binary()
    return _SCALARS.get(own.name, pa.string())


def _converter(field: Field, own: ColumnType) -> Convert | None:
    """The function that converts a table's cell of type `own` to the value that pyarrow takes.

    None if none is needed.
    """
    match own.name:
        case "tuple" if own.items:
            return tuple
        case "decimal":
            return partial(fields.decimal, own)
        case "uuid":
            return fields.uuid_text
        case "datetime" | "datetime64":
            return lambda seconds: seconds * 10**6
        case "string":
            return _plain_string if field.has_bytes else None
    is_typed = own.name in _SCALARS or (own.name in _NESTED and own.items)
    return None if is_typed else lambda cell: json_view.dumps_lines([cell])[:-1]


def _plain_string(cell: Value) -> Value:
    return yson.to_bytes(cell) if type(cell) is yson.ByteString else cell
