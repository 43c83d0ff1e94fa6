"""Keys as users type them and as flowstate prints them. Every printed key parses back."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Sequence

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema, StoredKey, check_stored
from flowstate.flow.tables import PARTITION_KEY
from flowstate.flow.yson import Value
from flowstate.reporting import shortened, spelled, warn
from flowstate.values import json_view, scalars, syntax

_STORED = "$stored"
_BARE_CELL = re.compile(r"[\w./@:+%-]+")
_TABLE_CELL = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')


def from_arguments(schema: KeySchema, arguments: Sequence[str]) -> StoredKey:
    """A key from one text for each of its columns."""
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
    """A key from its YSON or JSON, or from a line of `scan --keys-only` in any format."""
    try:
        document = syntax.parse(scalars.text_bytes(given.strip().removesuffix(";")))
        return from_document(schema, _key_of_record(schema, document))
    except UsageError as error:
        cells = _TABLE_CELL.findall(given)
        if cells and len(cells) == len(schema.given) and not cells[0].startswith(("[", "{", "<")):
            return schema.build(list(map(_from_table_cell, schema.given, cells)))
        if isinstance(error, syntax.BadSyntaxError):
            raise UsageError(f"The key does not parse. {error}") from None
        raise


def _key_of_record(schema: KeySchema, document: syntax.Document) -> syntax.Document:
    """The key inside `{"key": …}` or `{"partition": …}`, unless that is a map by column."""
    untyped = [column.name for column in schema.given if column.kind == "any"]
    match document.node:
        case {"key": list() | dict() as key, **rest} if rest.keys() <= {"value"} and "key" not in untyped:
            return syntax.Document(key, document.is_json)
        case {"partition": key, **rest} if rest.keys() <= {"value"} and schema.columns == PARTITION_KEY:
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
    """A key from a list, a map by column, `{"$stored": TEXT}`, or the value of the only column."""
    node = document.to_value()
    if isinstance(node, dict) and list(node) == [_STORED] and isinstance(node[_STORED], str):
        return check_stored(syntax.parse_yson(node[_STORED].encode()))
    if isinstance(node, dict):
        return schema.build_from(node)
    if not isinstance(node, list) and not schema.columns:
        raise UsageError("""This state has no key schema. Give the key as a list, such as '["a"; 0]'.""")
    return schema.build(node if isinstance(node, list) else [node])


def prefix_from_arguments(schema: KeySchema, arguments: Sequence[str]) -> list[Value]:
    if not schema.columns:
        return [_source_value(argument) for argument in arguments]
    if len(arguments) > len(schema.given):
        option = spelled("prefix=", "--prefix")
        raise UsageError(f"There are more {option} values than key columns ({', '.join(schema.names)}).")
    return list(map(scalars.parse_cell, schema.given, arguments))


def _source_value(argument: str) -> Value:
    """One value of a key that has no schema: what the text reads as, or else a string."""
    try:
        return check_stored(scalars.parse_as("any", argument))
    except UsageError:
        return scalars.parse_as("string", argument)


def view(schema: KeySchema, key: StoredKey) -> Value:
    """A key as JSON and YSON output show it."""
    if schema.fits(key):
        values = schema.given_values(key)
        if not schema.has_untyped_values or _survives_json(schema, values):
            return values
    return json_view.Plain({_STORED: yson.dumps(key).decode()})


def views(schema: KeySchema, keys: Sequence[StoredKey]) -> list[Value]:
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
    """A key on one line, for people and for `from_text`."""
    return text.one_line(view(schema, key))
