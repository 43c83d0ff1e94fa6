"""A decoder for VCDIFF (RFC 3284), the binary patches in which Flow stores changes to a packed state.

It reads what both xdelta3 and open-vcdiff write, which no PyPI package does.
"""

from __future__ import annotations

import zlib

from flowstate.errors import DecodeError
from flowstate.flow.compression import check_size

_MAGIC = b"\xd6\xc3\xc4"
_STANDARD, _INTERLEAVED = 0, ord("S")
_APPLICATION_HEADER = 4
_FROM_SOURCE, _FROM_TARGET, _CHECKSUM = 1, 2, 4
_ADD, _RUN, _COPY = range(3)
_NEAR_SLOTS, _SAME_SLOTS = 4, 3 * 256

_Instruction = tuple[int, int, int]  # operation, size (0: it follows), address mode


def _default_code_table() -> list[tuple[_Instruction, ...]]:
    """VCDIFF's standard table of the one or two instructions that each opcode stands for (RFC 3284, section 5.6)."""
    table: list[tuple[_Instruction, ...]] = [((_RUN, 0, 0),)]
    table += [((_ADD, size, 0),) for size in range(18)]
    table += [((_COPY, size, mode),) for mode in range(9) for size in (0, *range(4, 19))]
    table += [
        ((_ADD, added, 0), (_COPY, copied, mode))
        for mode in range(9)
        for added in range(1, 5)
        for copied in ((4, 5, 6) if mode < 6 else (4,))
    ]
    table += [((_COPY, 4, mode), (_ADD, 1, 0)) for mode in range(9)]
    return table


_CODE_TABLE = _default_code_table()


def _invalid(reason: str) -> DecodeError:
    return DecodeError(f"its patch is not valid VCDIFF ({reason})")


class _Reader:
    """A cursor over the bytes of a VCDIFF patch. Reading past their end raises IndexError."""

    __slots__ = ("data", "at")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise IndexError
        return self.data[start : self.at]

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def integer(self) -> int:
        """Read one of VCDIFF's variable-length integers: seven bits to a byte, the highest first."""
        value = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            if byte < 0x80:
                return value | byte
            value = (value | byte & 0x7F) << 7
            if value >> 64:
                raise _invalid("an integer is too long")


class _Addresses:
    """Decodes the addresses of VCDIFF's COPY instructions, which may refer to caches of recent addresses."""

    __slots__ = ("_reader", "_near", "_same", "_count")

    def __init__(self, reader: _Reader) -> None:
        self._reader = reader
        self._near = [0] * _NEAR_SLOTS
        self._same: dict[int, int] = {}
        self._count = 0

    def read(self, mode: int, here: int) -> int:
        """Read the address that the next COPY starts from, as its `mode` encodes it. `here` is the current position."""
        if mode == 0:
            address = self._reader.integer()
        elif mode == 1:
            address = here - self._reader.integer()
        elif mode < 2 + _NEAR_SLOTS:
            address = self._near[mode - 2] + self._reader.integer()
        else:
            address = self._same.get((mode - 2 - _NEAR_SLOTS) * 256 + self._reader.byte(), 0)
        if not 0 <= address < here:
            raise _invalid("a copy starts outside the data")
        self._near[self._count % _NEAR_SLOTS] = self._same[address % _SAME_SLOTS] = address
        self._count += 1
        return address


def decode(source: bytes, patch: bytes) -> bytes:
    """Apply a VCDIFF `patch` to the bytes of `source`, and return the result. Raises DecodeError for a bad patch."""
    reader, target = _Reader(patch), bytearray()
    try:
        if reader.take(3) != _MAGIC or (version := reader.byte()) not in (_STANDARD, _INTERLEAVED):
            raise _invalid("its header is unknown")
        flags = reader.byte()
        if flags & ~_APPLICATION_HEADER:
            raise _invalid("it needs a secondary compressor or its own code table")
        if flags:
            reader.take(reader.integer())
        while reader.has_more():
            target += _window(reader, version, source, target)
    except IndexError:
        raise _invalid("it is cut short") from None
    return bytes(target)


def _window(reader: _Reader, version: int, source: bytes, target: bytearray) -> bytearray:
    """Decode the next window of a VCDIFF patch, and return the bytes that it adds to the `target` so far."""
    flags = reader.byte()
    if flags & ~_CHECKSUM not in (0, _FROM_SOURCE, _FROM_TARGET):
        raise _invalid("a window's flags are unknown")
    length, start = (reader.integer(), reader.integer()) if flags & ~_CHECKSUM else (0, 0)
    origin = target if flags & _FROM_TARGET else source
    if start + length > len(origin):
        raise _invalid("it was made for a longer base")
    body = _Reader(reader.take(reader.integer()))
    size = body.integer()
    check_size(len(target) + size)
    if body.byte():
        raise _invalid("it needs a secondary compressor")
    lengths = body.integer(), body.integer(), body.integer()
    checksum = None
    if flags & _CHECKSUM:
        checksum = body.integer() if version == _INTERLEAVED else int.from_bytes(body.take(4), "big")
    data, codes, addresses = map(_Reader, map(body.take, lengths))
    if version == _INTERLEAVED and not data.data and not addresses.data:
        data = addresses = codes
    output = _execute(memoryview(origin)[start : start + length], size, data, codes, _Addresses(addresses))
    if len(output) != size or body.has_more() or data.has_more() or addresses.has_more():
        raise _invalid("a window's sizes are wrong")
    # open-vcdiff starts its Adler-32 from 0, and xdelta3 from 1.
    if checksum is not None and checksum != zlib.adler32(output, int(version == _STANDARD)):
        raise _invalid("its checksum does not match: it was made for another base")
    return output


def _execute(
    segment: memoryview, limit: int, data: _Reader, codes: _Reader, addresses: _Addresses
) -> bytearray:
    """Run the instructions of one VCDIFF window against its source `segment`, and return at most `limit` bytes."""
    output = bytearray()
    while codes.at < len(codes.data):
        for operation, stated, mode in _CODE_TABLE[codes.byte()]:
            size = stated or codes.integer()
            if len(output) + size > limit:
                raise _invalid("a window is longer than it states")
            if operation == _ADD:
                output += data.take(size)
            elif operation == _RUN:
                output += data.take(1) * size
            else:
                _copy(segment, output, addresses.read(mode, len(segment) + len(output)), size)
    return output


def _copy(segment: memoryview, output: bytearray, address: int, size: int) -> None:
    """Carry out a VCDIFF COPY: append to `output` the `size` bytes at an `address` in `segment` followed by `output`.

    A copy may run from the segment into the output, and on into what it is itself writing.
    """
    end = len(output) + size
    output += segment[address : address + size]
    while len(output) < end:
        start = max(0, address - len(segment))
        output += output[start : start + end - len(output)]
