"""Building the `select_rows` query that reads a key range of a table, in the shape that Flow itself sends."""

from __future__ import annotations

from collections.abc import Sequence

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value
from flowstate.storage.store import Span


def select(
    table: Table, span: Span, limit: int, columns: Sequence[str] | None
) -> tuple[str, dict[str, Value]]:
    """Build the query for the first `limit` rows in a key range of a table: its text, and its placeholders' values.

    With no `columns`, it selects them all.
    """
    placeholders: dict[str, Value] = {}

    def literal(column: Column, value: Value) -> str:
        name = f"v{len(placeholders)}"
        is_yson = column.kind == "any" and value is not None
        placeholders[name] = yson.dumps(value) if is_yson else value
        return f"yson_string_to_any({{{name}}})" if is_yson else f"{{{name}}}"

    def compare(columns: Sequence[Column], sign: str, values: Sequence[Value]) -> str:
        names = ", ".join(_quoted(column.name) for column in columns)
        literals = ", ".join(map(literal, columns, values))
        return f"({names}) {sign} ({literals})" if len(columns) > 1 else f"{names} {sign} {literals}"

    conditions = [
        compare([column], "=", [value]) for column, value in zip(table.keys, span.equal, strict=False)
    ]
    for sign, bound in ((">=", span.lower), ("<", span.upper)):
        if bound is not None:
            conditions.append(compare([table.keys[len(span.equal)]], sign, [bound]))
    if span.name is not None:
        conditions.append(compare(table.keys[-1:], "=", [span.name]))
    if span.after is not None:
        conditions.append(compare(table.keys, ">", span.after))
    selected = ", ".join(map(_quoted, columns)) if columns else "*"
    where = f" where {' and '.join(conditions)}" if conditions else ""
    return f"{selected} from {_quoted(table.path)}{where} limit {limit}", placeholders


def _quoted(name: str) -> str:
    if "[" not in name and "]" not in name:
        return f"[{name}]"
    if "`" in name or "\\" in name:
        raise UsageError(
            f"The name {name} cannot be written in a query. Reach it through a link with a plain name."
        )
    return f"`{name}`"
