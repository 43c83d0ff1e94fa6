"""Table schemas, and whether a static table's rows fit one."""

import itertools

from yt import yson

from .values import YtError, as_bytes, is_string, sort_key

SCHEMA_VIOLATION = 307
DAYS = 49_673
UNSIGNED = {f"uint{bits}": 2**bits for bits in (8, 16, 32, 64)}
UNSIGNED |= {"date": DAYS, "datetime": DAYS * 86_400, "timestamp": DAYS * 86_400 * 10**6}
SIGNED = {f"int{bits}": 2 ** (bits - 1) for bits in (8, 16, 32, 64)} | {"interval": UNSIGNED["timestamp"]}
PRIMITIVES = {*UNSIGNED, *SIGNED, "double", "float", "bool", "string", "utf8", "yson"}
OLD_NAMES = {"bool": "boolean", "yson": "any"}


def parse(given):
    """Each column gets all of `type`, `required` and `type_v3`, as a cluster reports them."""
    options = {"strict": given is not None, "unique_keys": False} | dict(getattr(given, "attributes", {}))
    columns = [_column(column) for column in given or []]
    is_key = ["sort_order" in column for column in columns]
    if len({column["name"] for column in columns}) < len(columns):
        raise YtError("A column name is repeated in the schema")
    if is_key != sorted(is_key, reverse=True):
        raise YtError("Key columns must come first in a schema")
    schema = yson.YsonList(columns)
    schema.attributes = options
    return schema


def check_rows(schema, rows, last=None):
    """The rows as they are stored. `last` is the row that they follow."""
    rows = [_row(schema, row) for row in rows]
    if keys := [column for column in schema if "sort_order" in column]:
        if any(column["sort_order"] != "ascending" for column in keys):
            raise YtError("The stand-in sorts in ascending order only")
        order = [
            [sort_key(row[column["name"]]) for column in keys] for row in ([last] if last else []) + rows
        ]
        for earlier, later in itertools.pairwise(order):
            if earlier > later:
                raise YtError("Rows are not in the order of their keys", 301)
            if earlier == later and schema.attributes["unique_keys"]:
                raise YtError("A key is repeated", 306)
    return tuple(rows)


def _column(given):
    name = given.get("name", "")
    if not name or name.startswith("$") or len(name) > 256:
        raise YtError(f"Invalid column name {name!r}")
    if "type_v3" in given:
        kind = given["type_v3"]
    else:
        kind = {old: new for new, old in OLD_NAMES.items()}.get(given.get("type"), given.get("type"))
        if given.get("type") in OLD_NAMES or not isinstance(kind, str):
            raise YtError(f"Column {name!r} has no valid type")
        kind = kind if given.get("required") else {"type_name": "optional", "item": kind}
    _check_type(kind)
    if _name(kind) == "yson":
        raise YtError(f"Column {name!r} of type any cannot be required")
    required = _name(kind) != "optional"
    inner = _name(kind if required else kind["item"])
    return {
        **given,
        "type": OLD_NAMES.get(inner, inner) if inner in PRIMITIVES else "any",
        "required": required,
        "type_v3": kind,
    }


def _name(kind):
    return kind if isinstance(kind, str) else kind.get("type_name")


def _check_type(kind):
    name = _name(kind)
    if name in PRIMITIVES:
        return
    fields = {
        "optional": ["item"],
        "list": ["item"],
        "dict": ["key", "value"],
        "struct": ["members"],
        "tuple": ["elements"],
    }
    if name not in fields or isinstance(kind, str) or not all(field in kind for field in fields[name]):
        raise YtError(f"The stand-in does not know the type {kind!r}")
    for field in fields[name]:
        for inner in (
            [item["type"] for item in kind[field]] if field in ("members", "elements") else [kind[field]]
        ):
            _check_type(inner)


def _row(schema, given):
    if not isinstance(given, dict):
        raise YtError("A row must be a map")
    if any(getattr(value, "attributes", None) for value in given.values()):
        raise YtError("Table values cannot have top-level attributes")
    row = dict.fromkeys(column["name"] for column in schema) | given
    if schema.attributes["strict"] and len(row) > len(schema):
        raise YtError(f"No column {list(row)[-1]!r} in a strict schema", SCHEMA_VIOLATION)
    for column in schema:
        name, value = column["name"], row[column["name"]]
        # Only a whole cell changes its signedness to fit. A number inside a list or a struct does not.
        if _is_integer(value) and column["type"] in SIGNED and value < 2**63:
            row[name] = int(value)
        elif _is_integer(value) and column["type"] in UNSIGNED and value >= 0:
            row[name] = yson.YsonUint64(value)
        if not _fits(column["type_v3"], row[name]):
            raise YtError(f"The value of column {name!r} does not fit its type", SCHEMA_VIOLATION)
    return row


def _is_integer(value):
    return isinstance(value, int) and not isinstance(value, (bool, yson.YsonBoolean))


def _fits(kind, value):
    name, is_list = _name(kind), isinstance(value, list)
    if name == "optional":
        if _name(kind["item"]) == "optional" and value is not None:
            return is_list and len(value) == 1 and _fits(kind["item"], value[0])
        return value is None or _fits(kind["item"], value)
    if name == "list":
        return is_list and all(_fits(kind["item"], item) for item in value)
    if name == "dict":
        pair = {"type_name": "tuple", "elements": [{"type": kind["key"]}, {"type": kind["value"]}]}
        return is_list and all(_fits(pair, item) for item in value)
    if name == "tuple":
        kinds = [element["type"] for element in kind["elements"]]
        return is_list and len(value) == len(kinds) and all(map(_fits, kinds, value))
    if name == "struct":
        kinds = {member["name"]: member["type"] for member in kind["members"]}
        return (
            isinstance(value, dict)
            and value.keys() <= kinds.keys()
            and all(_fits(kinds[at], value.get(at)) for at in kinds)
        )
    if name in SIGNED or name in UNSIGNED:
        if not _is_integer(value) or (isinstance(value, yson.YsonUint64) or value >= 2**63) != (
            name in UNSIGNED
        ):
            return False
        return 0 <= value < UNSIGNED[name] if name in UNSIGNED else -SIGNED[name] <= value < SIGNED[name]
    if name == "utf8":
        return is_string(value) and as_bytes(value).decode(errors="ignore").encode() == as_bytes(value)
    checks = {"yson": True, "string": is_string(value), "bool": isinstance(value, (bool, yson.YsonBoolean))}
    return checks.get(name, isinstance(value, float))
