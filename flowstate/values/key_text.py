"""Keys as users type them and as flowstate prints them. Every printed key parses back."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import Key, KeySchema, StoredKey, check_stored, stored_key, unwrap
from flowstate.flow.yson import Value
from flowstate.reporting import shortened, spelled, warn
from flowstate.values import json_view, scalars, syntax
from flowstate.values.inputs import Text

_STORED = "$stored"
_NEEDS_NO_QUOTES = re.compile(r"\w[\w./@:+-]*")
_BARE_CELL = re.compile(r"[\w./@:+%-]+")
_TABLE_CELL = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')


def parse(schema: KeySchema, key: object) -> StoredKey:
    """Turn a key as a user gives it into the stored key: Python values, Text, or a list or mapping of both."""
    if isinstance(key, Text):
        return from_text(schema, str(key))
    if isinstance(key, (list, tuple)) and all(isinstance(value, Text) for value in key):
        return from_arguments(schema, list(map(str, key)))
    if isinstance(key, (list, tuple)) and len(key) == len(schema.given):
        key = list(map(column_value, schema.given, key))
    elif isinstance(key, Mapping):
        known = {column.name: column for column in schema.columns}
        key = {
            name: column_value(known[name], value) if name in known else value for name, value in key.items()
        }
    return stored_key(schema, key)


def column_value(column: Column, value: object) -> Value:
    """Convert a Python value or Text to the type of one key column."""
    return scalars.parse_cell(column, str(value)) if isinstance(value, Text) else column.convert(value)


def from_arguments(schema: KeySchema, arguments: Sequence[str]) -> StoredKey:
    """Parse a stored key from command-line arguments, one for each key column."""
    if schema.field == "partition":
        option = spelled("partition=", "--partition ID")
        raise UsageError(f"This is a partition state. Name the partition with {option}.")
    if not schema.columns:
        example = _as_whole_key('["a"; 0]')
        raise UsageError(f"This state has no key schema. Give the whole key, such as {example}.")
    is_pasted = len(arguments) == 1 and arguments[0].lstrip().startswith(("[", "{"))
    hint = f"If this is a whole key, give it as {_as_whole_key(arguments[0])}." if is_pasted else ""
    try:
        if len(arguments) != len(schema.given):
            raise schema.wrong_length(len(arguments))
        key = schema.build(list(map(scalars.parse_cell, schema.given, arguments)))
    except UsageError as error:
        raise UsageError(f"{error} {hint}".rstrip()) from None
    if is_pasted and schema.given[0].kind == "string":  # Any text is a valid key there, so it is no error.
        with contextlib.suppress(UsageError):
            from_text(schema, arguments[0])
            warn(f"The key is read as one string, brackets included. {hint}")
    return key


def _as_whole_key(given: str) -> str:
    given = shortened(given.strip(), 200)
    return spelled(f"Text({given!r})", f"--key {shlex.quote(given)}")


def from_text(schema: KeySchema, given: str) -> StoredKey:
    """Parse a stored key from its YSON or JSON, or from a line of `scan --keys-only` in any format."""
    try:
        document = syntax.parse(scalars.text_bytes(given.strip().removesuffix(";")))
        if type(document.node) is float and list(map(_is_decimal, schema.given)) == [True]:
            return from_arguments(schema, [given.strip().removesuffix(";")])  # A double would round it.
        return from_document(schema, _key_of_record(schema, document))
    except UsageError as error:
        typed = _TABLE_CELL.findall(given)
        if typed and len(typed) == len(schema.given) and not typed[0].startswith(("[", "{", "<")):
            return schema.build(list(map(_from_table_cell, schema.given, typed)))
        if isinstance(error, syntax.BadSyntaxError):
            raise UsageError(f"The key does not parse. {error}") from None
        raise


def _key_of_record(schema: KeySchema, document: syntax.Document) -> syntax.Document:
    """Take the key out of a line of `scan`, `{"key": …}` or `{"partition": …}`. Any other document stays as it is."""
    untyped = [column.name for column in schema.given if column.kind == "any"]
    match document.node:
        case {"key": list() | dict() as key, **rest} if rest.keys() <= {"value"} and "key" not in untyped:
            return syntax.Document(key, document.is_json)
        case {"partition": key, **rest} if rest.keys() <= {"value"} and schema.field == "partition":
            return syntax.Document(key, document.is_json)
    return document


def _from_table_cell(column: Column, cell: str) -> Value:
    if cell.startswith('"') or cell == "#":
        return syntax.parse_yson(scalars.text_bytes(cell))
    if not _BARE_CELL.fullmatch(cell):
        raise UsageError(
            f"The key does not parse: {shortened(cell)} needs quotes, or brackets if it is a list."
        )
    return scalars.parse_cell(column, cell)


def from_document(schema: KeySchema, document: syntax.Document) -> StoredKey:
    """Make a key as a table stores it from the user's parsed JSON or YSON.

    That may be a list, a map by column, `{"$stored": TEXT}`, or a lone value.
    """
    node = document.to_value()
    if isinstance(node, dict) and list(node) == [_STORED] and isinstance(node[_STORED], str):
        return check_stored(syntax.parse_yson(node[_STORED].encode()))
    if isinstance(node, dict):
        return schema.build_from(node)
    if not isinstance(node, list) and not schema.columns:
        raise UsageError("""This state has no key schema. Give the key as a list, such as '["a"; 0]'.""")
    return schema.build(node if isinstance(node, list) else [node])


def parse_prefix(schema: KeySchema, values: Sequence[object]) -> list[Value]:
    """Convert the values of `--prefix`, as Python values or Text, to the types of a key's first columns."""
    if not schema.columns:
        return [source_value(value) for value in values]
    if len(values) > len(schema.given):
        option = spelled("prefix=", "--prefix")
        raise UsageError(f"There are more {option} values than key columns ({', '.join(schema.names)}).")
    return list(map(column_value, schema.given, values))


