"""The output of `states` and `scan`: tables with a row for each state or key."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from flowstate import DecodeError
from flowstate.cli.terminal import Terminal
from flowstate.values import key_text, printing, times

if TYPE_CHECKING:
    from flowstate import Item, Pipeline, StateInfo


def show_states(terminal: Terminal, pipeline: Pipeline) -> None:
    from flowstate.cli.views import layout

    states, window = pipeline.states(), pipeline.window
    taken_at = times.iso(pipeline.taken_at)
    if terminal.form != "text":
        age = {"taken_at": taken_at, "edited": pipeline.edited} if taken_at else {}
        opened = window and asdict(window) | {"since": times.iso(window.since)}
        record = {
            "run_state": pipeline.run_state,
            **age,
            "window": opened,
            "states": list(map(asdict, states)),
        }
        terminal.records([record], many=False)
        return
    rows = [[found.state, found.kind, ", ".join(found.key) or "-", _place(found)] for found in states]
    about = [pipeline.describe()]
    if taken_at:
        about.append(f"Taken at {taken_at}, and {'edited' if pipeline.edited else 'unchanged'} since")
    if window:
        purpose = f"run {window.run}" if window.run else "a snapshot"
        about.append(
            printing.safe(
                f"Its window is open: {window.user} stopped it for {purpose}, at {times.iso(window.since)}"
            )
        )
    heading = [terminal.out.paint(line, "dim") for line in about]
    terminal.show([*heading, *layout.table(terminal.out, ["STATE", "KIND", "KEY", "TABLE"], rows)])


def _place(state: StateInfo) -> str:
    if not state.covered:
        return "not in this snapshot"
    return f"{state.cluster}:{state.table}" if state.cluster else state.table or "-"


def show_scan_lines(terminal: Terminal, pages: Iterable[bytes]) -> None:
    for lines in pages:
        terminal.record_lines(lines)
        if terminal.out.is_closed:
            return


def show_scan_table(
    terminal: Terminal, pages: Iterable[list[Item]], keys_only: bool, names_states: bool
) -> None:
    from flowstate.cli.views import layout

    def cells(item: Item) -> list[str]:
        key = [item.state, key_text.option(item.key)[1]] if names_states else key_text.cells(item.key)
        return key if keys_only else [*key, _value_cell(item)]

    def headings(item: Item) -> list[str]:
        names = ["state", "key"] if names_states else key_text.headings(item.key)
        return [name.upper() for name in names] + ([] if keys_only else ["VALUE"])

    if not layout.stream_table(terminal, pages, headings, cells, cuts_last=not keys_only):
        terminal.note("No keys.")


def _value_cell(item: Item) -> str:
    try:
        shown = printing.line(item.value)
    except DecodeError as error:
        return f"({error})"
    return f"({item.codec}?) {shown}" if item.guess and item.codec != "yson" else shown
