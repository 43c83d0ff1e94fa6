"""Cypress as one transaction sees it: paths, attributes, and changes that take their locks."""

from dataclasses import replace

from yt import yson

from .master import subtree
from .table import Table
from .values import YtError

SCALAR_NODES = {str: "string_node", bool: "boolean_node", int: "int64_node", float: "double_node"}


class Tree:
    def __init__(self, master, transaction):
        self.master, self.transaction = master, transaction
        self.nodes = master.view(transaction)
        self.snapshots = {}
        for member in transaction.lineage() if transaction else []:
            self.snapshots |= member.snapshots

    def resolve(self, path):
        """The deepest node on a path: its own path, the node, and the steps left over."""
        root, *steps = str(path).split("/")
        if "\\" in str(path) or "*" in steps:
            raise YtError("The stand-in does not support escapes or wildcards in a path")
        if root.startswith("#"):
            here = next((name for name, node in self.nodes.items() if node.id == root[1:]), root)
            node = self.snapshots.get(root[1:]) or self.nodes.get(here)
        elif not root and steps[:1] == [""]:
            here, node, steps = "/", self.nodes["/"], steps[1:]
        else:
            raise YtError(f"Path {str(path)!r} does not start with a root")
        if node is None:
            raise YtError(f"No such object {root}", 500)
        if "" in steps:
            raise YtError(f"Path {path} has an empty step")
        while steps and f"{here}/{steps[0]}" in self.nodes:
            here = f"{here}/{steps.pop(0)}"
            node = self.nodes[here]
        return here, self.snapshots.get(node.id, node), steps

    def node(self, path, kind=None):
        here, node, steps = self.resolve(path)
        if steps:
            raise YtError(f"Error resolving path {path}", 500)
        if kind and node.type != kind:
            raise YtError(f"{path} is a {node.type}, not a {kind}")
        return here, node

    def children(self, path):
        return {
            name.rpartition("/")[2]: name for name in sorted(self.nodes) if name.rpartition("/")[0] == path
        }

    def add(self, path, node, recursive=False):
        parent, _, name = path.rpartition("/")
        if parent not in self.nodes:
            if not recursive:
                raise YtError(f"Error resolving path {parent}", 500)
            self.add(parent, self.master.new_node("map_node"), True)
        if self.nodes[parent].type != "map_node":
            raise YtError(f"{parent} cannot have children")
        self.master.lock(self.transaction, self.nodes[parent], "shared", ("child_key", name))
        self.update(path, node, "exclusive", lambda _: node)

    def remove(self, path):
        parent, _, name = path.rpartition("/")
        if not parent:
            raise YtError("The root cannot be removed")
        if not self.master.may_remove:
            raise YtError(f'Access denied: "remove" permission for node {path} is not allowed', 901)
        self.master.lock(self.transaction, self.nodes[parent], "shared", ("child_key", name))
        for member, node in subtree(self.nodes, path).items():
            self.update(member, node, "exclusive", lambda _: None)

    def update(self, path, node, mode, change, key=None):
        self.master.lock(self.transaction, node, mode, key)
        self.transaction.changes.append((path, change))
        self.nodes = self.master.view(self.transaction)

    def set_attribute(self, path, node, name, *value):
        """With no value, remove it."""

        def change(old):
            kept = {other: held for other, held in old.attributes.items() if other != name}
            return replace(old, attributes=kept | {name: value[0]} if value else kept)

        self.update(path, node, "shared", change, ("attribute_key", name))

    def attributes(self, path, node):
        locks = [
            {"id": lock.id, "transaction_id": lock.transaction.id, "mode": lock.mode, "state": "acquired"}
            | dict([lock.key] if lock.key else [])
            for lock in self.master.locks
            if lock.node_id == node.id
        ]
        common = {
            "id": node.id,
            "type": node.type,
            "path": path,
            "key": path.rpartition("/")[2],
            "locks": locks,
        }
        return node.attributes | common | self._attributes_of_type(path, node)

    def _attributes_of_type(self, path, node):
        if isinstance(table := node.content, Table):
            return {
                "dynamic": True,
                "sorted": True,
                "schema": yson.to_yson_type(table.schema, attributes={"strict": True, "unique_keys": True}),
                "key_columns": table.key_columns,
                "pivot_keys": table.pivot_keys,
                "tablet_count": len(table.pivot_keys),
                "tablet_state": "mounted" if table.mounted else "unmounted",
                "chunk_row_count": len(table.rows),
                "chunk_count": 0,
            }
        if node.type == "file":
            return {"uncompressed_data_size": len(node.content), "chunk_count": int(bool(node.content))}
        if node.type == "table":
            is_sorted = any("sort_order" in column for column in node.attributes["schema"])
            return {
                "dynamic": False,
                "sorted": is_sorted,
                "row_count": len(node.content),
                "chunk_count": int(bool(node.content)),
            }
        return {"count": len(self.children(path))} if node.type == "map_node" else {}
