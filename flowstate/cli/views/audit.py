"""`stats` and `check`: reports on whole states."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from flowstate import Finding, Stats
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


def show_findings(terminal: Terminal, findings: Iterable[Finding]) -> int:
    """Print each finding as it comes, and return how many there were."""
    totals: Counter[str] = Counter()
    for finding in findings:
        totals[finding.problem] += 1
        if terminal.form == "text":
            terminal.show(_finding_lines(terminal.out, finding))
        else:
            terminal.records(
                [{name: value for name, value in printing.record(finding).items() if value is not None}]
            )
        if terminal.out.is_closed:
            return totals.total()
    if terminal.form == "text":
        kinds = ", ".join(f"{count:,} {problem}" for problem, count in totals.items())
        terminal.note(f"{counted(totals.total(), 'problem')}: {kinds}." if totals else "No problems found.")
    return totals.total()


def _finding_lines(stream: Stream, finding: Finding) -> list[str]:
    """A finding, with the arguments to paste after `get PIPELINE` or `clear PIPELINE`, or `timers clear PIPELINE`."""
    arguments = [
        finding.state,
        *key_text.option(finding.key),
        *(["--undeclared"] if finding.undeclared else []),
    ]
    if finding.message_id is not None:
        arguments = [finding.state.partition("/")[0], *arguments[1:], "--id", finding.message_id]
    return [
        f"{stream.paint(f'{finding.problem:14}', 'red')}  {stream.paint(shlex.join(arguments), '')}",
        stream.paint(f"{'':14}  {finding.detail}", "dim"),
    ]
