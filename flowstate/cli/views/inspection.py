"""The output of `inspect`: all that one key holds, on one screen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flowstate import DecodeError, Inspection, NoValueError, StateValue, Timer
from flowstate.cli.terminal import Stream, Terminal
from flowstate.cli.views import layout
from flowstate.cli.views.timer_table import trigger
from flowstate.reporting import counted
from flowstate.values import key_text, printing, times

_MOST_LINES = 12
_MOST_TIMERS = 10
_GUESSES = {"yson": "YSON", "protobuf": "protobuf fields by number", "raw": "bytes"}


def show_inspection(terminal: Terminal, computation: str, found: Inspection, full: bool) -> None:
    """Print all that a key holds, cut short unless `full`. Then raise if a row is corrupt or the key holds nothing."""
    if terminal.form == "text":
        heading = terminal.out.paint(f"{computation} {key_text.option(found.key)[1]}", "bold")
        terminal.show([heading, *_lines(terminal.out, found, full)])
    else:
        terminal.records([printing.record(found) | {"states": list(map(_record, found.states))}], many=False)
    if corrupt := [f"{held.state} is corrupt: {held.error}." for held in found.states if held.error]:
        raise DecodeError("\n".join(corrupt))
    if not found.timers and not any(held.bytes for held in found.states):
        raise NoValueError(f"Found no value and no timer for this key in {computation}.")


def _record(held: StateValue) -> dict[str, Any]:
    """A key's value in one state as an object of JSON or YSON output, without the fields that say nothing."""
    record = printing.record(held)
    try:
        record["value"] = printing.view(held.value)
    except DecodeError as error:
        record["error"] = str(error)
    if record["error"] or not held.codec:
        del record["value"]
    optional = ("codec", "guess", "error", "remark")
    return {name: value for name, value in record.items() if value is not None or name not in optional}


def _lines(stream: Stream, found: Inspection, full: bool) -> Iterator[str]:
    for held in found.states:
        if held.bytes:
            yield ""
            yield from _value_lines(stream, held, full)
    yield ""
    if empty := [short_name(held) for held in found.states if not held.bytes]:
        yield stream.paint(f"No value: {', '.join(empty)}", "dim")
    if found.timers:
        yield stream.paint(counted(len(found.timers), "timer"), "cyan")
    elif found.timers_complete:
        yield stream.paint("No timers", "dim")
    shown = found.timers if full else found.timers[:_MOST_TIMERS]
    yield from (stream.paint(f"  {timer_line(timer)}", "") for timer in shown)
    if len(found.timers) > len(shown):
        yield stream.paint(f"  … and {len(found.timers) - len(shown):,} more: --full shows them all", "dim")


def short_name(held: StateValue) -> str:
    return held.state.partition("/")[2]


def facts(held: StateValue) -> str:
    """One line on how a value is stored: its state's kind, its size, its packing, and when it was written."""
    packing = None if held.packing == "columns" else held.packing
    known = [held.kind, held.remark, printing.size(held.bytes), packing, times.iso(held.written_at)]
    return " · ".join(filter(None, known))


def guess_note(codec: str) -> str:
    return f"(a guess: {_GUESSES[codec]})"


def timer_line(timer: Timer) -> str:
    return f"{trigger(timer)}  {timer.stream}  {timer.message_id}"


def _value_lines(stream: Stream, held: StateValue, full: bool) -> Iterator[str]:
    yield f"{stream.paint(short_name(held), 'cyan')}  {stream.paint(facts(held), 'dim')}"
    if held.codec is None:
        yield stream.paint(f"  corrupt: {held.error}", "red")
        return
    try:
        lines = printing.dated_text(held.value).split("\n")
    except DecodeError as error:
        lines = [f"({error})"]
    shown = lines if full else [layout.fit(line, min(stream.width, 200) - 2) for line in lines[:_MOST_LINES]]
    yield from (stream.paint(f"  {line}", "") for line in shown)
    if shown != lines:
        rest = counted(len(lines) - len(shown), "more line") if len(lines) > len(shown) else "cut to fit"
        yield stream.paint(f"  … {rest}: --full shows it all", "dim")
    if held.guess:
        yield stream.paint(f"  {guess_note(held.codec)}", "dim")
