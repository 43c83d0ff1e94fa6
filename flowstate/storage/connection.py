"""The commands that we send to a cluster, and the transport that carries them."""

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
    """What carries requests to the cluster at `url`. `config` is a yt client's config."""

    url: str
    config: Any

    def request(
        self, command: str, parameters: dict[str, Value], body: bytes | None, timeout_ms: int | None
    ) -> AbstractContextManager[IO[bytes]]:
        """Send one request, once, and give its reply. Any failure is a StoreError."""

    def token(self) -> str | None: ...

    def close(self) -> None: ...


# It takes the arguments of a Connection. The simulator puts its cluster in memory here.
open_transport: Callable[[str | None, Any], Transport] = HttpTransport


class Connection:
    """The link to one cluster. But for `call_once`, a call is one attempt: its caller knows what is safe to repeat."""

    def __init__(self, proxy: str | None, base: Any = None) -> None:
        """Prepare a connection from `base`, a client config: by default, the one that `yt` would use."""
        self._transport = open_transport(proxy, base)
        self.url, self.config = self._transport.url, self._transport.config

    def call(
        self,
        command: str,
        parameters: dict[str, Value],
        body: bytes | None = None,
        timeout_ms: int | None = None,
    ) -> Value:
        """Run a command whose answer is one node."""
        with self._transport.request(command, parameters, body, timeout_ms) as response:
            return yson.loads(response.read())

    def call_once(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Value:
        """Retry a write. Every attempt has one mutation id, so one that arrives late repeats and replaces nothing."""
        once, attempts = parameters | {"mutation_id": generate_uuid()}, itertools.count()
        return retry(lambda: self.call(command, once | {"retry": next(attempts) > 0}, body))

    def token(self) -> str | None:
        """The token that the client would send."""
        return self._transport.token()

    def read(self, command: str, parameters: dict[str, Value]) -> bytes:
        """Run a command whose answer is a file's bytes."""
        with self._transport.request(command, parameters, None, None) as response:
            return bytes(response.read())

    def rows(self, command: str, parameters: dict[str, Value], body: bytes | None = None) -> Page:
        """Run a command whose answer is rows. We stop listening once a page is too large to hold."""
        with self._transport.request(command, parameters, body, None) as response:
            data = response.read(MOST_PAGE_BYTES)
            is_cut = False
            while not is_cut and (more := response.read(MOST_PAGE_BYTES // 4)):
                data += more
                if whole := yson.whole_rows(data):
                    data, is_cut = whole, True
            return Page(yson.loads_rows(data), len(data), is_cut)

    def ask_controller(self, pipeline: str, command: str) -> Value:
        """The answer of a pipeline's controller, or None if it fails for any reason but access."""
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
