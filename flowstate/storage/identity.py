"""Who is running this process, for a run's record and a lock's title."""

from __future__ import annotations

import os

from flowstate.flow.text import printable_name


def whoami() -> tuple[str, str]:
    """The login name and the host's."""
    import getpass
    import socket

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return printable_name(os.fsencode(user)), socket.gethostname()
