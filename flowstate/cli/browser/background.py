"""Work that waits for the cluster, kept off the screen's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

from textual.message import Message
from textual.message_pump import MessagePump


class Crashed(Message):
    """The message that tells the browser of an unexpected exception in a background thread."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


def start(owner: MessagePump, work: Callable[[], None]) -> None:
    """Run `work` in a daemon thread. Textual's own workers would make quitting wait for a stuck request."""

    def guarded() -> None:
        try:
            work()
        except Exception as error:
            owner.post_message(Crashed(error))

    threading.Thread(target=guarded, daemon=True).start()
