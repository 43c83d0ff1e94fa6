"""Compressing and decompressing bytes as YTsaurus's codecs do, with the framing that each puts around its stream."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import cramjam

from flowstate import limits
from flowstate.errors import DecodeError

DEFAULT = "zstd_6"

_LEVELLED = re.compile(r"(zstd|zlib|brotli|lzma|bzip2)_\d{1,2}")
_LZ4_SHORT, _LZ4_LONG = 2**30 + 1, 2**30 + 2
# The most that one packed byte can stand for, in each block format.
_LZ4_RATIO, _SNAPPY_RATIO = 256, 32


def compress(data: bytes) -> bytes:
    """Compress bytes as YTsaurus's `zstd_6` does, which is the default codec for a state."""
    return struct.pack("<Q", len(data)) + bytes(cramjam.zstd.compress(data, 6))


def decompressor(codec: str) -> Callable[[bytes], bytes]:
    """The function that decompresses bytes in a YTsaurus codec, such as `lz4`. An unknown codec is a DecodeError."""
    levelled = _LEVELLED.fullmatch(codec)
    if codec == "none":
        return bytes
    method = _METHODS.get(f"{levelled[1]}_N" if levelled else codec)
    if method is None:
        raise DecodeError(f'its compression codec "{codec[:40]}" is unknown')
    return partial(_decompress, codec, method)


def _decompress(codec: str, method: Callable[[bytes], bytes], data: bytes) -> bytes:
    try:
        return method(data) if data else b""
    except (cramjam.DecompressionError, struct.error, ValueError, OSError) as error:
        raise DecodeError(f"it is not valid {codec} ({error})") from None


def check_size(size: int) -> int:
    """Return the size of some unpacked data, or raise DecodeError if it is over flowstate's limit."""
    if size > limits.UNPACKED_BYTES:
        raise DecodeError(f"it unpacks to more than the limit of {limits.UNPACKED_BYTES // limits.MIB} MiB")
    return size


def _sized(module: Any, data: bytes) -> bytes:
    """Decompress data that starts with its unpacked size in 8 bytes, using a cramjam `module` such as zstd.

    The size is not trusted: the buffer grows toward it only while the stream really fills it.
    """
    size = check_size(struct.unpack_from("<Q", data)[0])
    room = max(2**16, 32 * len(data))
    while True:
        buffer = bytearray(min(room, size))
        try:
            written = module.decompress_into(data[8:], buffer)
        except cramjam.DecompressionError as error:
            if "whole buffer" not in str(error):
                raise
            if room >= size:
                raise ValueError(f"it holds more than the {size} bytes that it states") from None
            room *= 8
        else:
            if written != size:
                raise ValueError(f"it holds {written} bytes, and states {size}")
            return bytes(buffer)


def _lz4(data: bytes) -> bytes:
    signature, size = struct.unpack_from("<II", data)
    at = 8
    if signature == _LZ4_LONG:
        (size,), at = struct.unpack_from("<Q", data, 8), 16
    elif signature != _LZ4_SHORT:
        raise ValueError("its header is unknown")
    check_size(size)
    output = bytearray()
    while at < len(data):
        packed_size, raw_size = struct.unpack_from("<II", data, at)
        block = data[at + 8 : at + 8 + packed_size]
        if len(block) != packed_size or raw_size > min(size - len(output), _LZ4_RATIO * packed_size):
            raise ValueError("a block's sizes are wrong")
        unpacked = bytearray(raw_size)
        if cramjam.lz4.decompress_block_into(block, unpacked, output_len=raw_size) != raw_size:
            raise ValueError("a block is shorter than it states")
        output += unpacked
        at += 8 + packed_size
    if len(output) != size:
        raise ValueError(f"it holds {len(output)} bytes, and states {size}")
    return bytes(output)


def _snappy(data: bytes) -> bytes:
    if check_size(cramjam.snappy.decompress_raw_len(data)) > _SNAPPY_RATIO * len(data):
        raise ValueError("it states more bytes than it can hold")
    return bytes(cramjam.snappy.decompress_raw(data))


def _lzma(data: bytes) -> bytes:
    import lzma

    properties, dictionary = struct.unpack_from("<BI", data)
    header = struct.pack("<BIq", properties, min(dictionary, limits.UNPACKED_BYTES), -1)
    try:
        return _to_end_mark(lzma.LZMADecompressor(lzma.FORMAT_ALONE), header + data[5:])
    except lzma.LZMAError as error:
        raise ValueError(error) from None


def _bzip2(data: bytes) -> bytes:
    import bz2

    return _to_end_mark(bz2.BZ2Decompressor(), data)


def _to_end_mark(stream: Any, data: bytes) -> bytes:
    """Decompress `data` with an lzma or bz2 decompressor. Refuses data that is cut short, runs on or is too big."""
    output: bytes = stream.decompress(data, limits.UNPACKED_BYTES + 1)
    check_size(len(output))
    if not stream.eof or stream.unused_data:
        raise ValueError("bytes follow its end" if stream.eof else "it is cut short")
    return output


_METHODS: dict[str, Callable[[bytes], bytes]] = {
    "zstd_N": partial(_sized, cramjam.zstd),
    "zlib_N": partial(_sized, cramjam.zlib),
    "brotli_N": partial(_sized, cramjam.brotli),
    "lz4": _lz4,
    "lz4_high_compression": _lz4,
    "snappy": _snappy,
    "lzma_N": _lzma,
    "bzip2_N": _bzip2,
}
