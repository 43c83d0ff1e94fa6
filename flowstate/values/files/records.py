"""Import files, whatever their format, as one stream of records; and what key files share with them."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from flowstate.errors import UsageError
from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema, StoredKey
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean
from flowstate.values import inputs, key_text, scalars, syntax
from flowstate.values.codec import Codec
from flowstate.values.files import documents, encoding, tabular
from flowstate.values.files.encoding import LineError
from flowstate.values.files.user_file import UserFile

# JSON or YSON, but not a title such as "[draft] totals".
_STRUCTURED = re.compile(r"\{|\[(?![^\W\d][^\r\n;\]]*\] *[^\s;,])")
_DOCUMENT, _CELLS = "d", "c"


class FileRecord(NamedTuple):
    """One key of a file. `source` is its value, still as text: `read_value` needs the value that it replaces."""

    line: int
    key: StoredKey
    source: str


@contextlib.contextmanager
def opened(file: UserFile) -> Iterator[tuple[str, Iterator[str]]]:
    """The start of a file's text, to tell its format by, and all of its text in pieces. Errors name the file."""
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
        yield start.lstrip(), itertools.chain([start], chunks)


def is_structured(start: str) -> bool:
    return _STRUCTURED.match(start) is not None


@contextlib.contextmanager
def at_line(line: int, unit: str = "line") -> Iterator[None]:
    """Say which line or row a fault is in."""
    try:
        yield
    except syntax.BadSyntaxError as error:
        reason = f"not valid {error.language} at column {error.column}: {error.reason}."
        raise LineError(line + error.line - 1, reason) from None
    except UsageError as error:
        raise LineError(line, error, unit) from None


def read_records(file: UserFile, label: str, schema: KeySchema, codec: Codec) -> Iterator[FileRecord]:
    """Each record of an import into the state `label`."""
    with opened(file) as (start, chunks):
        if is_structured(start):
            for line, text in documents.split(chunks, in_array=start[0] == "["):
                with at_line(line):
                    key = _key_of_document(text, label, schema, codec)
                yield FileRecord(line, key, _DOCUMENT + text)
        elif start:
            if not schema.columns:
                raise no_columns()
            yield from _from_sheet(
                tabular.read_sheet(chunks, [headers(schema)], is_key_file=False), schema, codec
            )


def no_columns() -> LineError:
    return LineError(1, """this state has no key schema, so give a key a line, such as ["a", 0].""")


def read_value(source: str, codec: Codec, like: Value) -> Value:
    if source[0] == _CELLS:
        return codec.from_cells(json.loads(source[1:]), like)
    document = syntax.parse(source[1:].encode())
    return inputs.from_document(codec, syntax.Document(document.node["value"], document.is_json), like)


def _key_of_document(text: str, label: str, schema: KeySchema, codec: Codec) -> StoredKey:
    document = syntax.parse(text.encode())
    node = document.node if isinstance(document.node, dict) else {}
    if schema.field not in node or "value" not in node:
        raise UsageError(f'expected an object with "{schema.field}" and "value", as scan prints them.')
    if node.get("state", label) != label:
        raise UsageError(f"this line is about {node['state']}, not {label}. Keep one state in a file.")
    if node.get("guess") and not node.get("codec") == codec.name == "yson":
        raise UsageError(
            f"this value is a guess ({node.get('codec')}), so it may not be what is stored. "
            "Scan this one state with its codec named, and import that."
        )
    return key_text.from_document(schema, syntax.Document(node[schema.field], document.is_json))


def headers(schema: KeySchema) -> list[str]:
    """What a header calls the columns of a key that a user gives."""
    return schema.names if schema.field == "key" else [schema.field]


def columns_by_header(schema: KeySchema) -> dict[str, Column]:
    """A key's columns, computed ones too, by what a header calls them."""
    computed = {schema.columns[index].name: schema.columns[index] for index in schema.hashes}
    return dict(zip(headers(schema), schema.given, strict=True)) | computed


def _from_sheet(sheet: tabular.Sheet, schema: KeySchema, codec: Codec) -> Iterator[FileRecord]:
    columns = columns_by_header(schema)
    known = [*columns, *codec.cell_names()]
    names = sheet.names(known)
    for header, name in zip(sheet.header or (), names, strict=True):
        if header.strip() and not name:
            raise LineError(
                sheet.header_line,
                f'there is no column "{header.strip()}". {did_you_mean(header.strip(), known)}',
            )
    if not set(filter(None, names)).difference(columns):
        raise LineError(
            sheet.header_line, f"the header names no value column: {', '.join(codec.cell_names())}."
        )
    for line, row in sheet.rows:
        with at_line(line):
            cells = tabular.cells_by_name(names, row, headers(schema))
            for index, (name, cell) in enumerate(zip(names, row, strict=False), 1):
                if not name and cell.strip():
                    raise UsageError(
                        f"column {index} holds a value and has no header. Name it, or remove it."
                    )
            key = schema.build_from(
                {
                    column.name: scalars.parse_cell(column, cells.pop(name))
                    for name, column in columns.items()
                    if name in cells
                }
            )
        yield FileRecord(line, key, _CELLS + json.dumps(cells))
