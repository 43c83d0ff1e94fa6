"""Text in columns, cut to fit a terminal."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich.cells import cell_len, set_cell_size

from flowstate.cli.terminal import Stream, Terminal
from flowstate.values.printing import safe

Item = TypeVar("Item")

_WIDEST_CELL = 48


def fit(text: str, width: int) -> str:
    """Cut text to at most `width` terminal columns, ending it with an ellipsis if it was longer."""
    if len(text) * 2 <= width or (len(text) <= width and cell_len(text) <= width):
        return text
    return set_cell_size(text[: 2 * width], max(width - 1, 0)) + "…"


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [
        max(cell_len(safe(cell)) for cell in column)
        for column in zip(*(row[:-1] for row in rows), strict=True)
    ]


def row_line(cells: Sequence[str], widths: Sequence[int], room: int = sys.maxsize) -> str:
    """One row of a table, padded to the columns' widths. Only the last cell is cut, so names and keys can be copied."""
    padded = (
        safe(cell) + " " * (width - cell_len(safe(cell))) for cell, width in zip(cells, widths, strict=False)
    )
    start = "".join(f"{cell}  " for cell in padded)
    return (start + fit(safe(cells[-1]), max(room - cell_len(start), 20))).rstrip()


def table(stream: Stream, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = column_widths([headings, *rows])
    return [stream.paint(row_line(headings, widths), "bold"), *(row_line(row, widths) for row in rows)]


def stream_table(
    terminal: Terminal,
    pages: Iterable[list[Item]],
    headings: Callable[[Item], list[str]],
    cells: Callable[[Item], list[str]],
    cuts_last: bool,
) -> bool:
    """Print a table page by page, in columns as wide as they have needed so far. Returns whether it had any rows."""
    widths: list[int] = []
    has_rows = False
    for page in filter(None, pages):
        rows, titles = list(map(cells, page)), headings(page[0])
        needed = (min(width, _WIDEST_CELL) for width in column_widths([titles, *rows]))
        widths = list(map(max, itertools.zip_longest(needed, widths, fillvalue=0)))
        if not has_rows:
            terminal.show([terminal.out.paint(row_line(titles, widths), "bold")])
        has_rows = True
        terminal.show(row_line(row, widths, terminal.out.width if cuts_last else 2**31) for row in rows)
        if terminal.out.is_closed:
            break
    return has_rows
