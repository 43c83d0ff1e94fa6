"""Reading ahead while planning: what a script reads for one key is fetched for the rest of the page's keys too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from operator import itemgetter

from flowstate.errors import UsageError
from flowstate.flow import order, yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.selecting.pages import by_key
from flowstate.selecting.timer_scan import timers_of
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values.codec import Codec

# Which columns of the current key another key is made of. With none, it is the current key itself.
_Pattern = tuple[int, ...]


class _Window:
    """A read-ahead cache for one state: the current page of entries, and the lookups that bring the next pages."""

    def __init__(self, coming: Sequence[bytes] = (), pages: Iterator[list[Entry]] | None = None) -> None:
        self.entries: dict[bytes, Entry] = {}
        self._decoded: dict[Codec, dict[bytes, Value]] = {}
        self._coming = set(coming)
        self._pages = pages or iter(())

    def advance_to(self, key_id: bytes) -> Entry | None:
        """Fetch pages until one has this encoded key, and return its entry.

        None if the key is not expected, or was in an earlier page, which is not kept.
        """
        while key_id in self._coming:
            self.entries = {order.encode(entry.key): entry for entry in next(self._pages)}
            self._coming.difference_update(self.entries)
            self._decoded = {}
        return self.entries.get(key_id)

    def take_decoded(self, key_id: bytes, codec: Codec) -> Value:
        if codec not in self._decoded:
            payloads = {
                key: entry.payload for key, entry in self.entries.items() if type(entry.payload) is bytes
            }
            self._decoded[codec] = dict(
                zip(payloads, codec.decode_each(list(payloads.values())), strict=True)
            )
        return self._decoded[codec].pop(key_id, None)


class Prefetch:
    """A read-ahead cache for the page of entries being planned.

    When a script first reads another state for one key, that state is fetched for the page's later keys too.
    """

    def __init__(self, catalog: Catalog, page: Sequence[Entry] = ()) -> None:
        keys = list(map(itemgetter(1), page))
        ids = list(map(order.encode, keys))
        own = {state: _Window() for state in set(map(itemgetter(0), page))}
        # Each entry's key in its computation, and that key's encoding.
        self.owners = list(zip(keys, ids, strict=True))
        if any(state.is_timers for state in own):
            self.owners = [(entry.state.owner(entry.key), by_key(entry)) for entry in page]
        self.at = 0
        self.fetched_bytes = 0  # Slots keep what was fetched, so their batch must know how much that is.
        self._catalog = catalog
        self._page = page
        self._timers: dict[tuple[str, bytes], list[Entry]] = {}
        for key_id, entry in zip(ids, page, strict=True):
            own[entry.state].entries[key_id] = entry
        self._own = {state.address: window for state, window in own.items()}
        self._windows: dict[str, dict[_Pattern | None, _Window]] = {
            state.address: {None: window} for state, window in own.items()
        }

    def find(self, state: StateSpec, key_id: bytes) -> Entry | None:
        """A state's entry for an encoded key, if it is in the page being planned. Nothing is fetched."""
        window = self._own.get(state.address)
        return window.entries.get(key_id) if window else None

    def take_decoded(self, state: StateSpec, key_id: bytes, codec: Codec) -> Value:
        """Take a row's decoded value, or its DecodeError, from a cache that decodes a whole page at once.

        Each is given only once, since the caller may edit it. None if it is not in the cache.
        """
        for window in self._windows.get(state.address, {}).values():
            if key_id in window.entries:
                return window.take_decoded(key_id, codec)
        return None

    def fetch(self, state: StateSpec, key: StoredKey) -> Entry:
        entry = self._fetch_with_following(state, key) or self._catalog.rows.get(state, key)
        self.fetched_bytes += len(entry.payload or b"")
        return entry

    def _fetch_with_following(self, state: StateSpec, key: StoredKey) -> Entry | None:
        if (pattern := self._pattern(state, key)) is None:
            return None
        windows, key_id = self._windows.setdefault(state.address, {}), order.encode(key)
        if pattern not in windows:
            keys = {key_id: key} | {order.encode(other): other for other in self._following(state, pattern)}
            windows[pattern] = _Window(list(keys), self._catalog.rows.look_up(state, list(keys.values())))
        return windows[pattern].advance_to(key_id)

    def timers(self, state: StateSpec, key: StoredKey) -> list[Entry]:
        """Fetch a key's stored timers. Those of the keys to be planned next are read with them, and cached."""
        if (state.address, order.encode(key)) not in self._timers:
            pattern = self._pattern(state, key)
            keys = [key, *([] if pattern is None else self._following(state, pattern))]
            self._timers.update(
                ((state.address, place), own) for place, own in timers_of(self._catalog, state, keys).items()
            )
        return self._timers[state.address, order.encode(key)]

    def _pattern(self, state: StateSpec, key: StoredKey) -> _Pattern | None:
        """Express a key that a script reads as column positions in the key that it was called for, to read ahead.

        No positions means the same key. None means that the two are unrelated.
        """
        if not self._page:
            return None
        current = self._page[self.at]
        if key is current.key:
            return ()
        if not current.state.key.fits(current.key):
            return None
        pattern = tuple(
            next((index for index, value in enumerate(current.key) if yson.same(value, wanted)), -1)
            for wanted in state.key.given_values(key)
        )
        return None if -1 in pattern else pattern

    def _following(self, state: StateSpec, pattern: _Pattern) -> Iterator[StoredKey]:
        for entry in self._page[self.at + 1 :]:
            if pattern:
                with contextlib.suppress(UsageError, IndexError, TypeError):  # Skip a key of another shape.
                    yield state.key.build([entry.key[index] for index in pattern])
            elif state.can_hold(entry.key):
                yield entry.key
