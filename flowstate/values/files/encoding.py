"""Text files as people save them: UTF-8 or UTF-16, with or without a BOM."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Generator
from typing import Any

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow import yson

_CHUNK_CHARACTERS = 2**16
# Stands for bytes that do not decode, so that their line can be counted. No text holds a lone surrogate.
_BAD_BYTES = "\udcff"
_MARK_BAD_BYTES = "flowstate.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTES, error.end))
_ADVICE = "Save it as UTF-8 text; a workbook, as CSV."


class LineError(UsageError):
    """A fault in one line of a user's file, or in one row of a table."""

    def __init__(self, line: int, reason: object, unit: str = "line") -> None:
        super().__init__(f"{unit} {line}: {reason}")


def too_long(what: str) -> str:
    return f"{what} is longer than the limit of {limits.INPUT_BYTES // limits.MIB} MiB."


def to_utf8(data: bytes) -> bytes:
    """A whole text as UTF-8. Binary YSON is no text, and passes as it is."""
    # Most UTF-16 holds the bytes that mark binary YSON, but never starts with one.
    if yson.is_binary(data if json.detect_encoding(data) == "utf-8" else data[:1]):
        return data
    return "".join(read_chunks(io.BytesIO(data))).encode()


def read_chunks(stream: Any) -> Generator[str, None, None]:
    """The text of a binary stream, in pieces, with its line endings. The stream is left open."""
    buffered = io.BufferedReader(stream)
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), _MARK_BAD_BYTES, newline="")
    try:
        line = 1
        while chunk := text.read(_CHUNK_CHARACTERS):
            for mark, fault in (
                ("\0", "a NUL byte: the encoding is unknown, or this is not text."),
                (_BAD_BYTES, "the encoding is neither UTF-8 nor UTF-16."),
            ):
                if mark in chunk:
                    raise LineError(line + chunk.count("\n", 0, chunk.index(mark)), f"{fault} {_ADVICE}")
            line += chunk.count("\n")
            yield chunk
    finally:
        text.detach().detach()
