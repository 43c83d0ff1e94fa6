"""YTsaurus values: their order, their hash, and the error a command fails with."""

import farmhash
from yt import yson

MASK = 2**64 - 1
MULTIPLIER = 0x9DDFEA08EB382D69
NULL = (0,)
AFTER_ALL = (99,)


class YtError(Exception):
    def __init__(self, message, code=1, **attributes):
        super().__init__(message)
        self.code, self.attributes = code, attributes


def loads(data, yson_type="node"):
    return yson.loads(data, yson_type=yson_type, always_create_attributes=False)


def is_string(value):
    return isinstance(value, (str, bytes, yson.YsonStringProxy))


def as_bytes(value):
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else yson.get_bytes(value)


def sort_key(value):
    """Order by type first, so 1 and 1u are different keys."""
    if value is None or isinstance(value, yson.YsonEntity):
        return NULL
    if isinstance(value, (bool, yson.YsonBoolean)):
        return (6, bool(value))
    if isinstance(value, int):
        unsigned = isinstance(value, yson.YsonUint64) or value >= 2**63
        return (4 if unsigned else 3, int(value))
    if isinstance(value, float):
        return (5, value)
    if is_string(value):
        return (7, as_bytes(value))
    if isinstance(value, list):
        return (8, tuple(map(sort_key, value)))
    raise YtError("Incomparable YSON token in a key")


def farm_hash(*values):
    result = 0xDEADC0DE
    for value in values:
        hashed = farmhash.Fingerprint64(as_bytes(value)) if is_string(value) else _mix(int(value or 0) & MASK)
        folded = (result ^ hashed) * MULTIPLIER & MASK
        result = _mix(hashed ^ folded ^ folded >> 47)
    return yson.YsonUint64(result ^ len(values))


def evaluate(expression, row):
    """Value of a computed column. Only farm_hash over columns is modelled."""
    arguments = expression.removeprefix("farm_hash(").removesuffix(")").split(",")
    return farm_hash(*(row[name.strip(" []")] for name in arguments))


def _mix(word):
    word = word * MULTIPLIER & MASK
    word = (word ^ word >> 44) * MULTIPLIER & MASK
    return (word ^ word >> 41) * MULTIPLIER & MASK
