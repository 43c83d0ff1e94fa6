"""The output of `timers list`, and the text for when a timer fires, which `inspect` uses too."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from datetime import datetime, timezone

from flowstate import Timer
from flowstate.cli.terminal import Terminal
from flowstate.cli.views import layout
from flowstate.values import key_text, printing, times

_HEADINGS = ["COMPUTATION", "KEY", "STREAM", "ID", "TRIGGER"]
_LINES_AT_ONCE = 500


def show_timers(terminal: Terminal, timers: Iterable[Timer]) -> None:
    waiting = iter(timers)
    pages = iter(lambda: list(itertools.islice(waiting, _LINES_AT_ONCE)), [])
    if terminal.form != "text":
        for page in pages:
            terminal.records(list(map(printing.record, page)))
            if terminal.out.is_closed:
                break
    elif not layout.stream_table(terminal, pages, lambda _: _HEADINGS, _cells, cuts_last=False):
        terminal.note("Found no timers.")


def trigger(timer: Timer) -> str:
    """When a timer fires, and whether that is past due or no date at all."""
    if timer.trigger_at is None:
        return f"{timer.trigger_timestamp} (no date)"
    return f"{times.iso(timer.trigger_at)}{' (past due)' if timer.trigger_at < datetime.now(timezone.utc) else ''}"


def _cells(timer: Timer) -> list[str]:
    return [
        timer.computation,
        key_text.option(timer.key)[1],
        f"{timer.stream}",
        timer.message_id,
        trigger(timer),
    ]
