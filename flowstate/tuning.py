"""The interpreter's settings in a process of our own: the command line, or a worker. The library changes none."""

import atexit
import contextlib
import gc
import io
import sys

# Whether this is a process of our own, in which no user's code has run yet.
_is_all_ours = False


def tune_interpreter() -> None:
    """Set the garbage collector and the switching of threads for work on pages of rows."""
    global _is_all_ours
    _is_all_ours = True
    # A page is tens of thousands of objects with no cycles. Looking for some would take a third of a scan.
    gc.set_threshold(200_000, 10, 10)
    # The thread that fetches the next page waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0002)
    atexit.register(_skip_last_collection)


def expect_users_code() -> None:
    """Keep the garbage collection at exit, for a user's module, since that closes the files it leaves open."""
    global _is_all_ours
    atexit.unregister(_skip_last_collection)
    if _is_all_ours:
        gc.freeze()  # That collection can still pass over our own objects, which saves a twentieth of a migration.
        atexit.register(_save_open_files)
        _is_all_ours = False


def _save_open_files() -> None:
    """At exit, flush the files that a user's module has left open, and let the last collection close them.

    A cache or a logger may hold such a file. If that is frozen, or a daemon thread can reach it, it is never collected.
    """
    for found in gc.get_objects():  # These are only the ones made since the freeze.
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(
                OSError, ValueError
            ):  # It is closed, or its closing will report the fault.
                found.flush()
                gc.unfreeze()


def _skip_last_collection() -> None:
    """Spare the interpreter its search for cycles at exit, which takes a tenth of a `get`."""
    gc.freeze()
