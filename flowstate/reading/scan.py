"""`scan`: the selected keys with their values, as Python values or as lines of JSON or YSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from flowstate.errors import DecodeError
from flowstate.flow.keys import Key
from flowstate.flow.yson import Value
from flowstate.reporting import spelled, warn
from flowstate.selecting.pages import decode_each
from flowstate.selecting.scan import Scan
from flowstate.states.state import CodecName, Entry
from flowstate.values import codecs, guess, inputs, key_text, printing
from flowstate.values.guess import Reading


class Item(NamedTuple):
    """One selected key of one state, with its value.

    Among several states, `codec` says how a value was read whose codec nobody named, and whether that is
    a `guess`. Otherwise both are None.
    """

    state: str
    key: Key
    value: Value
    codec: CodecName | None = None
    guess: bool | None = None


def items(scan: Scan, keys_only: bool) -> Iterator[list[Item]]:
    for entries, values in _decoded(scan, keys_only):
        yield [
            Item(
                entry.state.label,
                Key(entry.state.key, entry.key),
                *(_shown(value) if scan.scope else (value,)),
            )
            for entry, value in zip(entries, values, strict=True)
        ]


def dump(scan: Scan, form: str, keys_only: bool) -> Iterator[bytes]:
    """A scan's keys and values as lines of JSON or YSON, a page at a time."""
    viewer = _Viewer(scan)
    for entries, values in _decoded(scan, keys_only):
        schema = entries[0].state.key
        if not keys_only and (scan.scope or scan.codec(entries[0].state).name != "yson"):
            entries, values = _without_errors(scan, entries, list(map(viewer.view, entries, values)))
        field, keys = schema.field, key_text.outputs(schema, list(map(itemgetter(1), entries)))
        if scan.scope:
            records = [
                {"state": entry.state.label, field: key} | ({} if keys_only else _value_fields(value))
                for entry, key, value in zip(entries, keys, values, strict=True)
            ]
        elif keys_only:
            records = [{field: key} for key in keys]
        else:
            records = [{field: key, "value": value} for key, value in zip(keys, values, strict=True)]
        yield printing.lines(records, form)


def _shown(value: Value) -> tuple[Value, ...]:
    return (value.value, value.name, value.is_guess) if isinstance(value, Reading) else (value,)


def _value_fields(value: Value) -> dict[str, Value]:
    return dict(zip(("value", "codec", "guess"), _shown(value), strict=False))


def _decoded(scan: Scan, keys_only: bool) -> Iterator[tuple[list[Entry], list[Value]]]:
    """A scan's pages of entries with their decoded values.

    A bad row is reported and left out, and DecodeError comes at the end.
    """
    for page in scan.pages():
        entries = [entry for entry in page.selected if entry.payload is not None]
        values = [None] * len(entries) if keys_only else decode_each(scan.codec, entries)
        if scan.scope and not keys_only:
            values = [_with_its_codec(scan, *pair) for pair in zip(entries, values, strict=True)]
        entries, values = _without_errors(scan, entries, values)
        if entries:
            yield entries, values
    scan.finish()


def _with_its_codec(scan: Scan, entry: Entry, value: Value) -> Value:
    """An entry's value together with the codec that was guessed for it, as a Reading.

    The value stays bare if the user named its codec or its row is corrupt.
    """
    named = entry.state.named_codec(scan.catalog.choices)
    if not isinstance(entry.payload, bytes) or (named and entry.state.holds_bytes):
        return value
    if isinstance(value, DecodeError):
        return guess.read(entry.payload, None)
    return Reading(entry.payload, value, codecs.YSON, "yson", is_guess=named is None)


def _without_errors(scan: Scan, entries: list[Entry], values: list[Value]) -> tuple[list[Entry], list[Value]]:
    if not any(issubclass(kind, DecodeError) for kind in set(map(type, values))):
        return entries, values
    good = []
    for entry, value in zip(entries, values, strict=True):
        if isinstance(value, DecodeError):
            scan.bad_rows.add(value)
        else:
            good.append((entry, value))
    return [entry for entry, _ in good], [value for _, value in good]


class _Viewer:
    """Turns values into what JSON and YSON show, and says once if that leaves fields out."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._has_warned = False

    def view(self, entry: Entry, value: Value) -> Value:
        if isinstance(value, Reading):
            return replace(value, value=value.codec.view(value.value))
        codec = self._scan.codec(entry.state)
        if not self._has_warned and (unknown := codec.unknown_fields(value)):
            self._has_warned = True
            warning = inputs.unknown_fields_warning(entry.state.name_key(entry.key), unknown)
            warn(f"{warning} {spelled('check()', 'flowstate check')} lists all such keys.")
        try:
            return codec.view(value)
        except DecodeError as error:
            return entry.state.undecodable(entry.key, error, codec)
