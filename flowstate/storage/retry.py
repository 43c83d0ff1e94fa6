"""Retrying requests to a cluster after transient failures, with backoff and a time limit.

Nothing else retries. ytsaurus-client's own retries are off, because they resend writes blindly.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from flowstate import cancelling, clock
from flowstate.errors import UsageError
from flowstate.reporting import warn
from flowstate.storage.store import DeadAddressError, TransientError

if TYPE_CHECKING:
    from tenacity import RetryCallState

Result = TypeVar("Result")

_DEFAULT_SECONDS = 180.0
# With the timeout of its last attempt, a dead address fails within 20 seconds.
_DEAD_ADDRESS_SECONDS = 8.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# A shorter wait than this is not worth a warning.
_BLIP_SECONDS = 2.0
_SECONDS_BETWEEN_WARNINGS = 30.0

# No warning is given before this time. All retries share it, or a throttled scan would warn at every page.
_quiet_until = 0.0


def retry_seconds() -> float:
    """How many seconds to keep retrying a failed request: FLOWSTATE_RETRY_SECONDS, or three minutes.

    An address that has never answered is given up on sooner.
    """
    text = os.environ.get("FLOWSTATE_RETRY_SECONDS")
    try:
        seconds = float(text) if text else _DEFAULT_SECONDS
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise UsageError(f"FLOWSTATE_RETRY_SECONDS is {text!r}. Set it to a number of seconds, 0 or more.")
    return seconds


def retry(action: Callable[[], Result], at_most: float = math.inf) -> Result:
    """Call `action` and return its result, trying again with backoff after each TransientError.

    It gives up after `retry_seconds()`, or after `at_most` seconds if that is sooner.
    """
    started = clock.monotonic()
    try:
        return action()
    except TransientError as error:
        wait = _Wait(started, min(at_most, retry_seconds()), error)
        if not wait.goes_on_after(error):
            raise

    import tenacity  # It takes 10 ms to import, which work that meets no fault never pays.

    backoff = tenacity.wait_exponential(_SHORTEST_PAUSE, _LONGEST_PAUSE) + tenacity.wait_random(
        0, _SHORTEST_PAUSE
    )
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(wait.goes_on_after),
        wait=lambda state: max(0.0, min(backoff(state), wait.seconds_left)),
        before_sleep=wait.report,
        sleep=clock.sleep,
    )
    return retrying(action)


@dataclass
class _Wait:
    """Tracks the retries of one action: when they `started`, how many `seconds` they may take, and the last `error`."""

    started: float
    seconds: float
    error: TransientError

    @property
    def seconds_left(self) -> float:
        most = _DEAD_ADDRESS_SECONDS if isinstance(self.error, DeadAddressError) else math.inf
        return self.started + min(self.seconds, most) - clock.monotonic()

    def goes_on_after(self, error: BaseException) -> bool:
        """Whether an action that failed with this error should be retried: only if the error is transient.

        Once the time for retries is up, it raises an error that says so.
        """
        if not isinstance(error, TransientError) or error.is_given_up:
            return False
        cancelling.check_current()
        self.error = error
        if self.seconds_left > 0:
            return True
        waited = f"\nGave up after {self.seconds:g} s. To wait longer, set FLOWSTATE_RETRY_SECONDS."
        last = error.wrapped(after="" if isinstance(error, DeadAddressError) else waited)
        last.is_given_up = True
        raise last from None

    def report(self, _: RetryCallState) -> None:
        """Warn the user that a request is being retried, unless the wait is still short or they were just warned."""
        global _quiet_until
        now = clock.monotonic()
        if now >= max(self.started + _BLIP_SECONDS, _quiet_until) and not isinstance(
            self.error, DeadAddressError
        ):
            _quiet_until = now + _SECONDS_BETWEEN_WARNINGS
            cause = str(self.error).partition("\n")[0]
            warn(f"{cause} Trying again for up to {math.ceil(self.seconds_left)} s.")
