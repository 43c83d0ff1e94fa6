"""Finding the user and the host that run this process, to record who made a write or holds a lock."""

from __future__ import annotations

import os

from flowstate.flow.text import printable_name


def whoami() -> tuple[str, str]:
    """The login name of the user who runs this process, and the name of this host."""
    import getpass
    import socket

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return printable_name(os.fsencode(user)), socket.gethostname()
