"""The output of `watch`: the first value whole, and then each change."""

from __future__ import annotations

from collections.abc import Iterable

from flowstate import Observation
from flowstate.cli.terminal import Stream, Terminal
from flowstate.values import printing, times


def show_watch(terminal: Terminal, observations: Iterable[Observation]) -> None:
    for index, seen in enumerate(observations):
        time = times.iso(seen.time, "milliseconds")
        if terminal.form == "text":
            terminal.show(_lines(terminal.out, f"{time}", seen, is_first=index == 0))
        else:
            terminal.records(
                [{"time": time} | ({} if seen.value is None else {"value": printing.view(seen.value)})]
            )
        if terminal.out.is_closed:
            return


def _lines(stream: Stream, time: str, seen: Observation, is_first: bool) -> list[str]:
    signed_title, _, diff = seen.change.text(stream.diff_width).partition("\n")
    heading = stream.paint(f"{time} {signed_title[1:]}{': no value' if seen.value is None else ''}", "cyan")
    if not is_first:
        return [heading, *stream.paint_diff(diff)]
    whole = [] if seen.value is None else printing.text(seen.value).split("\n")
    return [heading, *(f"    {printing.safe(line)}" for line in whole)]
