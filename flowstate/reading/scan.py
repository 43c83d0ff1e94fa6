"""`scan`: the selected keys with their values, as Python values or as lines of JSON or YSON."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from flowstate.errors import DecodeError
from flowstate.flow.keys import Key
from flowstate.flow.yson import Value
from flowstate.reporting import spelled, warn
from flowstate.selecting.scan import Scan, decode_each
from flowstate.states.state import Entry
from flowstate.values import inputs, key_text, printing


class Item(NamedTuple):
    """One selected key of one state, with its value."""

    state: str
    key: Key
    value: Value


def items(scan: Scan, keys_only: bool) -> Iterator[list[Item]]:
    for entries, values in _decoded(scan, keys_only):
        yield [
            Item(entry.state.label, Key(entry.state.key, entry.key), value)
            for entry, value in zip(entries, values, strict=True)
        ]


def dump(scan: Scan, form: str, keys_only: bool) -> Iterator[bytes]:
    """The lines of each page."""
    assert scan.state is not None
    schema, viewer = scan.state.key, _Viewer(scan)
    for entries, values in _decoded(scan, keys_only):
        if not keys_only and scan.codec(scan.state).name != "yson":
            entries, values = _without_errors(scan, entries, list(map(viewer.view, entries, values)))
        field, keys = schema.field, key_text.outputs(schema, list(map(itemgetter(1), entries)))
        if keys_only:
            records = [{field: key} for key in keys]
        else:
            records = [{field: key, "value": value} for key, value in zip(keys, values, strict=True)]
        yield printing.lines(records, form)


def _decoded(scan: Scan, keys_only: bool) -> Iterator[tuple[list[Entry], list[Value]]]:
    """Pages of entries and their values. A bad row is reported and left out, and DecodeError comes at the end."""
    for page in scan.pages():
        entries = [entry for entry in page.selected if entry.payload is not None]
        if entries and keys_only:
            yield entries, [None] * len(entries)
        elif entries:
            codecs = {state: scan.codec(state) for state in set(map(itemgetter(0), entries))}
            yield _without_errors(scan, entries, decode_each(codecs, entries))
    scan.finish()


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
        codec = self._scan.codec(entry.state)
        if not self._has_warned and (unknown := codec.unknown_fields(value)):
            self._has_warned = True
            warning = inputs.unknown_fields_warning(entry.state.name_key(entry.key), unknown)
            warn(f"{warning} {spelled('check()', 'flowstate check')} lists all such keys.")
        try:
            return codec.view(value)
        except DecodeError as error:
            return entry.state.undecodable(entry.key, error, codec)
