"""Checking that an HTTP reply from the cluster arrived whole, so that a cut one never passes for fewer rows.

ytsaurus-client returns whatever came before the connection closed, and rows that are cut at a row boundary still
parse. It has no setting for this, so we hook into its HTTP session, and read urllib3's own state.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from http.client import IncompleteRead
from typing import Any

from yt.packages.urllib3.exceptions import DecodeError, ProtocolError
from yt.wrapper import http_helpers

# urllib3 cannot tell us whether a brotli stream is finished.
CHECKED_ENCODINGS = "gzip, identity"


class IncompleteReplyError(Exception):
    """An HTTP reply from the cluster began as a success, and then was cut short, corrupt, or ended in an error.

    `reported` is the error in its trailers, if any.
    """

    def __init__(self, reason: str, reported: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.reported = reported


def demand_whole(client: Any) -> None:
    """Make a yt client raise IncompleteReplyError when a reply that is read to its end proves to be incomplete.

    To stop reading a reply early is no error.
    """
    http_helpers._get_session(client).hooks["response"].append(_watch)


def _watch(response: Any, **_: Any) -> None:
    """A `requests` response hook that wraps a successful reply's body, so that its end is checked for completeness."""
    if response.status_code >= 300 or "X-YT-Error" in response.headers:
        return
    raw, stream = response.raw, response.raw.stream
    if raw.chunked:
        raw._fp.fp = _WholeLines(raw._fp.fp)

    def checked_stream(*arguments: Any, **options: Any) -> Iterator[bytes]:
        del raw.stream  # Otherwise the two keep each other, and the socket, alive.
        try:
            yield from stream(*arguments, **options)
        except ProtocolError:
            raise IncompleteReplyError("the connection broke") from None
        except DecodeError:
            raise IncompleteReplyError("its compressed body is corrupt") from None
        _check_ending(raw)

    raw.stream = checked_stream


def _check_ending(raw: Any) -> None:
    """Raise IncompleteReplyError unless a urllib3 response that has been read to its end is provably whole."""
    if reported := (raw.trailers() or {}).get("x-yt-error"):
        error = json.loads(reported)
        if error.get("code") != 0:
            raise IncompleteReplyError("it ended in an error", error)
    if raw.length_remaining:
        raise IncompleteReplyError(f"its last {raw.length_remaining:,} bytes are missing")
    if raw._decoder is not None and not getattr(raw._decoder, "eof", False):
        raise IncompleteReplyError("its compressed body is cut short")
    if raw._decoder is None and raw.length_remaining is None and not raw.chunked:
        # This is also how a reply looks when it is cut within its headers.
        raise IncompleteReplyError("nothing marks its end")


class _WholeLines:
    """Wraps a socket's file so that `readline` raises if the connection closes before the line ends.

    urllib3 would take such a line for the end of a reply's trailers.
    """

    def __init__(self, file: Any) -> None:
        self._file = file

    def readline(self, *limit: int) -> bytes:
        line: bytes = self._file.readline(*limit)
        if not line.endswith(b"\n"):
            raise IncompleteRead(line)
        return line

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
