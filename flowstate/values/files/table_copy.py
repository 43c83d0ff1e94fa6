"""Copying a static table of keys to a text file, which can go to workers and into a plan as any key file does.

A line that says what the file is comes first, then one of columns, and then one for each page of rows. All but the
first are binary YSON in base64.
"""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterable, Iterator, Sequence

from flowstate.flow import yson
from flowstate.flow.columns import Column, parse_columns
from flowstate.flow.yson import Value
from flowstate.values.files import tabular

# A release that does not know this line takes it for a key with a wrong column, and refuses the file.
FIRST_LINE = '{"flowstate table copy": 1}\n'


def dump(columns: Sequence[Column], pages: Iterable[list[Value]]) -> Iterator[bytes]:
    """Encode a table's columns and pages of rows as the lines of a text file, which `load` reads back."""
    yield FIRST_LINE.encode()
    for items in itertools.chain([[column.describe() for column in columns]], pages):
        yield base64.b64encode(yson.dumps(items, binary=True)) + b"\n"


def load(chunks: Iterable[str]) -> tuple[Sequence[Column], Iterator[Value]]:
    """Read a table's columns and rows back from the text file that `dump` made of it."""
    lines = itertools.islice(tabular.split_lines(chunks), 1, None)
    pages = (yson.loads(base64.b64decode(line)) for line in lines)
    return parse_columns(next(pages)), itertools.chain.from_iterable(pages)
