"""Reading CSV as spreadsheets save it: with commas, semicolons or tabs, a title, padded headers and empty rows."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.reporting import warn
from flowstate.values.files.encoding import LineError, too_long

_SEPARATORS = ",;\t"
_NO_SEPARATOR = "\x1f"
_LINES_SEARCHED = 50
_TITLE_LINES = 5
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r(?!\Z))")


@dataclass(frozen=True)
class Sheet:
    """A CSV file being read: its header as written, or None, and its rows, each with the number of its first line."""

    header: list[str] | None
    header_line: int
    rows: Iterator[tuple[int, list[str]]]

    def names(self, known: Sequence[str]) -> list[str]:
        """Match each cell of the CSV header to one of the `known` column names. A cell that matches none gives ""."""
        header = self.header or []
        if len(header) > 1 and all(name[:1] == " " for name in header[1:]):
            warn("The header has a space after each separator. In a string cell, such a space is kept.")
        try:
            return match_names(header, known)
        except UsageError as error:
            raise LineError(self.header_line, error) from None


def match_names(header: Sequence[str], known: Sequence[str]) -> list[str]:
    """Match each cell of a header to one of the `known` column names, ignoring case and padding. No match gives ""."""
    folded = {fold(name): name for name in reversed(known)}
    names = [cell if cell in known else folded.get(fold(cell), "") for cell in map(str.strip, header)]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise UsageError(f'the header names "{name}" twice.')
    return names


def cells_by_name(names: Sequence[str], row: Sequence[str], key_names: Sequence[str]) -> dict[str, str]:
    """The non-empty cells of a CSV row, by their columns' `names`. Refuses a row of the wrong width or an empty key."""
    needed = max(index + 1 for index, name in enumerate(names) if name)
    if len(row) < needed or "".join(row[len(names) :]).strip():
        raise UsageError(f"expected {needed} cells ({', '.join(filter(None, names))}), and found {len(row)}.")
    cells = {name: cell for name, cell in zip(names, row, strict=False) if name and cell}
    for name in key_names:
        if name not in cells:
            raise UsageError(f'key column "{name}" is empty, which could be null or "". Use JSON for it.')
    return cells


def fold(name: str) -> str:
    """A column's name without its case, padding and quotes, for matching it loosely."""
    return name.strip().strip('"').strip().casefold()


def read_sheet(chunks: Iterable[str], keys: Sequence[Sequence[str]], is_key_file: bool) -> Sheet:
    """Start reading a CSV file: find its separator and its header, by looking for the names of key columns.

    `keys` has the column names of each kind of key that the file may hold. A key file's header may name only some of
    them, or be missing.
    """
    lines = split_lines(chunks)
    start: list[str] = []
    filled: list[tuple[int, str]] = []
    size, blank = 0, _blank_row(_SEPARATORS)
    for line in lines:
        start.append(line)
        size += len(line)
        if not blank.fullmatch(line):
            filled.append((len(start), line))
        if len(filled) == _LINES_SEARCHED or size > limits.MIB:
            break
    header, header_line, separator = _find_header(filled, keys, is_key_file)
    if header is None and not is_key_file:
        raise LineError(
            1, f"found no header. Start the file with one that names {', '.join(keys[0])} and the values."
        )
    if header is None:
        separator = _separator_without_header(filled, len(keys[0]))
    elif len(header) == 1:
        separator = _NO_SEPARATOR
    return Sheet(
        header, header_line, _rows(itertools.chain(start[header_line:], lines), separator, header_line)
    )


def _blank_row(separators: str) -> re.Pattern[str]:
    """A pattern that matches a CSV line whose cells are all blank, in quotes or not."""
    return re.compile(rf'[\s{separators}]*(?:"\s*"(?:[\s{separators}]+|\Z))*')


def _find_header(
    filled: list[tuple[int, str]], keys: Sequence[Sequence[str]], is_key_file: bool
) -> tuple[list[str] | None, int, str]:
    """Find a CSV file's header among its first non-blank lines, and give its cells, line number and separator.

    The header is the line that names key columns. Its cells are None if there is none.
    """
    wanted = [set(map(fold, names)) for names in keys]
    known = set().union(*wanted)
    for index, (number, line) in enumerate(filled):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            names = list(filter(None, map(fold, cells)))
            if any(key <= set(names) for key in wanted):
                is_header = len(names) > 1 or _is_title(filled[:index], number)
            else:
                is_header = (
                    is_key_file and bool(known.intersection(names)) and _is_title(filled[:index], number)
                )
            if is_header:
                return cells, number, separator
    return None, 0, ""


def _is_title(above: list[tuple[int, str]], header_line: int) -> bool:
    """Whether the lines `above` a possible CSV header are only a title to skip, so that it really is the header.

    They and the header could all be keys. Raises LineError where that cannot be told.
    """
    above = [(number, line) for number, line in above if not line.lower().startswith(("sep=", '"sep='))]
    if not above:
        return True
    is_prose = all(" " in line.strip() for _, line in above)
    is_set_apart = above[-1][0] + 1 < header_line
    if is_prose and is_set_apart and len(above) <= _TITLE_LINES:
        return True
    if is_prose or (is_set_apart and len(above) == 1):
        raise LineError(
            above[0][0],
            f"this could be a title or a key, and line {header_line} a header or a key. "
            "Put the header on the first line.",
        )
    return False


def _separator_without_header(filled: list[tuple[int, str]], width: int) -> str:
    """Work out the separator of a CSV file with no header, for keys of `width` columns. Refuses an ambiguous file."""
    splitting = [
        separator
        for separator in _SEPARATORS
        if filled and all(len(_cells(line, separator)) > 1 for _, line in filled[: 1 if width > 1 else None])
    ]
    if width > 1:
        fitting = [separator for separator in splitting if len(_cells(filled[0][1], separator)) == width]
        return next(iter(fitting + splitting), ",")
    if splitting:
        raise LineError(
            filled[0][0],
            f"{splitting[0]!r} could separate cells or be part of the key, which has one column. "
            "Add a header line that names the columns.",
        )
    for number, line in filled:
        if line.startswith('"') and "\\" in line:
            raise LineError(
                number,
                f"a backslash is an escape in JSON, and text in CSV. For JSON, write [{line.strip()[:60]}].",
            )
    return _NO_SEPARATOR


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line[:65536]], delimiter=separator))
    except csv.Error:
        return []


def _rows(lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Parse CSV lines into rows of cells, each with its first line's number, leaving out blank rows.

    `skipped` is how many lines of the file came before these.
    """
    csv.field_size_limit(limits.INPUT_BYTES)
    blank, number = _blank_row(_SEPARATORS if separator == _NO_SEPARATOR else separator), skipped + 1
    for line in lines:
        if blank.fullmatch(line):
            number += 1
            continue
        # A quoted cell may go on over the next lines.
        reader = csv.reader(itertools.chain([line], lines), delimiter=separator, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            raise LineError(number, f"not valid CSV ({error}). Check the quotes.") from None
        yield number, cells
        number += reader.line_num


def split_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Split chunks of text into lines. They keep their endings, so that a quoted CSV cell keeps those inside it."""
    pending: list[str] = []
    number, size = 1, 0
    for chunk in chunks:
        pending.append(chunk)
        size += len(chunk)
        if "\n" in chunk or "\r" in chunk:
            text, at = "".join(pending), 0
            while line := _LINE.match(text, at):
                yield line[0]
                number, at = number + 1, line.end()
            pending, size = [text[at:]], len(text) - at
        if size > limits.INPUT_BYTES:
            raise LineError(number, too_long("the line"))
    if size:
        yield "".join(pending)
