"""The one user that every token stands for, and what that user is denied."""

import re

from .tree import Tree
from .values import YtError

VERSION = "25.2.0-standin"
QUERIES = ("get_current_user", "check_permission", "get_version")
NEEDS = {
    **dict.fromkeys(("lookup_rows", "select_rows", "read_file", "read_table"), "read"),
    **dict.fromkeys(("insert_rows", "delete_rows", "create", "set", "write_file", "write_table"), "write"),
    **dict.fromkeys(("mount_table", "unmount_table"), "mount"),
    "remove": "remove",
}


class Access:
    def __init__(self, cluster):
        self.user = "tester"
        self.denied = set()  # (permission, path), for that node and all under it
        self._cluster = cluster

    def enforce(self, request):
        if not self.denied:
            return
        table = re.search(r"\bfrom\s+[\[`]([^\]`]*)", request.parameters.get("query", ""))
        path = table[1] if table else str(request.parameters.get("path", ""))
        permission = "remove" if path.endswith("/@expiration_time") else NEEDS.get(request.command)
        if self._denies(permission, path):
            raise YtError(
                f'Access denied for user "{self.user}": "{permission}" permission for node {path}', 901
            )

    def get_current_user(self, parameters):
        return {"user": self.user}

    def get_version(self, parameters):
        return {"version": VERSION}

    def check_permission(self, parameters):
        """A denial is an answer, not an error."""
        if parameters["user"] != self.user:
            raise YtError(f'No such user "{parameters["user"]}"', 900)
        path, _ = Tree(self._cluster.master, None).node(parameters["path"])
        permission = parameters["permission"]
        is_denied = self._denies(permission, path) or (self._cluster.read_only and permission != "read")
        return {"action": "deny" if is_denied else "allow"}

    def _denies(self, permission, path):
        return any(permission == denied and f"{path}/".startswith(f"{root}/") for denied, root in self.denied)
