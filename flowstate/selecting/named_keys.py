"""The keys that a user names one by one, in a list or in a key file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.flow.keys import Key, KeySchema, StoredKey
from flowstate.states.state import StateSpec
from flowstate.storage.spool import Spool
from flowstate.values import key_text
from flowstate.values.files.records import read_records
from flowstate.values.files.user_file import UserFile


class NamedKeys:
    """A list of keys, or a key file. What they mean depends on the key schema, so they are read once for each."""

    def __init__(self, keys: Any) -> None:
        self._source: UserFile | tuple[object, ...]
        if isinstance(keys, os.PathLike) or hasattr(keys, "read"):
            self._source = UserFile(keys, is_reread=True)
        elif isinstance(keys, (str, bytes, Mapping, Key)) or not isinstance(keys, Iterable):
            raise UsageError(
                "keys takes a list of keys, or a Path or file object for a key file. "
                "For one key, write keys=[key]."
            )
        else:
            self._source = tuple(keys)
        self._spools: dict[KeySchema, Spool] = {}

    @property
    def is_one_key(self) -> bool:
        return isinstance(self._source, tuple) and len(self._source) == 1

    def in_order(self, state: StateSpec) -> Iterator[StoredKey]:
        """Each key once, in stored order."""
        return map(order.decode, self._spool(state).keys())

    def includes(self, state: StateSpec, key: StoredKey) -> bool:
        return order.encode(key) in self._spool(state)

    def _spool(self, state: StateSpec) -> Spool:
        if state.key not in self._spools:
            self._spools[state.key] = Spool((order.encode(key), 0, "") for key in self._read(state))
        return self._spools[state.key]

    def _read(self, state: StateSpec) -> Iterator[StoredKey]:
        if isinstance(self._source, UserFile):
            return (record.key for record in read_records(self._source, state.label, state.key, None))
        return (key_text.parse(state.key, key) for key in self._source)
