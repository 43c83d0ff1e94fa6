"""The temporary Cypress folder that holds the code, inputs and results of one command's jobs on the cluster."""

from __future__ import annotations

import itertools
import os
import shlex
import weakref
from datetime import timedelta

from flowstate.errors import StoreError
from flowstate.reporting import warn
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.failures import AccessError
from flowstate.workers.shelves import ClusterShelf

_LIFE = timedelta(hours=23)
_REMOVAL_SECONDS = 5


class Workspace:
    """A temporary Cypress folder for the code, tasks and answers of cluster jobs. Its path begins with `prefix`.

    It is made for the first task, and removed with this object. If this process is killed, it expires within a day.
    """

    def __init__(self, cypress: Cypress, prefix: str) -> None:
        self.cypress = cypress
        self.path = ""
        self._prefix = prefix
        self._numbers = itertools.count(1)
        self._adopted: set[str] = set()
        self._removal: weakref.finalize[[Cypress, str], Workspace] | None = None

    def new_shelf(self) -> ClusterShelf:
        if not self.path:
            self.path = self._prefix + os.urandom(4).hex()
            self._removal = weakref.finalize(self, _remove, self.cypress, self.path)
        path = f"{self.path}/task-{next(self._numbers)}"

        def create(transaction: MasterTransaction) -> None:
            transaction.create(path, "map_node", {"notes": {}}, is_lenient=True)
            transaction.expire(self.path, _LIFE, since=path)

        try:
            self.cypress.change(create)
        except AccessError as error:
            folder = self.path.rpartition("/")[0]
            raise error.wrapped(
                after=f'\nWork in parts needs the "write" and "remove" permissions on {folder}.'
            ) from None
        return ClusterShelf(self.cypress, path)

    def adopt(self, path: str) -> None:
        """Have `close` also remove the temporary cluster folder at `path`, which another process made for its jobs.

        Until then, that process may need the answers in it.
        """
        self._adopted |= {path} - {self.path}

    def close(self) -> None:
        if self._removal:
            self._removal()
        while self._adopted:
            _remove(self.cypress, self._adopted.pop())
        self.path = ""

    def leave_to_expire(self) -> None:
        """Cancel the removal of the jobs' temporary folder, for an operation that goes on without this process.

        The folder expires by itself.
        """
        if self._removal:
            self._removal.detach()


def _remove(cypress: Cypress, path: str) -> None:
    """Remove the jobs' temporary folder from the cluster, and only warn if that fails.

    This may be called from any thread, so it uses a connection of its own.
    """
    try:
        Cypress(Connection(cypress.connection.url, cypress.connection.config)).remove(path, _REMOVAL_SECONDS)
    except AccessError as error:
        command = shlex.join(["yt", "--proxy", cypress.connection.url, "remove", "--recursive", path])
        warn(
            f"The workspace {path} is left, perhaps with the jobs' code and stored values: {error}\n"
            f'With the "remove" permission on {path.rpartition("/")[0]}, run: {command}'
        )
    except StoreError as error:
        warn(f"The workspace {path} may be left, until it expires within a day: {error}")
