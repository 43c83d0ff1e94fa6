"""`states` and `scan`: lists with a row for each item."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

from flowstate import DecodeError
from flowstate.cli.terminal import Terminal
from flowstate.values import key_text, printing

if TYPE_CHECKING:
    from flowstate import Item, Pipeline, StateInfo

_WIDEST_KEY = 48


def show_states(terminal: Terminal, pipeline: Pipeline) -> None:
    from flowstate.cli.views import layout

    states = pipeline.states()
    if terminal.form != "text":
        terminal.records([{"run_state": pipeline.run_state, "states": list(map(asdict, states))}], many=False)
        return
    rows = [[found.state, found.kind, ", ".join(found.key) or "-", _place(found)] for found in states]
    heading = terminal.out.paint(pipeline.describe(), "dim")
    terminal.show([heading, *layout.table(terminal.out, ["STATE", "KIND", "KEY", "TABLE"], rows)])


def _place(state: StateInfo) -> str:
    if not state.covered:
        return "not in this snapshot"
    return f"{state.cluster}:{state.table}" if state.cluster else state.table or "-"


def show_scan_lines(terminal: Terminal, pages: Iterable[bytes]) -> None:
    for lines in pages:
        terminal.record_lines(lines)
        if terminal.out.is_closed:
            return


def show_scan_table(terminal: Terminal, pages: Iterable[list[Item]], keys_only: bool) -> None:
    """Print rows as they come, in columns as wide as the first ones need."""
    from flowstate.cli.views import layout

    widths: list[int] | None = None
    for page in filter(None, pages):
        rows = [_cells(item, keys_only) for item in page]
        if widths is None:
            headings = [name.upper() for name in key_text.headings(page[0].key)] + (
                [] if keys_only else ["VALUE"]
            )
            widths = [min(width, _WIDEST_KEY) for width in layout.column_widths([headings, *rows])]
            terminal.show([terminal.out.paint(layout.row_line(headings, widths), "bold")])
        room = 2**31 if keys_only else terminal.out.width
        terminal.show(layout.row_line(row, widths, room) for row in rows)
        if terminal.out.is_closed:
            return
    if widths is None:
        terminal.note("No keys.")


def _cells(item: Item, keys_only: bool) -> list[str]:
    cells = key_text.cells(item.key)
    try:
        return cells if keys_only else [*cells, printing.line(item.value)]
    except DecodeError as error:
        return [*cells, f"({error})"]
