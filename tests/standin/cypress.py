"""The commands that read and change the tree."""

import copy
from dataclasses import replace

from yt import yson

from . import schemas
from .master import instant, subtree
from .table import Table
from .tree import SCALAR_NODES, Tree
from .values import YtError, loads

BUILT_IN = {
    "id",
    "type",
    "path",
    "key",
    "locks",
    "count",
    "creation_time",
    "md5",
    "row_count",
    "tablet_state",
}
FIXED_AT_CREATION = {"schema", "dynamic", "pivot_keys"}


def get(tree, request):
    path, names = str(request.parameters["path"]), _wanted(request)
    object_id, at, rest = path.removeprefix("#").partition("/@")
    if transaction := tree.master.transactions.get(object_id):
        attributes = transaction.attributes | {
            "id": object_id,
            "type": "transaction",
            "timeout": transaction.timeout,
        }
        return _reply(request, _descend(attributes, rest.split("/")) if at else None)
    here, node, steps = tree.resolve(path)
    if steps and steps[0].startswith("@"):
        attributes = tree.attributes(here, node)
        if steps == ["@"] and names:
            attributes = {name: attributes[name] for name in names if name in attributes}
        return _reply(request, _descend(attributes, [steps[0][1:], *steps[1:]]))
    if steps:
        return _reply(request, _descend(node.content if node.type == "document" else None, steps))
    return _reply(request, _render(tree, here, node, names, top=True))


def exists(tree, request):
    try:
        get(tree, request)
    except YtError as error:
        if error.code != 500:
            raise
        return {"value": False}
    return {"value": True}


def list_(tree, request):
    here, _ = tree.node(request.parameters["path"], "map_node")
    children, names, most = tree.children(here), _wanted(request), request.parameters.get("max_size", 65535)
    # A cluster promises no order. The client sorts the names of a complete list.
    items = [
        _labelled(tree, name, path, tree.nodes[path], names) for name, path in reversed(children.items())
    ]
    return _reply(
        request, yson.to_yson_type(items[:most], attributes={"incomplete": True} if len(items) > most else {})
    )


def create(tree, request):
    parameters = request.parameters
    kind, (here, node, steps) = parameters["type"], tree.resolve(parameters["path"])
    if parameters.get("force") and parameters.get("ignore_existing"):
        raise YtError("force and ignore_existing exclude each other")
    if not steps and parameters.get("ignore_existing") and node.type == kind:
        if parameters.get("lock_existing"):
            tree.master.lock(tree.transaction, node, "exclusive")
        return {"node_id": node.id}
    node = _new_node(tree.master, kind, dict(parameters.get("attributes", {})))
    tree.add(_vacate(tree, here, steps, parameters), node, parameters.get("recursive"))
    return {"node_id": node.id}


def set_(tree, request):
    parameters, value = request.parameters, loads(request.body)
    (here, node, steps), recursive = tree.resolve(parameters["path"]), parameters.get("recursive")
    if steps and steps[0].startswith("@"):
        name = _custom(steps[0][1:], FIXED_AT_CREATION)
        value = _edited(node.attributes, [name, *steps[1:]], [value], recursive)[name]
        if name == "expiration_time":
            instant(value)
        tree.set_attribute(here, node, name, value)
    elif node.type == "document":
        value = _edited(node.content, steps, [value], recursive) if steps else value
        tree.update(here, node, "exclusive", lambda old: replace(old, content=value))
    elif not steps and not (parameters.get("force") or node.type in SCALAR_NODES.values()):
        raise YtError(f"Setting over the {node.type} {here} needs force")
    else:
        _add_value(tree, _vacate(tree, here, steps, {"force": True}), value, recursive)
    return {}


def remove(tree, request):
    parameters = request.parameters
    if not exists(tree, request)["value"]:
        if parameters.get("force"):
            return {}
        raise YtError(f"Error resolving path {parameters['path']}", 500)
    here, node, steps = tree.resolve(parameters["path"])
    if steps and steps[0].startswith("@"):
        name = _custom(steps[0][1:], FIXED_AT_CREATION)
        left = _edited(node.attributes, [name, *steps[1:]], [])
        tree.set_attribute(here, node, name, *([left[name]] if name in left else []))
    elif steps:
        value = _edited(node.content, steps, [])
        tree.update(here, node, "exclusive", lambda old: replace(old, content=value))
    elif tree.children(here) and not parameters.get("recursive"):
        raise YtError(f"Cannot remove {here}: it is not empty")
    else:
        tree.remove(here)
    return {}


