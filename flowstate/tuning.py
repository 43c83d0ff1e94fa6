"""The interpreter's settings in a process of our own: the command line, or a worker. The library changes none."""

import gc
import sys


def tune_interpreter() -> None:
    # A page is tens of thousands of objects with no cycles. Looking for some would take a third of a scan.
    gc.set_threshold(200_000, 10, 10)
    # The thread that fetches the next page waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0002)
