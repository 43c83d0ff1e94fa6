"""An export as a static table, with a strict schema."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.column_types import ColumnType, MisfitError
from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.reading.export.fields import Columns, Field
from flowstate.reading.export.rows import TypedRows
from flowstate.storage.static_table import Rows, StaticTable

_MODERN_NAMES = {"any": "yson", "boolean": "bool"}


def schema_of(fields: Sequence[Field]) -> list[Value]:
    return [{"name": field.name, "type_v3": _type_v3(field.type)} for field in fields]


def write_table(rows: TypedRows, table: StaticTable) -> None:
    schema = schema_of(rows.fields)
    columns = list(map(Column.parse, schema))

    def encode(page: Columns) -> Rows:
        try:
            cells = [list(map(column.convert, own)) for column, own in zip(columns, page, strict=True)]
        except UsageError as error:
            raise MisfitError(f"{error} A Parquet file can hold more") from None
        return Rows(yson.dumps_rows([column.name for column in columns], cells), len(cells[0]))

    def pages() -> Iterator[Rows]:
        return rows.pages(encode)

    table.write(schema, pages)


def _type_v3(cell_type: ColumnType) -> Value:
    name, items = cell_type.name, list(map(_type_v3, cell_type.items))
    match name:
        case "optional" | "list":
            return {"type_name": name, "item": items[0]}
        case "dict":
            key, value = (element["type"] for element in items[0]["elements"])
            return {"type_name": name, "key": key, "value": value}
        case "struct" | "variant" if cell_type.names or name == "struct":
            members = [{"name": own, "type": item} for own, item in zip(cell_type.names, items, strict=True)]
            return {"type_name": name, "members": members}
        case "tuple" | "variant":
            return {"type_name": name, "elements": [{"type": item} for item in items]}
        case "decimal":
            return {"type_name": name, "precision": cell_type.precision, "scale": cell_type.scale}
    return _MODERN_NAMES.get(name, name)