def move(tree, request):
    parameters = request.parameters
    source, _ = tree.node(parameters["source_path"])
    here, _, steps = tree.resolve(parameters["destination_path"])
    if here in (moved := subtree(tree.nodes, source)):
        raise YtError(f"Cannot move {source} onto or into itself")
    if any(isinstance(node.content, Table) and node.content.mounted for node in moved.values()):
        raise YtError(f"Cannot move {source}: a table there is mounted")
    tree.remove(source)
    target = _vacate(tree, here, steps, parameters)
    dropped = [
        name for name in ("creation_time", "expiration_time") if not parameters.get(f"preserve_{name}")
    ]
    for path, node in sorted(moved.items()):
        kept = {name: value for name, value in node.attributes.items() if name not in dropped}
        tree.add(
            target + path[len(source) :],
            tree.master.new_node(node.type, kept, node.content),
            parameters.get("recursive"),
        )
    return {"node_id": tree.nodes[target].id}


def lock(master, request):
    parameters = request.parameters
    transaction, mode = master.find(parameters.get("transaction_id")), parameters.get("mode", "exclusive")
    key = next(
        ((name, parameters[name]) for name in ("child_key", "attribute_key") if name in parameters), None
    )
    if transaction is None:
        raise YtError("A lock needs a transaction")
    if mode not in ("snapshot", "shared", "exclusive") or (key and mode != "shared"):
        raise YtError(f"Cannot take a {mode!r} lock with these options")
    if parameters.get("waitable"):
        raise YtError("The stand-in does not queue locks")
    master.require(parameters)
    _, node = Tree(master, transaction).node(parameters["path"])
    return {"lock_id": master.lock(transaction, node, mode, key).id, "node_id": node.id}


def _new_node(master, kind, attributes):
    for name in attributes:
        _custom(name)
    instant(attributes.get("expiration_time", 0))
    if kind == "table":
        schema = schemas.parse(attributes.pop("schema", None))
        if not attributes.pop("dynamic", False):
            return master.new_node(kind, attributes | {"schema": schema}, ())
        if len({"sort_order" in column for column in schema}) != 2 or not schema.attributes["strict"]:
            raise YtError("A sorted dynamic table needs a strict schema, with key columns and others")
        table = Table(list(schema))
        table.mounted, table.pivot_keys = False, attributes.pop("pivot_keys", [[]])
        return master.new_node(kind, attributes, table)
    if kind not in ("map_node", "document", "file"):
        raise YtError(f"The stand-in cannot create a {kind}")
    content = attributes.pop("value", None) if kind == "document" else {"file": b""}.get(kind)
    return master.new_node(kind, attributes, content)


def _vacate(tree, here, steps, parameters):
    """The path for a new node, with nothing at it."""
    if any(step.startswith("@") for step in steps):
        raise YtError("An attribute cannot be a node")
    if not steps:
        if not parameters.get("force"):
            raise YtError(f"Node {here} already exists", 501)
        tree.remove(here)
    return "/".join([here, *steps])


def _add_value(tree, path, value, recursive):
    if isinstance(value, dict):
        tree.add(path, tree.master.new_node("map_node"), recursive)
        for name, item in value.items():
            _add_value(tree, f"{path}/{name}", item, False)
    elif type(value) in SCALAR_NODES:
        tree.add(path, tree.master.new_node(SCALAR_NODES[type(value)], content=value), recursive)
    else:
        raise YtError("The stand-in keeps such a value only in a document or an attribute")


def _render(tree, path, node, names, top=False):
    """A file or a table shows as an entity. So does a document, unless it is the node asked for."""
    if node.type == "map_node":
        value = {
            name: _render(tree, child, tree.nodes[child], names)
            for name, child in tree.children(path).items()
        }
    else:
        value = (
            node.content if node.type in SCALAR_NODES.values() or (top and node.type == "document") else None
        )
    return _labelled(tree, value, path, node, names)


def _labelled(tree, value, path, node, names):
    attributes = tree.attributes(path, node) if names else {}
    chosen = {name: attributes[name] for name in names if name in attributes}
    return yson.to_yson_type(copy.copy(value), attributes=chosen) if chosen else value


def _descend(value, steps):
    for step in filter(None, steps):
        if isinstance(value, list) and step.isdigit() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            raise YtError(f"Error resolving path: {step!r} is not found", 500)
    return value


def _edited(value, steps, new, recursive=False):
    """A copy of nested maps, with the item at `steps` set to new[0], or removed if `new` is empty."""
    step, *rest = steps
    if not isinstance(value, dict):
        raise YtError(f"The stand-in edits inside maps only, and {step!r} is not in one")
    if rest:
        inner = value.get(step, {}) if recursive else _descend(value, [step])
        return {**value, step: _edited(inner, rest, new, recursive)}
    return {**value, step: new[0]} if new else {name: item for name, item in value.items() if name != step}


def _custom(name, also=frozenset()):
    if not name or name in BUILT_IN | also:
        raise YtError(f"Attribute {name!r} cannot be set")
    return name


def _wanted(request):
    names = request.parameters.get("attributes", [])
    return names["keys"] if isinstance(names, dict) else names


def _reply(request, value):
    return value if request.parameters.get("return_only_value") else {"value": value}


READS = {"get": get, "exists": exists, "list": list_}
WRITES = {"create": create, "set": set_, "remove": remove, "move": move}
