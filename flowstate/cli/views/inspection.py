"""`inspect`: one key on one screen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from flowstate import DecodeError, Inspection, NoValueError, StateValue
from flowstate.cli.terminal import Stream, Terminal
from flowstate.cli.views import layout
from flowstate.cli.views.timers import trigger
from flowstate.reporting import counted
from flowstate.values import key_text, printing, times

_MOST_LINES = 12
_MOST_TIMERS = 10
_GUESSES = {"yson": "YSON", "protobuf": "protobuf fields by number", "raw": "bytes"}


def show_inspection(terminal: Terminal, computation: str, found: Inspection) -> None:
    """Print it, and then raise if a row is corrupt or the key holds nothing."""
    if terminal.form == "text":
        heading = terminal.out.paint(f"{computation} {key_text.option(found.key)[1]}", "bold")
        terminal.show([heading, *_lines(terminal.out, found)])
    else:
        terminal.records([printing.record(found) | {"states": list(map(_record, found.states))}], many=False)
    if corrupt := [f"{held.state} is corrupt: {held.error}." for held in found.states if held.error]:
        raise DecodeError("\n".join(corrupt))
    if not found.timers and not any(held.bytes for held in found.states):
        raise NoValueError(f"Found no value and no timer for this key in {computation}.")


def _record(held: StateValue) -> dict[str, Any]:
    """The JSON of one state, without the fields that say nothing."""
    record = printing.record(held)
    try:
        record["value"] = printing.view(held.value)
    except DecodeError as error:
        record["error"] = str(error)
    if record["error"] or not held.codec:
        del record["value"]
    optional = ("codec", "guess", "error", "remark")
    return {name: value for name, value in record.items() if value is not None or name not in optional}


def _lines(stream: Stream, found: Inspection) -> Iterator[str]:
    for held in found.states:
        if held.bytes:
            yield ""
            yield from _value_lines(stream, held)
    yield ""
    if empty := [_name(held) for held in found.states if not held.bytes]:
        yield stream.paint(f"No value: {', '.join(empty)}", "dim")
    if found.timers:
        yield stream.paint(counted(len(found.timers), "timer"), "cyan")
    elif found.timers_complete:
        yield stream.paint("No timers", "dim")
    for timer in found.timers[:_MOST_TIMERS]:
        yield stream.paint(f"  {trigger(timer)}  {timer.stream}  {timer.message_id}", "")
    if len(found.timers) > _MOST_TIMERS:
        yield stream.paint(
            f"  … and {len(found.timers) - _MOST_TIMERS:,} more: --format json has them all", "dim"
        )


def _name(held: StateValue) -> str:
    return held.state.partition("/")[2]


def _value_lines(stream: Stream, held: StateValue) -> Iterator[str]:
    packing = None if held.packing == "columns" else held.packing
    facts = [held.kind, held.remark, printing.size(held.bytes), packing, times.iso(held.written_at)]
    yield f"{stream.paint(_name(held), 'cyan')}  {stream.paint(' · '.join(filter(None, facts)), 'dim')}"
    if held.codec is None:
        yield stream.paint(f"  corrupt: {held.error}", "red")
        return
    try:
        lines = printing.text(held.value).split("\n")
    except DecodeError as error:
        lines = [f"({error})"]
    for line in lines[:_MOST_LINES]:
        yield stream.paint(f"  {layout.fit(line, min(stream.width, 200) - 2)}", "")
    if len(lines) > _MOST_LINES:
        yield stream.paint(f"  … {len(lines) - _MOST_LINES:,} more lines: get shows them all", "dim")
    if held.guess:
        yield stream.paint(f"  (a guess: {_GUESSES[held.codec]})", "dim")
