"""Decoding users' text files, which may be UTF-8 or UTF-16, with or without a byte order mark."""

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
    """An error in a user's input that says which line of the file, or which row of the table, is at fault."""

    def __init__(self, line: int, reason: object, unit: str = "line") -> None:
        super().__init__(f"{unit} {line}: {reason}")


def too_long(what: str) -> str:
    """The error message for a piece of input, named by `what`, that is over the size limit."""
    return f"{what} is longer than the limit of {limits.INPUT_BYTES // limits.MIB} MiB."


def to_utf8(data: bytes) -> bytes:
    """Re-encode a file's text as UTF-8 with no byte order mark. Binary YSON is not text, and is returned as it is."""
    # Most UTF-16 holds the bytes that mark binary YSON, but never starts with one.
    if yson.is_binary(data if json.detect_encoding(data) == "utf-8" else data[:1]):
        return data
    return "".join(read_chunks(io.BytesIO(data))).encode()


def read_chunks(stream: Any) -> Generator[str, None, None]:
    """Decode a binary stream of UTF-8 or UTF-16 into chunks of text, line endings kept. The stream is left open."""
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
