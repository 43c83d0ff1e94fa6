"""A temporary folder for users' data, which is removed even if this process is killed."""

from __future__ import annotations

import subprocess
import tempfile
import weakref
from pathlib import Path

# A shell script that removes the folder when it reads a line, or when the last process that has its pipe is gone.
_JANITOR = 'read -r _; exec /bin/rm -rf -- "$1"'


class PrivateFolder:
    """A temporary folder that a watchdog process removes, even if this process is killed.

    It lasts as long as this object. If this process dies, it lasts as long as any that inherited its `descriptor`.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="flowstate-"))
        janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "flowstate-janitor", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        assert janitor.stdin is not None
        self.descriptor = janitor.stdin.fileno()
        weakref.finalize(self, janitor.communicate, b"\n")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path))
