"""A temporary folder for users' data, which goes even if this process is killed."""

from __future__ import annotations

import subprocess
import tempfile
import weakref
from pathlib import Path

# It waits for the end of its input, which comes when the last process that has the pipe is gone.
_JANITOR = 'read -r _; exec /bin/rm -rf -- "$1"'


class PrivateFolder:
    """It lasts as long as this object, and as any process that inherits its `descriptor`."""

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
