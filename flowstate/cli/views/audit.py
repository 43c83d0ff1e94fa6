"""`stats`: the sizes of whole states."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from flowstate import Stats
from flowstate.cli.terminal import Stream, Terminal
from flowstate.cli.views import layout
from flowstate.reporting import counted
from flowstate.values import key_text, printing

_WIDEST_BAR = 40


def show_stats(terminal: Terminal, found: Sequence[Stats]) -> None:
    if terminal.form != "text":
        terminal.records(list(map(printing.record, found)))
    elif not found:
        terminal.note("No state holds any rows.")
    else:
        terminal.show([line for stats in found for line in ("", *_stats_lines(terminal.out, stats))][1:])


def _stats_lines(stream: Stream, stats: Stats) -> Iterator[str]:
    facts = f"{stats.kind} · {counted(stats.keys, 'key')} · {printing.size(stats.bytes)}"
    yield f"{stream.paint(stats.state, 'cyan')}  {stream.paint(facts, 'dim')}"
    tallest = max((bucket.keys for bucket in stats.histogram), default=0)
    room = min(stream.width - 40, _WIDEST_BAR)
    for bucket in stats.histogram if stats.keys > 1 else ():
        sizes = f"{printing.size(bucket.below // 2)} to {printing.size(bucket.below)}"
        bar = "█" * math.ceil(room * bucket.keys / tallest)
        yield f"  {sizes:>22}  {stream.paint(bar, 'blue')} {bucket.keys:,}"
    for rank, large in enumerate(stats.largest):
        line = f"  {'' if rank else 'largest':11} {printing.size(large.bytes):>10}  {key_text.option(large.key)[1]}"
        yield stream.paint(layout.fit(line, stream.width), "")
