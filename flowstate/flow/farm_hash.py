"""YTsaurus's `farm_hash` function, which computes the hash column that leads most keys."""

from __future__ import annotations

from collections.abc import Sequence

from farmhash import Fingerprint64

from flowstate.flow import yson

_MULTIPLIER = 0x9DDFEA08EB382D69
_MASK = 2**64 - 1
_SEED = 0xDEADC0DE


def farm_hash(arguments: Sequence[yson.Value]) -> int:
    """Compute YTsaurus's `farm_hash(...)` of some strings, integers, booleans and nulls."""
    return farm_hash_each([[argument] for argument in arguments])[0]


def farm_hash_each(columns: Sequence[Sequence[yson.Value]]) -> list[int]:
    """Compute YTsaurus's `farm_hash` for many rows at once, given a column of values for each argument.

    A scan checks the hash of every key, and a column at a time is three times as fast.
    """
    states = [_SEED] * len(columns[0])
    for column in columns:
        if set(map(type, column)) == {str}:
            fingerprints = list(map(Fingerprint64, map(str.encode, column)))
        else:
            fingerprints = list(map(_fingerprint, column))
        states = _mix(
            [
                fingerprint ^ (folded := (state ^ fingerprint) * _MULTIPLIER & _MASK) ^ folded >> 47
                for state, fingerprint in zip(states, fingerprints, strict=True)
            ]
        )
    count = len(columns)
    return [state ^ count for state in states]


def _fingerprint(value: yson.Value) -> int:
    if value is None or isinstance(value, int):
        return _mix([(value or 0) & _MASK])[0]
    return int(Fingerprint64(yson.to_bytes(value)))


def _mix(words: list[int]) -> list[int]:
    """FarmHash's fingerprint of each 64-bit integer."""
    return [
        ((twice := ((once := word * _MULTIPLIER & _MASK) ^ once >> 44) * _MULTIPLIER & _MASK) ^ twice >> 41)
        * _MULTIPLIER
        & _MASK
        for word in words
    ]
