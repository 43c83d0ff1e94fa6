"""Parsing one command-line argument or CSV cell as the type of its column or field."""

from __future__ import annotations

import math
import re

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.yson import Value
from flowstate.reporting import shortened
from flowstate.values import json_view, syntax

# 5.0 is five, as data frames save it. 5.000 may be five thousand.
_INTEGER = re.compile(r"([+-]?[0-9]{1,30})(?:u|\.(?!000$)0*)?")
_DOUBLE = re.compile(
    r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?|%?[+-]?(?:nan|inf|infinity)", re.I
)
_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9][0-9]{0,2},[0-9]{3}$)[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_ROUNDED = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)?[eE]\+?[0-9]+")
_SEPARATED = re.compile(r"[+-]?[0-9]+(?:[,.\s'][0-9]+)+")
_BOOLEANS = {"true": True, "%true": True, "1": True, "false": False, "%false": False, "0": False}


def text_bytes(text: str) -> bytes:
    """The original bytes of a command-line argument. Python holds those that are not UTF-8 as surrogates."""
    return text.encode(errors="surrogateescape")


def parse_cell(column: Column, text: str) -> Value:
    try:
        value = parse_as(column.kind, text)
    except UsageError as error:
        raise UsageError(f'Column "{column.name}" has type {column.type}: {error}') from None
    return column.convert(value)


def parse_as(kind: str, text: str, like: Value = None) -> Value:
    """Parse text as a value of one YSON kind, or of "any". A string is taken exactly as it is."""
    if kind == "string":
        return yson.from_bytes(text_bytes(text))
    bare = text.strip()
    if kind in ("int64", "uint64"):
        return _integer(kind, bare)
    if kind == "double":
        return _double(bare)
    if kind == "boolean":
        if bare.lower() not in _BOOLEANS:
            raise UsageError(f'"{shortened(text)}" is not true or false.')
        return _BOOLEANS[bare.lower()]
    value = _untyped(text, like)
    if kind in ("list", "map") and yson.kind(value) != kind:
        raise UsageError(f'"{shortened(text)}" is not a {kind}.')
    return value


def unquoted(text: str) -> str:
    """The text of `--field PATH=V` without the optional quotes around V, which are how to give an empty string."""
    if len(text) < 2 or not text[0] == text[-1] == '"':
        return text
    try:
        return yson.to_bytes(syntax.parse(text_bytes(text)).node).decode(errors="surrogateescape")
    except UsageError:
        return text


def _untyped(text: str, like: Value) -> Value:
    try:
        document = syntax.parse(text_bytes(text))
    except syntax.BadSyntaxError:
        if text.lstrip().startswith(("{", "[", "<", '"')) or _INTEGER.fullmatch(text.strip()):
            raise
        return parse_as("string", text)
    return json_view.from_json(document.node, like) if document.is_json else document.node


def _integer(kind: str, text: str) -> Value:
    match = _INTEGER.fullmatch(text)
    if match is None:
        raise UsageError(f'"{shortened(text)}" is not an integer{_number_hint(text)}.')
    number = int(match[1])
    if not (0 <= number < 2**64 if kind == "uint64" else -(2**63) <= number < 2**63):
        raise UsageError(f"{number} is out of range for {kind}.")
    return yson.Uint64(number) if kind == "uint64" else number


def _number_hint(text: str) -> str:
    if _ROUNDED.fullmatch(text):
        return ". A spreadsheet may have rounded it: export it again with the column formatted as text"
    if _SEPARATED.fullmatch(text):
        return ". Its separator could mark decimals or thousands: write digits only"
    return ""


def _double(text: str) -> float:
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if not _DOUBLE.fullmatch(text):
        hint = ". Its separator could mark decimals or thousands: write it like 1234.5"
        raise UsageError(f'"{shortened(text)}" is not a number{hint if _SEPARATED.fullmatch(text) else ""}.')
    if math.isinf(number := float(text.removeprefix("%"))) and "inf" not in text.lower():
        raise UsageError(f"{shortened(text)} is too large for a double.")
    return number
