"""Key files and import files, whatever their format, as one stream of records."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from flowstate.errors import UsageError
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean, warn
from flowstate.values import inputs, key_text, scalars, syntax
from flowstate.values.codec import Codec
from flowstate.values.files import documents, encoding, tabular
from flowstate.values.files.encoding import LineError
from flowstate.values.files.user_file import UserFile

_ARRAY_OF_RECORDS = re.compile(r'\[\s*\{\s*"?(?:key|partition|value|state|problem)\b')
# JSON or YSON, but not a title such as "[draft] totals".
_STRUCTURED = re.compile(r"\{|\[(?![^\W\d][^\r\n;\]]*\] *[^\s;,])")
_DOCUMENT, _CELLS = "d", "c"


class FileRecord(NamedTuple):
    """One key of a file. `source` is its value, still as text: `read_value` needs the value that it replaces."""

    line: int
    key: StoredKey
    source: str


def read_records(file: UserFile, label: str, schema: KeySchema, codec: Codec | None) -> Iterator[FileRecord]:
    """Each record of a file for the state `label`. With no codec it is a key file, and values in it are ignored."""
    with (
        file.open() as stream,
        file.named_in_errors(),
        contextlib.closing(encoding.read_chunks(stream)) as chunks,
    ):
        start = ""
        for chunk in chunks:
            start += chunk
            if len(start.lstrip()) > 64 or len(start) > 2**20:
                break
        rest, start = itertools.chain([start], chunks), start.lstrip()
        if _STRUCTURED.match(start):
            in_array = start[0] == "[" and (codec is not None or _ARRAY_OF_RECORDS.match(start) is not None)
            for line, text in documents.split(rest, in_array):
                yield _from_document(line, text, label, schema, needs_value=codec is not None)
        elif start:
            if not schema.columns:
                raise LineError(
                    1, """this state has no key schema, so give a key a line, such as ["a", 0]."""
                )
            sheet = tabular.read_sheet(rest, _key_headers(schema), needs_header=codec is not None)
            if codec is None and sheet.header is not None:
                title = ", and the lines above it as a title" if sheet.header_line > 1 else ""
                warn(f"{file.name}: reading line {sheet.header_line} as a header{title}.")
            if sheet.header and len(sheet.header) > 1 and all(name[:1] == " " for name in sheet.header[1:]):
                warn("The header has a space after each separator. In a string cell, such a space is kept.")
            yield from _from_sheet(sheet, schema, codec)


def read_value(source: str, codec: Codec, like: Value) -> Value:
    if source[0] == _CELLS:
        return codec.from_cells(json.loads(source[1:]), like)
    document = syntax.parse(source[1:].encode())
    return inputs.from_document(codec, syntax.Document(document.node["value"], document.is_json), like)


def _from_document(line: int, text: str, label: str, schema: KeySchema, needs_value: bool) -> FileRecord:
    try:
        document = syntax.parse(text.encode())
        node = document.node if isinstance(document.node, dict) else {}
        field = schema.field
        # {"key": 5} is a map by column, for a column that is called key.
        is_record = field in node and (
            needs_value or field not in schema.names or isinstance(node[field], (list, dict))
        )
        if needs_value and not (is_record and "value" in node):
            raise UsageError(f'expected an object with "{field}" and "value", as scan prints them.')
        if is_record and node.get("state", label) != label:
            raise UsageError(f"this line is about {node['state']}, not {label}. Keep one state in a file.")
        given = syntax.Document(node[field], document.is_json) if is_record else document
        return FileRecord(
            line, key_text.from_document(schema, given), _DOCUMENT + text if needs_value else ""
        )
    except syntax.BadSyntaxError as error:
        reason = f"not valid {error.language} at column {error.column}: {error.reason}."
        raise LineError(line + error.line - 1, reason) from None
    except UsageError as error:
        raise LineError(line, error) from None


def _key_headers(schema: KeySchema) -> list[str]:
    return schema.names if schema.field == "key" else [schema.field]


def _from_sheet(sheet: tabular.Sheet, schema: KeySchema, codec: Codec | None) -> Iterator[FileRecord]:
    key_headers = _key_headers(schema)
    names = key_headers if sheet.header is None else _column_names(sheet, schema, codec)
    columns = dict(zip(key_headers, schema.given, strict=True))
    columns |= {schema.columns[index].name: schema.columns[index] for index in schema.hashes}
    needed = max(index + 1 for index, name in enumerate(names) if name)
    for line, row in sheet.rows:
        try:
            if len(row) < needed or "".join(row[len(names) :]).strip():
                raise UsageError(
                    f"expected {needed} cells ({', '.join(filter(None, names))}), and found {len(row)}."
                )
            for index, (name, cell) in enumerate(zip(names, row, strict=False), 1):
                if name is None and codec is not None and cell.strip():
                    raise UsageError(
                        f"column {index} holds a value and has no header. Name it, or remove it."
                    )
            cells = {name: cell for name, cell in zip(names, row, strict=False) if name and cell}
            if empty := [name for name in key_headers if name not in cells]:
                raise UsageError(
                    f'key column "{empty[0]}" is empty, which could be null or "". Use JSON for it.'
                )
            by_name = {
                column.name: scalars.parse_cell(column, cells.pop(name))
                for name, column in columns.items()
                if name in cells
            }
            key = schema.build_from(by_name)
        except UsageError as error:
            raise LineError(line, error) from None
        yield FileRecord(line, key, _CELLS + json.dumps(cells) if codec else "")


def _column_names(sheet: tabular.Sheet, schema: KeySchema, codec: Codec | None) -> list[str | None]:
    """The name of each column: None if its header is blank, and "" if a key file has no use for it."""
    assert sheet.header is not None
    key_names = [*_key_headers(schema), *(schema.columns[index].name for index in schema.hashes)]
    known = key_names + (codec.cell_names() if codec else [])
    folded = {tabular.fold(name): name for name in reversed(known)}
    names: list[str | None] = []
    for header in map(str.strip, sheet.header):
        name = header if header in known else folded.get(tabular.fold(header), "")
        if name and name in names:
            raise LineError(sheet.header_line, f'the header names "{name}" twice.')
        if header and not name and codec is not None:
            raise LineError(
                sheet.header_line, f'there is no column "{header}". {did_you_mean(header, known)}'
            )
        names.append(name if header else None)
    if codec is not None and not set(filter(None, names)).difference(key_names):
        raise LineError(
            sheet.header_line, f"the header names no value column: {', '.join(codec.cell_names())}."
        )
    return names
