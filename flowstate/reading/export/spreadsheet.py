"""An export as CSV, for spreadsheets. Text stays text there, so the file is not for reading back."""

from __future__ import annotations

import csv
import io
import math
import re
from functools import partial
from typing import IO

from flowstate.flow import yson
from flowstate.flow.column_types import ColumnType
from flowstate.flow.yson import Value
from flowstate.reading.export import fields
from flowstate.reading.export.fields import Columns, Convert, Field
from flowstate.reading.export.rows import TypedRows
from flowstate.reporting import counted, warn
from flowstate.values import json_view
from flowstate.values.proto.tree import shortest

# A spreadsheet may trim blanks first, and some take the full-width signs too.
_SIGN = r"[=+\-@＝＋－＠]"
# One that splits at semicolons or tabs does not see our quotes, so a cell starts after those and after a line break.
_FORMULA_INSIDE = re.compile(rf'(?<=[;\t\r\n])(?=(?:[^\S\t\r\n]|")*{_SIGN})|(?<=;)(?=\t)')
_FORMULA = re.compile(rf"\A(?=[\t\r\n]|\s*{_SIGN})|{_FORMULA_INSIDE.pattern}")
_CALL = re.compile(r"[(|!]")
_TEXTS = ("string", "utf8", "json")


def write_csv(rows: TypedRows, file: IO[bytes]) -> None:
    cells = _Cells()
    formats = [cells.formatter(field) for field in rows.fields]

    def lines(columns: Columns) -> list[tuple[Value, ...]]:
        first, second, *rest = (list(map(*pair)) for pair in zip(formats, columns, strict=True))
        return list(zip(map(cells.first_in_line, first, second), second, *rest, strict=True))

    # Without the mark, Excel reads the file in the machine's own encoding.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(cells.text(field.name) for field in rows.fields)
        for page in rows.pages(lines):
            writer.writerows(page)
    rows.warn_of_surprises()
    if cells.guarded:
        warn(
            f"{counted(cells.guarded, 'cell')} got a leading ', or one after a separator, "
            "so that a spreadsheet runs no formula. For the exact text, export to Parquet."
        )


class _Cells:
    """Makes cells into CSV text, and counts those that it has `guarded` from being run as formulas."""

    def __init__(self) -> None:
        self.guarded = 0

    def formatter(self, field: Field) -> Convert:
        own, convert = field.type.present, fields.converter(field.type, _converter)
        show: Convert = self._nested
        if own.name in _TEXTS:
            show = self.text
        elif own.kind == "double" or own.name == "decimal":
            show = self._number
        elif own.kind in ("int64", "uint64", "string"):
            show = format
        return lambda cell: None if cell is None else show(convert(cell) if convert else cell)

    def text(self, string: Value) -> str:
        text = string if type(string) is str else yson.from_bytes(yson.to_bytes(string))
        return self._guard(_FORMULA, text) if isinstance(text, str) else _json(text)

    def first_in_line(self, cell: str | None, following: str | None) -> str | None:
        """A line's first cell, guarded if it could start a formula together with the `following` one.

        Where a comma is the decimal point, they can read as one: -5,1+call().
        """
        if cell and following and cell[0] == "-" and _CALL.search(following):
            return self.text(cell)
        return cell

    def _nested(self, value: Value) -> str:
        return self._guard(_FORMULA_INSIDE, _json(value))

    def _guard(self, formula: re.Pattern[str], text: str) -> str:
        text, count = formula.subn("'", text)
        self.guarded += count > 0
        return text

    def _number(self, number: float | str) -> str:
        """A number as CSV text. One that is not finite is guarded, since to a spreadsheet -inf is a formula."""
        return str(number) if math.isfinite(float(number)) else self.text(str(number))


def _converter(own: ColumnType) -> Convert | None:
    """The function that makes a cell of type `own` readable in CSV, as a time in ISO 8601. None if none is needed."""
    if own.name in fields.MICROSECONDS_IN:
        return partial(fields.time_text, own)
    match own.name:
        case "uuid":
            return fields.uuid_text
        case "decimal":
            return lambda cell: f"{fields.decimal(own, cell):f}"
        case "float":
            return shortest
        case "dict":
            return _as_map
    return None


def _as_map(pairs: Value) -> Value:
    """Turn a `dict` cell's list of pairs into a map, to print as a JSON object. The pairs are kept if a key repeats."""
    named = {key if yson.kind(key) == "string" else _json(key): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs


def _json(value: Value) -> str:
    return json_view.dumps_lines([value])[:-1].decode()
