"""Comparing two protobuf messages by value, with unknown fields counted and all NaNs equal."""

from __future__ import annotations

import math
import re
from typing import Any

from flowstate.values.proto import reflection

# The last two bytes of every NaN, whether it is a float or a double.
_MAYBE_NAN = re.compile(rb"[\x80-\xff][\x7f\xff]")


def same(first: Any, second: Any) -> bool:
    """Whether two protobuf messages hold the same fields, known and unknown. Any two NaNs are the same."""
    ours, theirs = reflection.serialize(first), reflection.serialize(second)
    if ours == theirs or len(ours) != len(theirs) or not _MAYBE_NAN.search(ours):
        return ours == theirs
    return _with_one_nan(first) == _with_one_nan(second)


def _with_one_nan(message: Any) -> bytes:
    """A protobuf message's bytes with every NaN in it replaced by one and the same NaN, for comparing messages."""
    return reflection.serialize(reflection.rewrite(reflection.copied(message), _replace_nans))


def _replace_nans(message: Any) -> None:
    for field, value in message.ListFields():
        is_map = reflection.is_map(field)
        if reflection.kind(reflection.entry_fields(field)[1] if is_map else field) != "double":
            continue
        if reflection.is_repeated(field):
            for place, number in reflection.entries(message, field).items() if is_map else enumerate(value):
                if math.isnan(number) and not isinstance(place, bytes):
                    value[place] = math.nan
        elif math.isnan(value):
            reflection.put(message, field, math.nan)
