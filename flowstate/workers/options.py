"""A user's options for running work as an operation on the cluster."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import spelled


@dataclass(frozen=True)
class Operation:
    """How to run work as jobs on the cluster, for `operation=`. What is left out comes from flowstate.toml.

    `job_proxy` is the cluster's address as jobs see it, and `job_python` the version of Python in their `image`,
    such as "3.12", if this machine is not a Linux with the same. `spec`, a mapping or YSON, is laid over the
    operation's own, whose one task is called `parts`. `ship` is more files and folders for the script.
    """

    pool: str | None = None
    image: str | None = None
    job_proxy: str | None = None
    job_python: str | None = None
    spec: Mapping[str, Any] | str | None = None
    ship: Sequence[str | os.PathLike[str]] = ()

    def __post_init__(self) -> None:
        if isinstance(self.ship, (str, os.PathLike)):
            object.__setattr__(self, "ship", (self.ship,))
        version = self.job_python
        if version is not None and not (isinstance(version, str) and re.fullmatch(r"3\.[1-9][0-9]", version)):
            option = spelled("job_python=", "--job-python")
            raise UsageError(f'{option} is a version from "3.10" up, such as "3.12". Got {version!r}.')
