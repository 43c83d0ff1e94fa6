"""Sending API commands to a YTsaurus cluster and parsing the replies, over a transport that can be replaced."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Any, Protocol

from yt.wrapper.common import generate_uuid

from flowstate.errors import StoreError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.limits import MIB
from flowstate.storage.failures import AccessError, ProxyError
from flowstate.storage.http_transport import HttpTransport
from flowstate.storage.retry import retry
from flowstate.storage.store import MOST_PAGE_BYTES, Page

# How much of a file or a static table goes in one request. The client holds a piece in memory twice or more, so it
# cannot be large; and each append makes a chunk on the cluster, so it should not be small.
PIECE_BYTES = 4 * MIB
# A live controller answers from memory, and the proxy would dial a dead one for ten seconds.
_CONTROLLER_TIMEOUT_MS = 5_000
_CONTROLLER_RETRY_SECONDS = 1.0


class Transport(Protocol):
    """Carries requests to the cluster at `url`: over HTTP, or to a simulated cluster. `config` is a yt client's."""

    url: str
    config: Any

    def request(
        self, command: str, parameters: dict[str, Value], body: bytes | None, timeout_ms: int | None
    ) -> AbstractContextManager[IO[bytes]]:
        """Send one API command to the cluster, with no retry, and give its reply as a stream.

        Any failure is a StoreError.
        """

    def token(self) -> str | None:
        """The authentication token that requests to the cluster carry, if any."""

    def user(self) -> str | None: ...

    def close(self) -> None: ...


# Makes a Connection's transport, from the same arguments. The simulator replaces it with its in-memory cluster.
open_transport: Callable[[str | None, Any], Transport] = HttpTransport


class Connection:
    """A connection to one YTsaurus cluster, which sends API commands and parses their replies.

    Only `call_once` and `ask_controller` retry. Any other call is one attempt, since its caller knows what is safe to
    repeat.
    """

    def __init__(self, proxy: str | None, base: Any = None) -> None:
        """Prepare to connect to the cluster `proxy`. `base` is a yt client's config: by default, the one `yt` uses."""
        self._transport = open_transport(proxy, base)
        self.url, self.config = self._transport.url, self._transport.config

    def call(
        self,
        command: str,
        parameters: dict[str, Value],
        body: bytes | None = None,
        timeout_ms: int | None = None,
    ) -> Value:
        """Send an API command to the cluster, with no retry, and return its reply parsed as one YSON value."""
        with self._transport.request(command, parameters, body, timeout_ms) as response:
            return yson.loads(response.read())

    def call_once(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Value:
        """Send a command that changes the cluster, with retries, so that it takes effect at most once.

        Every attempt has the same mutation id, so one that arrives late repeats and replaces nothing.
        """
        once, attempts = parameters | {"mutation_id": generate_uuid()}, itertools.count()
        return retry(lambda: self.call(command, once | {"retry": next(attempts) > 0}, body))

    def token(self) -> str | None:
        """The authentication token that requests to the cluster carry, if any."""
        return self._transport.token()

    def user(self) -> str | None:
        """The name of the user whose token we send, or None if the cluster does not say."""
        return self._transport.user()

    def read(self, command: str, parameters: dict[str, Value]) -> bytes:
        """Send an API command, such as `read_file`, with no retry, and return its reply as raw bytes."""
        with self._transport.request(command, parameters, None, None) as response:
            return bytes(response.read())

    def rows(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Page:
        """Send an API command whose reply is table rows, with no retry, and return them as a page.

        A reply that is too large to hold is cut after a whole row, and the page says so.
        """
        with self._transport.request(command, parameters, body, None) as response:
            data = response.read(MOST_PAGE_BYTES)
            is_cut = False
            while not is_cut and (more := response.read(MOST_PAGE_BYTES // 4)):
                data += more
                if whole := yson.whole_rows(data):
                    data, is_cut = whole, True
            return Page(yson.loads_rows(data), len(data), is_cut)

    def ask_controller(self, pipeline: str, command: str) -> Value:
        """Send a Flow command to a pipeline's controller, and return its answer.

        Gives None if that fails for any reason but access.
        """
        parameters = {"pipeline_path": pipeline, "flow_command": command}

        def attempt() -> Value:
            try:
                return self.call("flow_execute", parameters, b"{}", _CONTROLLER_TIMEOUT_MS)
            except (AccessError, ProxyError):
                raise
            except StoreError:
                return None

        try:
            # A fault of the proxy says nothing of the controller. If it lasts, the next request reports it.
            return retry(attempt, _CONTROLLER_RETRY_SECONDS)
        except ProxyError:
            return None

    def close(self) -> None:
        self._transport.close()
