"""Sending requests to a real YTsaurus cluster through ytsaurus-client, all of them to one HTTP proxy."""

from __future__ import annotations

import contextlib
import copy
import logging
import time
import zlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import yt.wrapper
from yt.wrapper import default_config, driver, http_driver, http_helpers

from flowstate.errors import StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.reporting import spelled
from flowstate.storage import failures, replies
from flowstate.storage.failures import ProxyError
from flowstate.storage.retry import retry_seconds
from flowstate.storage.store import DeadAddressError

_LOG = logging.getLogger("flowstate.requests")
# Without this attribute, a null in an `any` column is stored as an entity.
_FORMAT = yson.with_attributes("yson", {"format": "binary", "enable_null_to_yson_entity_conversion": False})
_BULK = ("_rows", "_file", "_table")
_TIMEOUT_MS, _CONNECT_TIMEOUT_MS = 60_000, 4_000
# Two tries at an address that has never answered must fit in 20 seconds.
_FIRST_TIMEOUT_MS = 7_000


class HttpTransport:
    """Sends requests to a real YTsaurus cluster over HTTP, through ytsaurus-client with its own retries off.

    A tablet transaction lives in one proxy's memory, so all requests go to the same proxy until it fails.
    """

    def __init__(self, proxy: str | None, base: Any) -> None:
        try:
            self.config = copy.deepcopy(base) if base is not None else default_config.get_config_from_env()
            self.config["proxy"]["url"] = proxy or self.config["proxy"]["url"]
            self.config["proxy"]["retries"]["enable"] = False
            self.config["proxy"]["connect_timeout"] = _CONNECT_TIMEOUT_MS
            self.config["proxy"]["request_timeout"] = (
                _CONNECT_TIMEOUT_MS  # Discovery may take three of these.
            )
            self.config["backend"], self.config["api_version"] = "http", "v4"
            self.config["proxy"]["content_encoding"] = "gzip"
            self.config["proxy"]["accept_encoding"] = replies.CHECKED_ENCODINGS
            offline = SimpleNamespace(config=self.config)
            url = self.config["proxy"]["url"] and http_helpers.get_proxy_address_url(client=offline)
        except (yt.wrapper.YtError, ValueError, TypeError, KeyError) as error:
            raise UsageError(
                f"The cluster's address or the yt config is wrong: {failures.cause_of(error)}"
            ) from None
        if not url:
            option = spelled("proxy=", "--proxy")
            raise UsageError(f"No cluster is named. Set YT_PROXY, pass {option}, or write cluster://path.")
        self.url: str = url
        self._retry_seconds = retry_seconds()
        self._client: Any = None
        self._has_answered = self._has_served_rows = False

    def token(self) -> str | None:
        """The authentication token that requests to the cluster carry, if any."""
        token: str | None = http_helpers.get_token(client=self._pinned_client())
        return token

    def user(self) -> str | None:
        """The name of the user whose token we send, or None if the cluster does not say."""
        with contextlib.suppress(*failures.CLIENT_ERRORS):
            return (self._pinned_client().get_current_user() or {}).get("user")
        return None

    def close(self) -> None:
        self._client = None  # The client closes its sockets when it is dropped.

    def _pinned_client(self) -> Any:
        """The yt client that sends every request to one proxy. It is made, and the proxy chosen, on first use."""
        if (client := self._client) is None:
            config = copy.deepcopy(self.config)
            if config["apply_remote_patch_at_start"] is not None:
                config["apply_remote_patch_at_start"] = True  # Done lazily, it would take a second client.
            client = yt.wrapper.YtClient(config=config)
            client.config["proxy"]["url"] = http_driver.HeavyProxyProvider(client)()
            client.config["proxy"]["enable_proxy_discovery"] = False
            replies.demand_whole(client)
            _LOG.debug("using proxy %s", client.config["proxy"]["url"])
            self._client = client
        return client

    @property
    def _timeout_ms(self) -> int:
        """How long to wait for a reply: briefly until the cluster has answered, and longest once it has served rows."""
        if self._has_served_rows:
            return _TIMEOUT_MS
        if self._has_answered:  # No work is at stake yet, so wait no longer than errors would be retried.
            return min(_TIMEOUT_MS, max(_FIRST_TIMEOUT_MS, int(self._retry_seconds * 1000)))
        return _FIRST_TIMEOUT_MS

    @contextlib.contextmanager
    def request(
        self, command: str, parameters: dict[str, Value], body: bytes | None, timeout_ms: int | None
    ) -> Iterator[Any]:
        started, outcome = time.monotonic(), "ok"
        formats = {} if command in ("read_file", "get_job_stderr") else {"output_format": _FORMAT}
        formats |= {} if body is None or command == "write_file" else {"input_format": _FORMAT}
        try:
            client = self._pinned_client()
            timeout_ms = timeout_ms or (
                _TIMEOUT_MS if command.endswith(("_file", "_table")) else self._timeout_ms
            )
            response = driver.make_request(
                command,
                parameters | formats,
                # The client would compress rows at level 6, which takes four times as long.
                zlib.compress(body, 1) if body is not None and command.endswith(_BULK) else body,
                is_data_compressed=True,
                return_content=False,
                timeout=(_CONNECT_TIMEOUT_MS, timeout_ms),
                client=client,
            )
            self._has_answered = True
            with contextlib.closing(response):
                yield response
            self._has_served_rows |= command in ("lookup_rows", "select_rows")
        except failures.CLIENT_ERRORS as error:
            failure = self._note_failure(command, error)
            outcome = str(failure).partition("\n")[0]
            raise failure from None
        finally:
            subject = parameters.get("query") or parameters.get("flow_command") or parameters.get("path", "")
            _LOG.debug("%s %s (%.0f ms): %s", command, subject, (time.monotonic() - started) * 1000, outcome)

    def _note_failure(self, command: str, error: Exception) -> StoreError:
        """Translate the yt client's error into the StoreError to raise, and drop the chosen proxy if it is at fault."""
        client = self._client
        sent_to = client.config["proxy"]["url"] if client is not None else self.url
        failure = failures.translate(error, command, self.url, sent_to)
        self._has_answered |= failures.is_answer(error)
        if not isinstance(failure, ProxyError):
            return failure
        self._client = None  # The next attempt chooses its proxy afresh.
        return failure if self._has_answered else DeadAddressError(str(failure))
