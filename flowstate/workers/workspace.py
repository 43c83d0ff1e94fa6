"""The folder on the cluster that one command's operations work in."""

from __future__ import annotations

import itertools
import os
import shlex
import weakref
from datetime import datetime, timedelta

from flowstate.errors import StoreError
from flowstate.reporting import warn
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.failures import AccessError
from flowstate.workers.shelves import ClusterShelf
from flowstate.writing.holds import workspace_prefix
from flowstate.writing.shared_home import SharedHome

_LIFE = timedelta(hours=23)
_REMOVAL_SECONDS = 5


class Workspace:
    """It is made with its first shelf, and removed with this object. If we are killed, it expires within a day."""

    def __init__(self, cypress: Cypress, home: SharedHome) -> None:
        self.path = ""
        self._cypress = cypress
        self._home = home
        self._numbers = itertools.count(1)
        self._removal: weakref.finalize[[Cypress, str], Workspace] | None = None

    def new_shelf(self, first_run: str) -> ClusterShelf:
        if not self.path:
            self.path = f"{self._home.path}/{workspace_prefix(first_run)}{os.urandom(4).hex()}"
            self._removal = weakref.finalize(self, remove, self._cypress, self.path)
        path = f"{self.path}/task-{next(self._numbers)}"

        def create(transaction: MasterTransaction) -> None:
            transaction.create(path, "map_node", {"notes": {}}, is_lenient=True)
            # The cluster's own clock decides when a node expires.
            now = datetime.fromisoformat(transaction.get(f"{path}/@creation_time").replace("Z", "+00:00"))
            transaction.set(f"{self.path}/@expiration_time", f"{now + _LIFE:%Y-%m-%dT%H:%M:%S.%fZ}")

        try:
            self._cypress.change(create)
        except AccessError as error:
            raise error.reworded(
                f'{error}\nAn operation needs the "write" and "remove" permissions on {self._home.path}.'
            ) from None
        return ClusterShelf(self._cypress, path)

    def close(self) -> None:
        if self._removal:
            self._removal()
        self.path = ""

    def leave_to_expire(self) -> None:
        """For an operation that goes on without us."""
        if self._removal:
            self._removal.detach()


def remove(cypress: Cypress, path: str) -> None:
    """This may be called from any thread, so it uses a connection of its own."""
    try:
        Cypress(Connection(cypress.connection.url, cypress.connection.config)).remove(path, _REMOVAL_SECONDS)
    except AccessError as error:
        command = shlex.join(["yt", "--proxy", cypress.connection.url, "remove", "--recursive", path])
        warn(
            f"The workspace {path} is left, with the jobs' code and perhaps stored values: {error}\n"
            f'With the "remove" permission on {path.rpartition("/")[0]}, run: {command}'
        )
    except StoreError as error:
        warn(f"The workspace {path} may be left, until it expires within a day: {error}")
