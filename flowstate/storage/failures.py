"""Translating ytsaurus-client's errors into flowstate's, whose classes say whether a retry can help."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from http.client import HTTPException
from typing import Any

from yt.packages.requests import ReadTimeout
from yt.packages.urllib3.exceptions import HTTPError
from yt.wrapper import http_helpers
from yt.wrapper.errors import YtError, YtIncorrectResponse, YtProxyUnavailable, YtResponseError, YtTokenError

from flowstate.errors import StoreError
from flowstate.flow.yson import YsonError
from flowstate.storage.replies import IncompleteReplyError
from flowstate.storage.store import (
    CommitFailedError,
    LeaseLostError,
    LockedError,
    MissingError,
    ReadLimitError,
    TransactionLostError,
    TransientError,
)

_NETWORK_ERRORS = (OSError, HTTPException, HTTPError)
CLIENT_ERRORS = (YtError, YsonError, ValueError, IncompleteReplyError, *_NETWORK_ERRORS)

_TRANSIENT_CODES = {
    *(3, 100, 102, 105, 116, 122),  # Timeouts and transport.
    *(108, 904, 1725),  # Throttling.
    *(1701, 1702, 1703, 1704, 1707, 1721, 1735, 1740, 1744, 1745, 1746),  # Tablets that are not ready.
    *(1712, 1713),  # Rows that another commit holds.
    *(1722, 1723, 1724, 1732, 1736),  # Replicas that are catching up.
}
_TRANSIENT_TEXTS = ("smooth movement", "chunk fragment reader has exceeded", "retained timestamp")
# Errors nest, and the first kind with a code at any depth wins.
_KINDS: list[tuple[type[StoreError], set[int]]] = [
    (CommitFailedError, {11004}),  # The commit is aborted, whatever the tablet's own error was.
    (TransactionLostError, {11000}),
    (TransientError, _TRANSIENT_CODES),
    (CommitFailedError, {1700}),
    (LockedError, {402}),
    (ReadLimitError, {1709, 1710}),
    (MissingError, {500, 200, 1915}),  # A path, or an operation.
]
# These errors have no code of their own, so they are known by their text.
_UNKNOWN_ALIAS, _UNKNOWN_COMMAND = "operation alias is unknown", "no such command"
# How the client reports a framed body that is cut or corrupt.
_FRAMING_TEXTS = ("Unexpected end of framing stream", "Incorrect frame tag")

_withholds_messages = ContextVar("withholds_messages", default=False)


class AccessError(StoreError):
    """The cluster did not accept the user's token, or denied a permission."""


class ProxyError(TransientError):
    """A request got no whole answer from the cluster's HTTP proxy. The command itself may have run."""


class UnknownCommandError(StoreError):
    """A command that a pipeline's controller lacks, since its Flow is older."""


@contextlib.contextmanager
def withholding_messages() -> Iterator[None]:
    """In this block, our errors give a cluster's error by its codes alone. Its message may quote a key or a token."""
    before = _withholds_messages.set(True)
    try:
        yield
    finally:
        _withholds_messages.reset(before)


def translate(error: Exception, command: str, url: str, sent_to: str) -> StoreError:
    """Turn an error that ytsaurus-client raised for a `command` into the StoreError to raise, worded for a user.

    `url` names the cluster, and `sent_to` the proxy that the request went to.
    """
    cluster, cause = url.removeprefix("http://"), cause_of(error)
    if isinstance(error, IncompleteReplyError) and error.reported:
        reported = YtError(str(error), inner_errors=[error.reported])
        if known := _recognize(reported, command, cluster):
            return known
        cause = cause_of(reported)
    if isinstance(error, (IncompleteReplyError, YsonError)) or _message(error).startswith(_FRAMING_TEXTS):
        return ProxyError(f"{cluster} gave an incomplete answer to {command}: {cause}.")
    if isinstance(error, YtProxyUnavailable) or (isinstance(error, YtError) and error.is_proxy_banned()):
        return ProxyError(f"{cluster} is unavailable: {cause}.")
    if isinstance(error, YtError) and not isinstance(error, YtIncorrectResponse):
        kind = TransientError if isinstance(error, http_helpers.get_retriable_errors()) else StoreError
        return _recognize(error, command, cluster) or kind(f"{cluster} failed {command}: {cause}.")
    if command == "flow_execute" and isinstance(error, ReadTimeout):
        return TransientError("The pipeline's controller did not answer in time.")
    advice = "Check the address and the network."
    if sent_to != url:
        advice = f"It sent us to {sent_to}. If you cannot reach that, set YT_USE_HOSTS=0."
    return ProxyError(f"No answer from {cluster}: {cause}.\n{advice}")


def is_answer(error: Exception) -> bool:
    """Whether a request's error came from a YTsaurus cluster, and so proves that the address is right.

    A load balancer's own error page does not.
    """
    return isinstance(error, (YtResponseError, YtProxyUnavailable, IncompleteReplyError))


def cause_of(error: BaseException) -> str:
    """Why a request failed, as one short line for an error of ours."""
    if not _withholds_messages.get() or isinstance(error, (IncompleteReplyError, *_NETWORK_ERRORS)):
        return _message(error)
    nodes = _nested(error.simplify()) if isinstance(error, YtError) else ()
    codes = ", ".join(dict.fromkeys(f"{node.get('code')}" for node in nodes))
    return f"{f'error {codes}' if codes else type(error).__name__} (its text is withheld)"


def _message(error: BaseException) -> str:
    """The message of the innermost cause of an error, as one short line."""
    if isinstance(error, YtError):
        node = error.simplify()
        while inner := next(filter(None, node.get("inner_errors") or []), None):
            node = inner
        return str(node.get("message", "")).partition("\n")[0][:300].rstrip(".")
    while not isinstance(error, IncompleteReplyError) and isinstance(
        cause := error.__cause__ or error.__context__, _NETWORK_ERRORS
    ):
        error = cause
    return str(getattr(error, "strerror", None) or error).partition("\n")[0][:300]


def _recognize(error: YtError, command: str, cluster: str) -> StoreError | None:
    """The specific StoreError for an error from the cluster, by its codes or messages. None if we know none of them."""
    nodes, cause = list(_nested(error.simplify())), cause_of(error)
    codes = {node.get("code") for node in nodes}
    if isinstance(error, YtTokenError) or 900 in codes:
        return AccessError(f"{cluster} did not accept the token. Set YT_TOKEN, or put it in ~/.yt/token.")
    if 901 in codes:
        return AccessError(
            f"{cluster} denied access: {cause}.\nAsk for that permission, or use another token."
        )
    if 1000 in codes:
        return LeaseLostError(
            f"This process lost its hold on the run: {cluster} did not hear from it for too long. Another may have "
            "taken over, so look at the run's history first."
        )
    message = f"{cluster} failed {command}: {cause}."
    for kind, its_codes in _KINDS:
        if codes & its_codes:
            return kind(message)
    said = " ".join(str(node.get("message")) for node in nodes).lower()
    if _UNKNOWN_ALIAS in said:
        return MissingError(message)
    if _UNKNOWN_COMMAND in said:
        return UnknownCommandError(message)
    return TransientError(message) if any(text in said for text in _TRANSIENT_TEXTS) else None


def _nested(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for inner in filter(None, node.get("inner_errors") or []):
        yield from _nested(inner)
