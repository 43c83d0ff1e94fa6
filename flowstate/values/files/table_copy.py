"""A static table as a text file, so that it can go wherever a key file does: to workers, and into a plan.

A line that says what it is comes first, then one of columns, and then one for each page: binary YSON in base64.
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
    yield FIRST_LINE.encode()
    for items in itertools.chain([[column.describe() for column in columns]], pages):
        yield base64.b64encode(yson.dumps(items, binary=True)) + b"\n"


def load(chunks: Iterable[str]) -> tuple[Sequence[Column], Iterator[Value]]:
    """The columns and the rows of a copy."""
    lines = itertools.islice(tabular.split_lines(chunks), 1, None)
    pages = (yson.loads(base64.b64decode(line)) for line in lines)
    return parse_columns(next(pages)), itertools.chain.from_iterable(pages)
