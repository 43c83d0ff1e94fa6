"""The browser's pane that lists one state's keys, and loads more as it is scrolled."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.widgets import OptionList, Static

from flowstate import CancelledError, FlowStateError, Item, Selection
from flowstate.cli.browser import background
from flowstate.cli.browsing import Backend
from flowstate.cli.views.outline import key_line

_KEYS_AT_ONCE = 200


@dataclass(eq=False)
class _Listing:
    """The progress of reading one state's keys for the list. Its thread pauses at `wanted` keys, until that grows."""

    state: str
    match: dict[Any, Any]
    items: list[Item] = field(default_factory=list)
    wanted: int = _KEYS_AT_ONCE
    rows_read: int = 0
    ending: str | None = None
    has_failed: bool = False
    selection: Selection | None = None
    is_cancelled: bool = False
    changed: threading.Condition = field(default_factory=threading.Condition)

    def want_more(self) -> None:
        with self.changed:
            self.wanted = len(self.items) + _KEYS_AT_ONCE
            self.changed.notify()

    def cancel(self) -> None:
        with self.changed:
            self.is_cancelled = True
            if self.selection:
                self.selection.cancel()
            self.changed.notify()

    def chunks(self, selection: Selection) -> Iterator[list[Item]]:
        """Yield a selection's keys a few hundred at a time, pausing whenever the list has as many as it wants."""
        with self.changed:
            self.selection = selection
        given = 0
        for page in () if self.is_cancelled else selection.pages(keys_only=True):
            for at in range(0, len(page), _KEYS_AT_ONCE):
                yield (chunk := page[at : at + _KEYS_AT_ONCE])
                given += len(chunk)
                with self.changed:
                    while given >= self.wanted and not self.is_cancelled:
                        self.changed.wait()
                if self.is_cancelled:
                    return


class KeyList(Vertical):
    """The browser's pane that lists keys in stored order, over a line that says how many have been read."""

    @dataclass
    class Chosen(Message):
        """The message that the cursor has moved to another key, or that no key is chosen."""

        item: Item | None

    def __init__(self, backend: Backend) -> None:
        super().__init__(id="keys")
        self._backend = backend
        self._listing: _Listing | None = None
        self.options = OptionList(markup=False)
        self._status = Static(markup=False, classes="status")

    def compose(self) -> ComposeResult:
        yield self.options
        yield self._status

    def on_mount(self) -> None:
        self.watch(self.options, "scroll_y", self._load_if_near_the_end, init=False)

    def on_unmount(self) -> None:
        if self._listing:
            self._listing.cancel()

    def show(self, state: str, match: dict[Any, Any]) -> None:
        """List a state's keys from the start, in place of any others."""
        if self._listing:
            self._listing.cancel()
        self._listing = listing = _Listing(state, match)
        self.options.clear_options()
        self.post_message(self.Chosen(None))
        self._show_status()
        background.start(self, lambda: self._read(listing))

    @property
    def is_searching(self) -> bool:
        listing = self._listing
        return listing is not None and listing.ending is None and len(listing.items) < listing.wanted

    def cancel(self) -> None:
        if self._listing:
            self._listing.cancel()
            self._end(self._listing, "cancelled")

    def _read(self, listing: _Listing) -> None:
        """Read a state's keys and hand them to the screen. It runs in a background thread, with its own connection."""

        def progress(activity: str, rows: int, fraction: float | None) -> None:
            listing.rows_read = rows
            self.call_later(self._show_status)

        try:
            with self._backend.open(progress) as pipeline:
                state = self._backend.state(pipeline, listing.state)
                for chunk in listing.chunks(state.select(match=listing.match or None)):
                    self.call_later(self._add, listing, chunk)
            self.call_later(self._end, listing, "")
        except CancelledError:
            pass
        except FlowStateError as error:
            self.call_later(self._end, listing, self._backend.explain_with_advice(error), True)

    def _add(self, listing: _Listing, chunk: list[Item]) -> None:
        if listing is self._listing and listing.ending is None:
            listing.items += chunk
            self.options.add_options(Text(key_line(item, listing.state.endswith("*"))) for item in chunk)
            if self.options.highlighted is None:
                self.options.highlighted = 0
            self._show_status()

    def _end(self, listing: _Listing, ending: str, has_failed: bool = False) -> None:
        if listing.ending is None:
            listing.ending, listing.has_failed = ending, has_failed
            self._show_status()

    def _show_status(self) -> None:
        if (listing := self._listing) is None:
            return
        count = f"{len(listing.items):,} {'key' if len(listing.items) == 1 else 'keys'}"
        if listing.has_failed:
            status = f"{listing.ending}"
        elif listing.ending == "" and listing.match and not listing.items:
            status = "No keys. A filter takes whole values, and Esc drops it"
        elif listing.ending is not None:
            status = ", ".join(filter(None, (count if listing.items else "No keys", listing.ending)))
        elif self.is_searching:
            status = f"{count} in {listing.rows_read:,} rows… Esc cancels"
        else:
            status = f"{count} so far"
        self._status.update(status)
        self._status.set_class(listing.has_failed, "failed")

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        event.stop()
        if self._listing and self.options.highlighted is not None:
            self.post_message(self.Chosen(self._listing.items[self.options.highlighted]))
            self._load_if_near_the_end()

    def _load_if_near_the_end(self) -> None:
        last_seen = max(self.options.highlighted or 0, self.options.scroll_y + self.options.size.height)
        if self._listing and len(self._listing.items) - last_seen < _KEYS_AT_ONCE / 2:
            self._listing.want_more()
            self._show_status()
