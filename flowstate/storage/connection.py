"""Requests through ytsaurus-client, pinned to one proxy, with its errors made into ours."""

from __future__ import annotations

import contextlib
import copy
import logging
import time
import zlib
from collections.abc import Iterator
from http.client import HTTPException
from types import SimpleNamespace
from typing import Any

import yt.wrapper
from yt.packages.urllib3.exceptions import HTTPError
from yt.wrapper import default_config, driver, http_driver, http_helpers

from flowstate.errors import StoreError, UsageError
from flowstate.flow import yson
from flowstate.flow.yson import Value
from flowstate.storage.retry import PATIENCE, retry
from flowstate.storage.store import (
    MOST_PAGE_BYTES,
    CommitFailedError,
    MissingError,
    Page,
    ReadLimitError,
    TransactionLostError,
    TransientError,
)

_LOG = logging.getLogger("flowstate.requests")
# Without this attribute, a null in an `any` column is stored as an entity.
_FORMAT = yson.with_attributes("yson", {"format": "binary", "enable_null_to_yson_entity_conversion": False})
# Until a cluster has served rows it may be dead, and we give up within 20 seconds.
_FIRST_TIMEOUT_MS, _FIRST_PATIENCE = 7_000, 8.0
_TIMEOUT_MS, _CONNECT_TIMEOUT_MS = 60_000, 4_000
_NETWORK_ERRORS = (OSError, HTTPException, HTTPError)
# Timeouts, transport, overload, and tablets that are moving or unmounted.
_PASSING_CODES = (
    3,
    100,
    102,
    105,
    108,
    122,
    904,
    1701,
    1702,
    1703,
    1712,
    1713,
    1721,
    1735,
    1736,
    1744,
    1745,
    1746,
)


class NoControllerError(StoreError):
    """The pipeline's controller is not running."""


