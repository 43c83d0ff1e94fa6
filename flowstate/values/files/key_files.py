"""Reading a user's list of keys to select, from JSON, YSON, CSV or a copy of a static table."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, warn
from flowstate.values import syntax, table_cells
from flowstate.values.files import documents, records, table_copy, tabular
from flowstate.values.files.encoding import LineError
from flowstate.values.files.user_file import UserFile
from flowstate.values.inputs import Text

_ARRAY_OF_RECORDS = re.compile(r'\[\s*\{\s*"?(?:key|partition|value|state|problem|computation)\b')


class KeyLine(NamedTuple):
    """One key from a user's file of keys: its values by column name, or else the `whole` key with no names.

    `number` is its line, or its row if the `unit` says so. `about` is the state or `computation/*` that the line
    names, if any. `other_header` is a header that is no key column, or a cell under a blank header. A line about one
    timer has its `message_id`.
    """

    number: int
    columns: dict[str, Value] | None
    whole: syntax.Document | None = None
    about: str = ""
    other_header: str = ""
    message_id: str | None = None
    unit: str = "line"


def read_key_lines(file: UserFile, schemas: Sequence[KeySchema], needs_names: bool) -> Iterator[KeyLine]:
    """Read each key in a user's file of keys, in whichever format it is, for states with these key `schemas`.

    With `needs_names`, a key must name its columns or its state. Any state values in the file are ignored.
    """
    with records.opened(file) as (start, chunks):
        if start.startswith(table_copy.FIRST_LINE):
            yield from _from_table(*table_copy.load(chunks), schemas, needs_names)
        elif records.is_structured(start):
            names = {name for schema in schemas for name in schema.positions}
            for number, text in documents.split(chunks, in_array=_ARRAY_OF_RECORDS.match(start) is not None):
                with records.at_line(number):
                    line = _from_document(number, syntax.parse(text.encode()), names)
                    if needs_names and line.columns is None and not line.about:
                        raise _needs_names()
                yield line
        elif start:
            yield from _from_sheet(
                file, chunks, [schema for schema in schemas if schema.columns], needs_names
            )


def _needs_names() -> UsageError:
    return UsageError(
        "these states are not keyed alike, so each key must say what its values are. "
        'Add a header that names the columns, or give maps such as {"user": "ann"}.'
    )


def _from_document(number: int, document: syntax.Document, names: set[str]) -> KeyLine:
    """The key in one JSON or YSON value of a key file: a bare key, a map by column `names`, or a record from `scan`."""
    about, node = "", document.node if isinstance(document.node, dict) else {}
    for field in ("key", "partition"):
        # {"key": 5} is a map by column, for a column that is called key.
        if field in node and (field not in names or isinstance(node[field], (list, dict))):
            about = f"{node['computation']}/*" if "computation" in node else f"{node.get('state', '')}"
            document = syntax.Document(node[field], document.is_json)
            break
    key, message_id = document.to_value(), node.get("message_id") if about else None
    if not isinstance(key, dict) or list(key) == ["$stored"]:
        return KeyLine(number, None, document, about, message_id=message_id)
    for name in key.keys() - names if not about else ():
        raise UsageError(f'The key has no column "{name}". {did_you_mean(f"{name}", sorted(names))}')
    if not key:
        raise UsageError("This key names no column.")
    return KeyLine(number, key, None, about, message_id=message_id)


def _from_table(
    columns: Sequence[Column], rows: Iterator[Value], schemas: Sequence[KeySchema], needs_names: bool
) -> Iterator[KeyLine]:
    """Read a key from each row of a static table, whose columns are matched to the key's by name.

    Unlike a CSV cell, a cell has a type, and a null is a value of the key.
    """
    if not columns:
        return
    if not any(schema.columns for schema in schemas):
        yield from _whole_keys(columns, rows, needs_names)
        return
    known = {column.name: column for schema in schemas for column in schema.given}
    known |= {
        name: column
        for schema in schemas
        if schema.columns
        for name, column in records.columns_by_header(schema).items()
    }
    names = tabular.match_names([f"{column.name}" for column in columns], list(known))
    keys = {column.name: known[name] for column, name in zip(columns, names, strict=True) if name}
    found = {key.name for key in keys.values()}
    other = next((f"{column.name}" for column in columns if column.name not in keys), "")
    given = sorted({name for schema in schemas for name in schema.names})
    if found.isdisjoint(given):
        raise UsageError(f"it has none of the key's columns: {', '.join(given)}.")
    if len(found) < len(keys):
        raise UsageError(f"two of {', '.join(keys)} are the same key column. Keep one.")
    if other and not any(schema.columns and found.issuperset(schema.names) for schema in schemas):
        raise other_header(other, given)
    for column in columns:
        if column.name in keys:
            table_cells.check_type(column.name, column.value_type, keys[column.name].value_type)
    for number, row in enumerate(rows):
        values = {key.name: row.get(name) for name, key in keys.items()}
        yield KeyLine(number, values, other_header=other, unit="row")


def _whole_keys(columns: Sequence[Column], rows: Iterator[Value], needs_names: bool) -> Iterator[KeyLine]:
    """Read keys from a table's `key` column, where an export puts them as lists for a state with no key schema."""
    if needs_names:
        raise _needs_names()
    if not any(column.name == KeySchema.field for column in columns):
        raise UsageError(
            f'this state has no key schema, so its keys are lists in a column "{KeySchema.field}".'
        )
    for number, row in enumerate(rows):
        if yson.kind(key := row.get(KeySchema.field)) != "list":
            raise LineError(number, "this state has no key schema, so a key is a list.", "row")
        yield KeyLine(number, None, syntax.Document(key, False), unit="row")


def other_header(name: str, key_names: list[str]) -> UsageError:
    """The error for a key file that gives only some key columns, and another column that may be a misspelt one."""
    return UsageError(
        f'the header names only some key columns, so it may name nothing else, and "{name}" is none. '
        f"{did_you_mean(name, key_names)}"
    )


def _from_sheet(
    file: UserFile, chunks: Iterator[str], schemas: Sequence[KeySchema], needs_names: bool
) -> Iterator[KeyLine]:
    """Read a key from each row of a CSV file. With no header, the cells are the key's columns in order."""
    if not schemas:
        raise records.no_columns()
    sheet = tabular.read_sheet(chunks, list(map(records.headers, schemas)), is_key_file=True)
    columns = {
        name: column for schema in schemas for name, column in records.columns_by_header(schema).items()
    }
    given = {name for schema in schemas for name in records.headers(schema)}
    if sheet.header is None:
        if needs_names:
            raise LineError(1, f"{_needs_names()} The columns are: {', '.join(sorted(given))}.")
        names, other = records.headers(schemas[0]), ""
    else:
        title = ", and the lines above it as a title" if sheet.header_line > 1 else ""
        warn(f"{file.name}: reading line {sheet.header_line} as a header{title}.")
        names = sheet.names(list(columns))
        others = (header.strip() for header, name in zip(sheet.header, names, strict=True) if not name)
        other = next(filter(None, others), "")
    required = [name for name in names if name in given]
    for number, row in sheet.rows:
        with records.at_line(number):
            cells = tabular.cells_by_name(names, row, required)
        unnamed = (cell for cell, name in itertools.zip_longest(row, names) if cell and not name)
        values = {columns[name].name: Text(cell) for name, cell in cells.items()}
        yield KeyLine(number, values, other_header=other or next(filter(str.strip, unnamed), ""))
