"""The commands for what a cluster keeps in chunks: files, the file cache and static tables."""

import hashlib
from dataclasses import replace

from . import schemas
from .table import Table
from .values import YtError


def write_file(tree, request):
    path, data = request.parameters["path"], request.body
    (here, node), append = tree.node(path, "file"), _options(path).get("append")
    hashed = request.parameters.get("compute_md5")
    if hashed and append and node.content and "md5" not in node.attributes:
        raise YtError(f"Cannot extend the MD5 of {here}: it has none")

    def change(old):
        content = old.content + data if append else data
        attributes = {name: value for name, value in old.attributes.items() if name != "md5"}
        return replace(
            old,
            content=content,
            attributes=attributes | ({"md5": hashlib.md5(content).hexdigest()} if hashed else {}),
        )

    tree.update(here, node, "shared" if append and not hashed else "exclusive", change)
    return {}


def read_file(tree, request):
    _, node = tree.node(request.parameters["path"], "file")
    offset, length = request.parameters.get("offset", 0), request.parameters.get("length", len(node.content))
    if offset < 0 or length < 0:
        raise YtError("An offset or a length cannot be negative")
    return node.content[offset : offset + length]


def get_file_from_cache(tree, request):
    node = tree.nodes.get(path := _cached(request))
    return path if node and node.attributes.get("md5") == request.parameters["md5"] else ""


def put_file_to_cache(tree, request):
    _, node = tree.node(request.parameters["path"], "file")
    tree.node(request.parameters["cache_path"], "map_node")
    if node.attributes.get("md5") != request.parameters["md5"]:
        raise YtError("The file's MD5 is missing, or is not the one given")
    if (path := _cached(request)) not in tree.nodes:
        tree.add(path, tree.master.new_node("file", node.attributes, node.content), recursive=True)
    return path


def write_table(tree, request):
    store_rows(tree, request.parameters["path"], request.rows())
    return {}


def store_rows(tree, path, rows):
    (here, node), options = _static(tree, path), _options(path)
    append = options.get("append")
    if "sorted_by" in options:
        raise YtError("The stand-in takes a table's order from its schema only")
    if append and "schema" in options:
        raise YtError("A path cannot have both append and schema")
    schema = schemas.parse(options["schema"]) if "schema" in options else node.attributes["schema"]
    rows = schemas.check_rows(schema, rows, node.content[-1] if append and node.content else None)

    def change(old):
        return replace(
            old,
            content=(old.content if append else ()) + rows,
            attributes=old.attributes | {"schema": schema},
        )

    is_sorted = any("sort_order" in column for column in schema)
    tree.update(here, node, "shared" if append and not is_sorted else "exclusive", change)


def read_table(tree, request):
    path = request.parameters["path"]
    (_, node), options = _static(tree, path), _options(path)
    limits, *others = options.get("ranges") or [options]
    edges = [limits.get(name, {}) for name in ("lower_limit", "upper_limit")]
    if others or "exact" in limits or any(edge.keys() - {"row_index"} for edge in edges):
        raise YtError("The stand-in reads one range of row indexes only")
    start, stop = (edge.get("row_index") for edge in edges)
    rows = node.content[start:stop]
    request.response_parameters.update(start_row_index=start or 0, approximate_row_count=len(rows))
    return [
        {name: value for name, value in row.items() if name in options.get("columns", row)} for row in rows
    ]


def _static(tree, path):
    here, node = tree.node(path, "table")
    if isinstance(node.content, Table):
        raise YtError(f"{here} is dynamic: the stand-in serves it through row commands only")
    return here, node


def _options(path):
    return getattr(path, "attributes", {})


def _cached(request):
    md5 = request.parameters["md5"]
    return f"{request.parameters['cache_path']}/{md5[-2:]}/{md5}"


READS = {"read_file": read_file, "get_file_from_cache": get_file_from_cache, "read_table": read_table}
WRITES = {"write_file": write_file, "put_file_to_cache": put_file_to_cache, "write_table": write_table}