def source_value(value: object) -> Value:
    """Convert one value of a key that has no schema. Text is parsed as JSON or YSON, or else taken as a string."""
    if not isinstance(value, Text):
        return check_stored(value)
    try:
        return check_stored(scalars.parse_as("any", str(value)))
    except UsageError:
        return scalars.parse_as("string", str(value))


def view(schema: KeySchema, key: StoredKey) -> Value:
    """Convert a stored key for JSON or YSON output: a list of its columns without hashes.

    A key that would not read back from such a list is given as `{"$stored": TEXT}`.
    """
    if schema.fits(key):
        values = schema.given_values(key)
        if not schema.has_untyped_values or _survives_json(schema, values):
            return values
    return json_view.Plain({_STORED: yson.dumps(key).decode()})


def outputs(schema: KeySchema, keys: Sequence[StoredKey]) -> list[Value]:
    """Many keys as JSON and YSON output show them: each a list of its columns, or a partition's id."""
    if schema.field == "partition":
        return [key[1] for key in keys]
    if schema.has_untyped_values or not schema.all_fit(keys):
        return [view(schema, key) for key in keys]
    return list(
        map(list, zip(*([key[index] for key in keys] for index in schema.given_positions), strict=True))
    )


def _survives_json(schema: KeySchema, values: list[Value]) -> bool:
    kinds = [column.kind for column in schema.given] or ["any"] * len(values)
    untyped = [value for kind, value in zip(kinds, values, strict=True) if kind == "any"]
    return yson.same(json_view.from_json(json_view.to_json(untyped)), untyped)


def line(schema: KeySchema, key: StoredKey) -> str:
    """A key as one line of YSON for people, which `--key` reads back."""
    return text.one_line(_readable(schema, view(schema, key)))


def _readable(schema: KeySchema, shown: Value) -> Value:
    """A key's list of column values, with each uuid and decimal in its usual spelling. Any other key stays as it is."""
    if not (schema.columns and isinstance(shown, list)):
        return shown
    return [column.value_type.readable(value) for column, value in zip(schema.given, shown, strict=True)]


def fields(schema: KeySchema, key: StoredKey) -> dict[str, Value]:
    """The field that identifies a key in a record of JSON or YSON output: `{"key": […]}`, or `{"partition": id}`."""
    return {schema.field: outputs(schema, [key])[0]}


def fields_of(key: Key) -> dict[str, Value]:
    return fields(*unwrap(key))


def values(key: Key) -> str:
    """A key's column values as one line of YSON, for people to read. Unlike `line`, it may not parse back."""
    schema, stored = unwrap(key)
    return text.one_line(_readable(schema, list(key)) if schema.fits(stored) else list(key))


def column_text(example: Key, name: str, value: Value) -> str:
    """A value of the key column `name`, as text for people. `example` is any key that has that column."""
    schema = unwrap(example)[0]
    return text.one_line(schema.columns[schema.positions[name]].value_type.readable(value))


def option(key: Key) -> tuple[str, str]:
    """The option that names a key on the command line, and its value."""
    schema, stored = unwrap(key)
    return f"--{schema.field}", text.printable_name(stored[1]) if schema.field == "partition" else line(
        schema, stored
    )


def headings(key: Key) -> list[str]:
    """The column headings for a table of keys like this one."""
    return unwrap(key)[0].names or ["key"]


def cells(key: Key) -> list[str]:
    """A key as the cells of a table's row, each value as it would be typed as an argument."""
    schema, stored = unwrap(key)
    shown = _readable(schema, view(schema, stored))
    if not (schema.columns and isinstance(shown, list)):
        return [text.one_line(shown), *("" for _ in schema.names[1:])]
    return [
        value
        if isinstance(value, str)
        and (_BARE_CELL if _is_decimal(column) else _NEEDS_NO_QUOTES).fullmatch(value)
        else text.one_line(value).removesuffix("u")
        for column, value in zip(schema.given, shown, strict=True)
    ]


def _is_decimal(column: Column) -> bool:
    return column.value_type.name == "decimal"
