"""The difference between two values of a key, as a few lines for people."""

from __future__ import annotations

import bisect
import difflib
import itertools
import unicodedata
from collections.abc import Iterator, Sequence, Sized

from flowstate import limits
from flowstate.errors import DecodeError
from flowstate.flow import text, yson
from flowstate.flow.yson import Value
from flowstate.reporting import counted
from flowstate.values import codecs, field_changes, fields, guess
from flowstate.values.codec import Codec
from flowstate.values.field_changes import ABSENT
from flowstate.values.guess import Reading

_MOST_LINES = 24
_MOST_COUNTED = 10_000
# Decoded, a payload takes up to 25 times its size. Past these, only some of its bytes are shown.
_MOST_COMPARED_BYTES = 4 * limits.MIB
_MOST_SHOWN_BYTES = limits.MIB
_EXCERPT_BYTES = 200

# A sign, and the text after it.
_Line = tuple[str, str]


def lines(before: Sized | None, after: Sized | None, named: Sequence[Codec | None], width: int) -> list[str]:
    """How two payloads differ, as lines for people. Each starts with "- ", "+ ", "! " or "  ", and fits in `width`.

    A side is a payload, None for no value, or anything else for a corrupt row. `named` has each side's codec, or None
    to guess it.
    """
    found = list(itertools.islice(_difference(before, after, named, width - 2), _MOST_COUNTED))
    half = _MOST_LINES // 2
    if len(found) == _MOST_COUNTED:
        found[_MOST_LINES:] = [(" ", "… thousands more lines")]
    elif len(found) > _MOST_LINES:
        found[half:-half] = [(" ", f"… {len(found) - 2 * half:,} more lines")]
    return [f"{sign} {_cut(line, width - 2)}" for sign, line in found]


def _difference(
    before: Sized | None, after: Sized | None, named: Sequence[Codec | None], room: int
) -> Iterator[_Line]:
    is_pair = isinstance(before, bytes) and isinstance(after, bytes)
    most = _MOST_COMPARED_BYTES if is_pair else _MOST_SHOWN_BYTES
    old, new = (
        guess.read(side, codec) if isinstance(side, bytes) and len(side) <= most else None
        for side, codec in zip((before, after), named, strict=True)
    )
    if old and new and old.name == new.name == "raw":
        yield from _line_diff(_text_lines(old), _text_lines(new))
    elif old and new and old.name == new.name:
        sides = (reading.codec.by_field(reading.value) for reading in (old, new))
        found = _fields(next(sides), next(sides), room)
        # Only YSON can change a field's type: a schema fixes it.
        yield from (line for line in found if line[0] != "!" or old.name == "yson")
    elif isinstance(before, bytes) and isinstance(after, bytes) and not old and not new:
        start = max(_shared_length(before, after) - 12, 0)
        yield from itertools.chain(_excerpt("-", before, start), _excerpt("+", after, start))
    else:
        yield from itertools.chain(_whole("-", before, old), _whole("+", after, new))
        if old and new:
            yield "!", f"the encoding changes from {old.name} to {new.name}"
    guessed = {reading.name for reading in (old, new) if reading and reading.is_guess} - {"yson"}
    if guessed:
        yield " ", f"(shown as {' and '.join(sorted(guessed))}: a guess)"


def _whole(sign: str, side: Sized | None, reading: Reading | None) -> Iterator[_Line]:
    if reading and len(reading.payload) <= _MOST_SHOWN_BYTES:
        shown = _text_lines(reading)
        if len(shown) > _MOST_COUNTED // 3:  # The other side must get its turn.
            shown[_MOST_LINES // 3 :] = [f"… {counted(len(reading.payload), 'byte')} in all"]
        yield from ((sign, line) for line in shown)
    elif isinstance(side, bytes):
        yield from _excerpt(sign, side, 0)
    elif side is not None:
        yield sign, f"a corrupt row, {counted(len(side), 'byte')}"


def _excerpt(sign: str, payload: bytes, start: int) -> Iterator[_Line]:
    yield sign, f"{counted(len(payload), 'byte')}, too many to show. From byte {start:,}:"
    yield sign, text.one_line(payload[start : start + _EXCERPT_BYTES])


def _text_lines(reading: Reading) -> list[str]:
    try:
        return reading.codec.text(reading.value).split("\n")
    except DecodeError:
        return codecs.RAW.text(reading.payload).split("\n")


def _fields(old: Value, new: Value, room: int) -> Iterator[_Line]:
    """The lines of a diff for the fields that differ between two values, each under the path that `--field` takes."""
    for steps, before, after in field_changes.with_values(old, new):
        path = fields.printable(fields.as_path(steps))
        label = f"{path} = " if path else ""
        shown = [None if side is ABSENT else text.one_line(side) for side in (before, after)]
        if shown[0] and shown[1]:
            shown[:] = _around_the_difference(shown[0], shown[1], room - len(label))
        yield from ((sign, label + line) for sign, line in zip("-+", shown, strict=True) if line)
        if all(shown) and yson.kind(before) != yson.kind(after):
            yield "!", f"{path or 'the value'} changes type from {yson.kind(before)} to {yson.kind(after)}"


def _line_diff(old: list[str], new: list[str]) -> Iterator[_Line]:
    start = max(_shared_length(old, new) - 1, 0)
    end = max(_shared_length(old[start:][::-1], new[start:][::-1]) - 1, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) + len(new) > 2000:  # A fine comparison takes quadratic time.
        for sign, side in (("-", old), ("+", new)):
            yield from ((sign, line) for line in side[: _MOST_LINES // 2 - 1])
            if len(side) >= _MOST_LINES // 2:
                yield sign, f"… {len(side):,} lines in all"
        return
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        for operation, old_from, old_to, new_from, new_to in group:
            removed, added = old[old_from:old_to], new[new_from:new_to]
            if operation == "equal":
                yield from ((" ", line) for line in removed)
            else:
                yield from [("-", line) for line in removed] + [("+", line) for line in added]


def _around_the_difference(old: str, new: str, room: int) -> tuple[str, str]:
    """Drop the shared start of two long lines, so that cutting them to `room` does not hide where they differ."""
    shared = _shared_length(old, new)
    if shared < max(room - 20, 20) or max(len(old), len(new)) <= room:
        return old, new
    return f"…{old[shared - 12 :]}", f"…{new[shared - 12 :]}"


def _shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """The length of the start that two texts, or two lists of lines, share. Blocks are compared first, for speed."""
    at, block, shorter = 0, 4096, min(len(old), len(new))
    while at < shorter and old[at : at + block] == new[at : at + block]:
        at += block
    return next((index for index in range(at, shorter) if old[index] != new[index]), shorter)


def _cut(line: str, room: int) -> str:
    """Escape a line's control characters, and cut it to at most `room` terminal columns."""
    line = text.UNSAFE_CHARACTER.sub(text.escape, line[: room + 1])
    ends = list(itertools.accumulate(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in line))
    if not ends or ends[-1] <= room:
        return line
    return line[: bisect.bisect_left(ends, room)] + "…"
