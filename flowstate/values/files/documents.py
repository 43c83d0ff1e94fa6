"""Splitting a stream of JSON or YSON text into its top-level values, with only one in memory at a time."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from flowstate import limits
from flowstate.values.files.encoding import LineError, too_long

_BETWEEN = re.compile(r"[\s,;]*")
_STRUCTURE = re.compile(r'["\[\]{}]')
# Up to a thousand escapes at a time, which bounds what the regex engine keeps for backtracking.
_STRING_PART = re.compile(r'[^"\\]*(?:\\.[^"\\]*){0,1000}', re.DOTALL)


def split(chunks: Iterable[str], in_array: bool) -> Iterator[tuple[int, str]]:
    """Split JSON or YSON text into its top-level maps and lists, each as its first line's number and its text.

    With `in_array`, the text is one outer list, and its items are given.
    """
    cursor = _Cursor(iter(chunks))
    if in_array:
        cursor.next_character()
        cursor.at += 1
    while character := cursor.next_character():
        if character in "[{":
            yield cursor.line, cursor.take_value()
        elif character == "]" and in_array:
            cursor.at += 1
            in_array = False
        else:
            raise LineError(cursor.line, f"expected a JSON or YSON object or list, and found {character!r}.")
    if in_array:
        raise LineError(cursor.line, "the file ends before its closing ]. Is it cut short?")


class _Cursor:
    """A reading position in JSON or YSON text that arrives in chunks, with its line number."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self.at = 0
        self.line = 1

    def next_character(self) -> str:
        """Skip whitespace and separators, and peek at the next value's first character. Empty at the text's end."""
        while True:
            between = _BETWEEN.match(self._text, self.at)
            assert between is not None
            self.line += between[0].count("\n")
            self.at = between.end()
            if self.at < len(self._text) or not self._refill():
                return self._text[self.at : self.at + 1]

    def take_value(self) -> str:
        """Read past the map or list that starts at this position, and return its text."""
        parts: list[str] = []
        start, size, depth, in_string = self.at, 0, 0, False
        while True:
            if in_string:
                part = _STRING_PART.match(self._text, self.at)
                assert part is not None
                self.at = part.end()
                in_string = not self._text.startswith('"', self.at)
                self.at += not in_string
                if not in_string or self._text[self.at : self.at + 2] not in ("", "\\"):
                    continue
            elif found := _STRUCTURE.search(self._text, self.at):
                self.at = found.end()
                in_string = found[0] == '"'
                depth += 0 if in_string else 1 if found[0] in "[{" else -1
                if depth == 0:
                    break
                if depth > 2 * limits.DEPTH:
                    raise LineError(
                        self.line, f"the value is never closed, or nests over {limits.DEPTH} levels."
                    )
                continue
            else:
                self.at = len(self._text)
            parts.append(self._text[start : self.at])
            start, size = 0, size + len(parts[-1])
            if size > limits.INPUT_BYTES:
                raise LineError(self.line, too_long("the value that starts here"))
            if not self._refill():
                raise LineError(
                    self.line, "the value that starts here is never closed. Is the file cut short?"
                )
        value = "".join((*parts, self._text[start : self.at]))
        self.line += value.count("\n")
        return value

    def _refill(self) -> bool:
        """Drop the text that has been read, and add the next chunk. False if there are no more."""
        chunk = next(filter(None, self._chunks), "")
        self._text, self.at = self._text[self.at :] + chunk, 0
        return bool(chunk)