class Connection:
    """A tablet transaction lives in one proxy's memory, so every request goes to the same data proxy."""

    def __init__(self, proxy: str | None, base: Any = None) -> None:
        """`base` is a client config; by default, the one that `yt` would use."""
        try:
            self.config = copy.deepcopy(base) if base is not None else default_config.get_config_from_env()
            self.config["proxy"]["url"] = proxy or self.config["proxy"]["url"]
            self.config["proxy"]["retries"]["enable"] = False
            self.config["proxy"]["connect_timeout"] = _CONNECT_TIMEOUT_MS
            self.config["proxy"]["request_timeout"] = _CONNECT_TIMEOUT_MS  # Discovery takes up to three.
            self.config["backend"], self.config["api_version"] = "http", "v4"
            self.config["proxy"]["content_encoding"] = "gzip"
            offline = SimpleNamespace(config=self.config)
            url = self.config["proxy"]["url"] and http_helpers.get_proxy_address_url(client=offline)
        except (yt.wrapper.YtError, ValueError, TypeError, KeyError) as error:
            raise UsageError(
                f"The cluster's address or the yt config is wrong: {_innermost(error)}"
            ) from None
        if not url:
            raise UsageError("No cluster is named. Set YT_PROXY, pass --proxy, or write cluster://path.")
        self.url: str = url
        self._client: Any = None
        self._has_served_rows = False

    def _pinned_client(self) -> Any:
        if (client := self._client) is None:
            config = copy.deepcopy(self.config)
            if config["apply_remote_patch_at_start"] is not None:
                config["apply_remote_patch_at_start"] = True  # Done lazily, it would take a second client.
            client = yt.wrapper.YtClient(config=config)
            client.config["proxy"]["url"] = http_driver.HeavyProxyProvider(client)()
            client.config["proxy"]["enable_proxy_discovery"] = False
            _LOG.debug("using proxy %s", client.config["proxy"]["url"])
            self._client = client
        return client

    def call(
        self, command: str, parameters: dict[str, Value], body: bytes | None = None, once: bool = False
    ) -> Value:
        """A command whose answer is one node. With `once`, it is not retried."""

        def attempt() -> Value:
            with self._request(command, parameters, body) as response:
                data = response.read()
                return yson.loads(data) if data else None

        return attempt() if once else retry(attempt, self._patience)

    def rows(
        self, command: str, parameters: dict[str, Value], body: bytes | None = None, once: bool = False
    ) -> Page:
        """A command whose answer is rows. We stop listening once a page is too large to hold."""

        def attempt() -> Page:
            with self._request(command, parameters, body) as response:
                data = response.read(MOST_PAGE_BYTES)
                is_cut = False
                while not is_cut and (more := response.read(MOST_PAGE_BYTES // 4)):
                    data += more
                    if whole := yson.whole_rows(data):
                        data, is_cut = whole, True
                self._has_served_rows = True
                return Page(yson.loads_rows(data), len(data), is_cut)

        return attempt() if once else retry(attempt, self._patience)

    @property
    def _patience(self) -> float:
        return PATIENCE if self._has_served_rows else _FIRST_PATIENCE

    @contextlib.contextmanager
    def _request(self, command: str, parameters: dict[str, Value], body: bytes | None) -> Iterator[Any]:
        started, outcome = time.monotonic(), "ok"
        formats = {"output_format": _FORMAT} | ({} if body is None else {"input_format": _FORMAT})
        timeout = (_CONNECT_TIMEOUT_MS, _TIMEOUT_MS if self._has_served_rows else _FIRST_TIMEOUT_MS)
        try:
            client = self._pinned_client()
            response = driver.make_request(
                command,
                parameters | formats,
                # The client would compress rows at level 6, which takes four times as long.
                zlib.compress(body, 1) if body and command.endswith("_rows") else body,
                is_data_compressed=True,
                return_content=False,
                timeout=timeout,
                client=client,
            )
            with contextlib.closing(response):
                yield response
        except (yt.wrapper.YtError, yson.YsonError, ValueError, *_NETWORK_ERRORS) as error:
            failure = self._translate(command, error)
            outcome = str(failure).partition("\n")[0]
            raise failure from None
        finally:
            subject = parameters.get("query") or parameters.get("flow_command") or parameters.get("path", "")
            _LOG.debug("%s %s (%.0f ms): %s", command, subject, (time.monotonic() - started) * 1000, outcome)

    def _translate(self, command: str, error: Any) -> StoreError:
        cluster, cause = self.url.removeprefix("http://"), _innermost(error)
        is_unavailable = isinstance(
            error, (yt.wrapper.YtProxyUnavailable, yt.wrapper.errors.YtIncorrectResponse)
        )
        if is_unavailable or not isinstance(error, yt.wrapper.YtError):
            pinned, self._client = self._client, None  # The next attempt chooses its proxy afresh.
            advice = "Check the address and the network."
            if pinned is not None and pinned.config["proxy"]["url"] != self.url:
                advice = f"It sent us to {pinned.config['proxy']['url']}. If you cannot reach that, set YT_USE_HOSTS=0."
            return TransientError(f"No answer from {cluster}: {cause}.\n{advice}")
        if isinstance(error, yt.wrapper.YtTokenError) or error.contains_code(900):
            return StoreError(f"{cluster} did not accept the token. Set YT_TOKEN, or put it in ~/.yt/token.")
        if error.contains_code(901):
            return StoreError(
                f"{cluster} denied access: {cause}.\nAsk for that permission, or use another token."
            )
        if command == "flow_execute" and (
            _has_code(error, 100, 3302) or error.contains_text("Cannot discover")
        ):
            return NoControllerError(cause)
        message = f"{cluster} failed {command}: {cause}."
        for kind, codes in (
            (TransactionLostError, (11000,)),
            (TransientError, _PASSING_CODES),
            (CommitFailedError, (1700,)),
            (ReadLimitError, (1709, 1710)),
            (MissingError, (500,)),
        ):
            if _has_code(error, *codes):
                return kind(message)
        is_passing = (
            isinstance(error, http_helpers.get_retriable_errors()) or "retained timestamp" in cause.lower()
        )
        return TransientError(message) if is_passing else StoreError(message)

    def close(self) -> None:
        self._client = None  # The client closes its sockets when it is dropped.


def _has_code(error: Any, *codes: int) -> bool:
    return any(map(error.contains_code, codes))


def _innermost(error: BaseException) -> str:
    if isinstance(error, yt.wrapper.YtError):
        node = error.simplify()
        while inner := next(filter(None, node.get("inner_errors") or []), None):
            node = inner
        return str(node.get("message", "")).partition("\n")[0][:300].rstrip(".")
    while isinstance(cause := error.__cause__ or error.__context__, _NETWORK_ERRORS):
        error = cause
    return str(getattr(error, "strerror", None) or error)[:300]
