"""The output of `stats`: each state's size, its largest keys, and bar charts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flowstate import DecodeError, Stats
from flowstate.cli.terminal import Stream, Terminal
from flowstate.cli.views import layout
from flowstate.reporting import counted
from flowstate.values import key_text, printing
from flowstate.values.fields import field_label

_WIDEST_BAR = 40
_CHART_BAR = 12
_WIDEST_NAME = 38  # A uuid, in quotes.
_WIDEST_PATH = 100  # A path that is cut cannot be pasted.
_MOST_FIELDS = 20


class _Share(NamedTuple):
    """One line of a bar chart in `stats`: a field, an age or a column's value, with its keys and bytes."""

    name: str
    keys: int
    bytes: int
    remark: str = ""


def show_stats(terminal: Terminal, found: Sequence[Stats], column: str | None) -> None:
    """Print the statistics of states, in text the largest first, and then raise if a row did not decode.

    `column` is the key column that `--by` named.
    """
    if terminal.form != "text":
        terminal.records(list(map(_record, found)))
    elif not found:
        terminal.note("No state holds any rows.")
    else:
        for stats in sorted(found, key=lambda stats: -stats.bytes):
            terminal.show([*_stats_lines(terminal.out, stats), *_charts(terminal.out, stats, column), ""])
        keys, size = sum(stats.keys for stats in found), sum(stats.bytes for stats in found)
        total = f"Total: {counted(len(found), 'state')} · {counted(keys, 'key')} · {printing.size(size)}"
        terminal.show([terminal.out.paint(total, "bold")])
    if undecodable := sum(stats.undecodable for stats in found):
        raise DecodeError(
            f"The fields leave out {counted(undecodable, 'row')} that could not be read: see the warnings."
        )


def _record(stats: Stats) -> dict[str, Any]:
    """One state's statistics as an object of JSON or YSON output, without the fields that say nothing."""
    silent = {"fields": None, "ages": None, "groups": None, "exact": True, "undecodable": 0}
    record = printing.record(stats)
    for field in record["fields"] or ():
        del field["path"]
    return {name: value for name, value in record.items() if name not in silent or value != silent[name]}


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


def _charts(stream: Stream, stats: Stats, column: str | None) -> Iterator[str]:
    if stats.fields:
        fields = [
            _Share(field_label(field.path), field.keys, field.bytes, _types(field.types))
            for field in stats.fields
        ]
        yield from _chart(stream, "by field, unpacked", fields[:_MOST_FIELDS], _WIDEST_PATH)
        if len(fields) > _MOST_FIELDS:
            yield stream.paint(f"    … and {len(fields) - _MOST_FIELDS:,} more, in --format json", "dim")
    if stats.ages and stats.keys:
        ages = [
            _Share(
                f"within {counted(age.within_days, 'day')}" if age.within_days else "older",
                age.keys,
                age.bytes,
            )
            for age in stats.ages
        ]
        yield from _chart(stream, "by last write", ages)
    if stats.groups:
        example = stats.largest[0].key
        groups = [
            _Share(key_text.column_text(example, f"{column}", group.value), group.keys, group.bytes)
            for group in stats.groups
        ]
        yield from _chart(stream, f"by {column}", groups)
    if not stats.exact:
        reason = (
            "some rows could not be read"
            if stats.undecodable
            else "there are too many names to count them all"
        )
        yield stream.paint(f"  These are lower bounds: {reason}.", "yellow")


def _types(types: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" if len(types) > 1 else name for name, count in types.items())


def _chart(stream: Stream, title: str, shares: Sequence[_Share], widest: int = _WIDEST_NAME) -> Iterator[str]:
    yield stream.paint(f"  {title}", "dim")
    most, room = max(share.bytes for share in shares) or 1, max(widest, stream.width - 70)
    names = [layout.fit(printing.safe(share.name).replace("\n", "\\n"), room) for share in shares]
    widths = layout.column_widths([[name, ""] for name in names])
    digits = max(len(f"{share.keys:,}") for share in shares)
    for name, share in zip(names, shares, strict=True):
        bar = ("█" * math.ceil(_CHART_BAR * share.bytes / most)).ljust(_CHART_BAR)
        start = layout.row_line([name, f"{printing.size(share.bytes):>10}"], widths)
        keys = f"{share.keys:{digits},} {'key ' if share.keys == 1 else 'keys'}"
        yield f"    {start}  {stream.paint(bar, 'blue')}  {keys}  {share.remark}".rstrip()
