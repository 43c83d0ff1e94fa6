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
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_TEXTS = ("string", "utf8", "json")


def write_csv(rows: TypedRows, file: IO[bytes]) -> None:
    cells = _Cells()
    formats = [cells.formatter(field) for field in rows.fields]

    def lines(columns: Columns) -> list[tuple[Value, ...]]:
        return list(zip(*(map(*pair) for pair in zip(formats, columns, strict=True)), strict=True))

    # Without the mark, Excel reads the file in the machine's own encoding.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(cells.text(field.name) for field in rows.fields)
        for page in rows.pages(lines):
            writer.writerows(page)
    rows.warn_of_surprises()
    if cells.guarded:
        warn(
            f"{counted(cells.guarded, 'cell')} got a leading ', so that a spreadsheet runs no formula. "
            "For the exact text, export to Parquet."
        )


class _Cells:
    """Makes cells into text, and counts those that it `guarded` from being run."""

    def __init__(self) -> None:
        self.guarded = 0

    def formatter(self, field: Field) -> Convert:
        own, convert = field.type.present, fields.converter(field.type, _converter)
        show: Convert = _json
        if own.name in _TEXTS:
            show = self.text
        elif own.kind == "double" or own.name == "decimal":
            show = self._number
        elif own.kind in ("int64", "uint64", "string"):
            show = format
        return lambda cell: None if cell is None else show(convert(cell) if convert else cell)

    def text(self, string: Value) -> str:
        text = string if type(string) is str else yson.from_bytes(yson.to_bytes(string))
        if not isinstance(text, str):
            return _json(text)
        if not _FORMULA.match(text):
            return text
        self.guarded += 1
        return f"'{text}"

    def _number(self, number: float | str) -> str:
        """To a spreadsheet, -inf is a formula."""
        return str(number) if math.isfinite(float(number)) else self.text(str(number))


def _converter(own: ColumnType) -> Convert | None:
    """What makes a part of a cell into the value that people expect to read."""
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
    """A dict as a JSON object, unless it repeats a key."""
    named = {key if yson.kind(key) == "string" else _json(key): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs


def _json(value: Value) -> str:
    return json_view.dumps_lines([value])[:-1].decode()
