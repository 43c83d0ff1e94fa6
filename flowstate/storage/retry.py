"""The one place that tries again. The client's own retries are off: they resend writes blindly."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from flowstate.storage.store import TransientError

Result = TypeVar("Result")

DELAYS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 3.2)
PATIENCE = 180.0


def retry(action: Callable[[], Result], patience: float = PATIENCE) -> Result:
    """No attempt starts more than `patience` seconds after the first."""
    deadline = time.monotonic() + patience
    for delay in DELAYS:
        try:
            return action()
        except TransientError:
            if time.monotonic() + delay > deadline:
                raise
        time.sleep(delay * random.uniform(0.75, 1))
    return action()
