"""`get`: one key's value, as a Python value or as text."""

from __future__ import annotations

from flowstate.errors import DecodeError, NoValueError
from flowstate.flow.keys import StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.reporting import spelled, warn
from flowstate.states import names
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import inputs
from flowstate.values.inputs import MISSING, Text


def get(catalog: Catalog, state: StateSpec, key: StoredKey, default: Value) -> Value:
    codec, entry = catalog.codec(state), _entry(catalog, state, key)
    if entry.payload is not None:
        return state.decode(codec, entry)
    return codec.decode(inputs.payload_of(default, codec)) if isinstance(default, Text) else default


def get_text(catalog: Catalog, state: StateSpec, key: StoredKey, default: Value, form: str | None) -> Text:
    codec = catalog.codec(state)
    fallback = None if default is MISSING else inputs.payload_of(default, codec)
    payload = _entry(catalog, state, key).payload or fallback
    if payload is None:
        is_pasted = any(
            isinstance(value, str) and value.startswith("[") for value in state.key.given_values(key)
        )
        hint = f" To give a key as it is printed, use {spelled('Text(key)', '--key')}." if is_pasted else ""
        raise NoValueError(f"{state.name_key(key)} has no value.{hint}")
    if isinstance(payload, Cells):
        raise state.undecodable(key, payload)
    try:
        if (
            form in ("json", "yson")
            and codec.has_schema
            and (unknown := codec.unknown_fields(codec.decode(payload)))
        ):
            warn(inputs.unknown_fields_warning(state.name_key(key), unknown))
        return inputs.render(codec, payload, form)
    except DecodeError as error:
        raise state.undecodable(key, error, codec) from None


def _entry(catalog: Catalog, state: StateSpec, key: StoredKey) -> Entry:
    entry = catalog.rows.get(state, key)
    if entry.payload is None:
        names.warn_if_unused(catalog, state)
    return entry
