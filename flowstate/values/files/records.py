"""Reading a file of keys and values to import, from JSON, YSON or CSV. The reader of key files shares some steps."""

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
# The first character of a record's `source`: the rest is a JSON or YSON record, or a CSV row's cells as JSON.
_DOCUMENT, _CELLS = "d", "c"


class FileRecord(NamedTuple):
    """One key and its value from a file to import, with the number of its line.

    The value stays as text in `source`, because `read_value` needs the stored value that it replaces to parse it.
    """

    line: int
    key: StoredKey
    source: str


@contextlib.contextmanager
def opened(file: UserFile) -> Iterator[tuple[str, Iterator[str]]]:
    """Open a user's text file, and give the start of its text, to tell its format by, and all its text in chunks.

    A UsageError from the block gets the file's name.
    """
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
    """Whether a file that starts with this text is JSON or YSON, and not CSV."""
    return _STRUCTURED.match(start) is not None


@contextlib.contextmanager
def at_line(line: int, unit: str = "line") -> Iterator[None]:
    """A context that adds the number of a file's line, or of a table's row, to any UsageError raised inside it."""
    try:
        yield
    except syntax.BadSyntaxError as error:
        reason = f"not valid {error.language} at column {error.column}: {error.reason}."
        raise LineError(line + error.line - 1, reason) from None
    except UsageError as error:
        raise LineError(line, error, unit) from None


def read_records(file: UserFile, label: str, schema: KeySchema, codec: Codec) -> Iterator[FileRecord]:
    """Read each key and value from a JSON, YSON or CSV file that is to be imported into the state named `label`."""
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
    """The error for a CSV file of keys for a state with no key schema, whose keys have no columns to name."""
    return LineError(1, """this state has no key schema, so give a key a line, such as ["a", 0].""")


def read_value(source: str, codec: Codec, like: Value) -> Value:
    """Parse the value of an imported record from its `source` text. `like` is the value that it replaces, or None."""
    if source[0] == _CELLS:
        return codec.from_cells(json.loads(source[1:]), like)
    document = syntax.parse(source[1:].encode())
    return inputs.from_document(codec, syntax.Document(document.node["value"], document.is_json), like)


def _key_of_document(text: str, label: str, schema: KeySchema, codec: Codec) -> StoredKey:
    """The key of one JSON or YSON record to import. Refuses a record of another state, or whose value was a guess."""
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
    """The names that a CSV header uses for a key's columns, leaving out the hashes that flowstate computes."""
    return schema.names if schema.field == "key" else [schema.field]


def columns_by_header(schema: KeySchema) -> dict[str, Column]:
    """A key's columns, computed hashes included, by the name that a CSV header uses for each."""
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
