"""Text in columns, cut to fit a terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from flowstate.cli.terminal import Stream
from flowstate.values.printing import safe


def fit(text: str, width: int) -> str:
    """Cut to a number of terminal cells."""
    if len(text) * 2 <= width or (len(text) <= width and cell_len(text) <= width):
        return text
    return set_cell_size(text[: 2 * width], max(width - 1, 0)) + "…"


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [
        max(cell_len(safe(cell)) for cell in column)
        for column in zip(*(row[:-1] for row in rows), strict=True)
    ]


def row_line(cells: Sequence[str], widths: Sequence[int], room: int = sys.maxsize) -> str:
    """Only the last cell is cut, so that names and keys can be copied."""
    padded = (
        safe(cell) + " " * (width - cell_len(safe(cell))) for cell, width in zip(cells, widths, strict=False)
    )
    start = "".join(f"{cell}  " for cell in padded)
    return (start + fit(safe(cells[-1]), max(room - cell_len(start), 20))).rstrip()


def table(stream: Stream, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = column_widths([headings, *rows])
    return [stream.paint(row_line(headings, widths), "bold"), *(row_line(row, widths) for row in rows)]
