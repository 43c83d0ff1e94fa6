"""Packing and unpacking the value in a row of Flow's state table: plain, compressed, or compressed with a patch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from flowstate.errors import DecodeError
from flowstate.flow import compression, vcdiff, yson
from flowstate.flow.yson import Value

CELLS = ("state", "compressed", "compressed_patch", "format")

_FORMAT_DEFAULTS = {"compression": compression.DEFAULT, "patch_compression": "none", "delta": "x_delta"}
_Decompress = Callable[[bytes], bytes]
_Patch = Callable[[bytes, bytes], bytes]


@dataclass(frozen=True)
class Cells:
    """The value columns of a state's row exactly as they are stored, in binary YSON, for backing the row up.

    They stand in for a value from which the row could not be written back: it does not unpack, for the given `reason`,
    or it would not fit in a cell once repacked.
    """

    data: bytes
    reason: str = field(default="its row does not unpack", compare=False)

    @classmethod
    def of(cls, row: Mapping[str, Value], reason: str = "") -> Cells:
        cells = {name: row[name] for name in CELLS if row.get(name) is not None}
        return cls(yson.dumps(cells, binary=True), reason)

    def __len__(self) -> int:
        return len(self.data)


def pack(state: bytes) -> dict[str, Value]:
    """Compress a state's YSON into the cells that Flow stores for it, with an empty patch."""
    return {"compressed": compression.compress(state), "compressed_patch": b""}


def unpack(row: Mapping[str, Value]) -> bytes:
    """Decompress and patch the YSON in a packed row, one whose `state` cell is null. No bytes means no state."""
    cell = row.get("format")
    decompress_base, decompress_patch, apply_patch = (
        _DEFAULT_METHODS if cell is None else _methods(*_format(cell))
    )
    state = decompress_base(_cell_bytes(row.get("compressed")))
    patch = decompress_patch(_cell_bytes(row.get("compressed_patch")))
    if not patch:
        return state
    if not state:
        raise DecodeError("it has a patch and no base")
    return apply_patch(state, patch)


def packing(row: Mapping[str, Value]) -> str:
    """Describe for people how a row stores its value: "plain", or the name of its compression and of any patch."""
    if row.get("state") is not None:
        return "plain"
    try:
        codec, _, delta = _format(row.get("format"))
    except DecodeError:
        return "packed"
    return f"{codec} + {delta} patch" if _cell_bytes(row.get("compressed_patch")) else codec


def packed_size(row: Mapping[str, Value]) -> int:
    return len(_cell_bytes(row.get("compressed"))) + len(_cell_bytes(row.get("compressed_patch")))


def _cell_bytes(cell: Value) -> bytes:
    return b"" if cell is None else yson.to_bytes(cell)


def _format(cell: Value) -> list[str]:
    if cell is None:
        return list(_FORMAT_DEFAULTS.values())
    if not isinstance(cell, dict):
        raise DecodeError("its format is not a map")
    names = [cell.get(name, default) for name, default in _FORMAT_DEFAULTS.items()]
    if not all(isinstance(name, str) for name in names):
        raise DecodeError("its format holds a codec that is not a name")
    return ["".join(name) for name in names]  # Plain strings: one with attributes is not hashable.


@lru_cache(maxsize=64)
def _methods(codec: str, patch_codec: str, delta: str) -> tuple[_Decompress, _Decompress, _Patch]:
    if delta not in _DELTAS:
        raise DecodeError(f'its delta codec "{delta[:40]}" is unknown')
    return compression.decompressor(codec), compression.decompressor(patch_codec), _DELTAS[delta]


def _x_delta(base: bytes, patch: bytes) -> bytes:
    if len(patch) < 4:
        raise DecodeError("its patch is cut short")
    size = compression.check_size(int.from_bytes(patch[:4], "big"))
    state = vcdiff.decode(base, patch[4:]) if size else b""
    if len(state) != size:
        raise DecodeError(f"its patch gives {len(state)} bytes, and states {size}")
    return state


def _no_delta(base: bytes, patch: bytes) -> bytes:
    raise DecodeError('it has a patch, and its delta codec is "none"')


_DELTAS: dict[str, _Patch] = {"x_delta": _x_delta, "v_c_diff": vcdiff.decode, "none": _no_delta}
_DEFAULT_METHODS = _methods(*_FORMAT_DEFAULTS.values())
