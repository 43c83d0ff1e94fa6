"""The interpreter's settings in a process of our own: the command line, or a worker. The library changes none."""

import atexit
import gc
import sys


def tune_interpreter() -> None:
    # A page is tens of thousands of objects with no cycles. Looking for some would take a third of a scan.
    gc.set_threshold(200_000, 10, 10)
    # The thread that fetches the next page waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0002)
    atexit.register(_skip_last_collection)


def expect_users_code() -> None:
    """Keep the garbage collection at exit, for a user's module: only that may close the files it leaves open."""
    atexit.unregister(_skip_last_collection)


def _skip_last_collection() -> None:
    """Spare the interpreter its search for cycles at exit, which takes a tenth of a `get`."""
    gc.freeze()
