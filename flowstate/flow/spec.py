"""Parsing a Flow pipeline's spec, for what it says of each computation's keys, states and timers."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from flowstate.errors import RefusedError
from flowstate.flow import yson
from flowstate.flow.columns import is_true, parse_columns
from flowstate.flow.keys import KeySchema
from flowstate.flow.tables import Table
from flowstate.flow.yson import Value

_SIMPLE_MANAGER = "NYT::NFlow::TSimpleExternalStateManager"
_RICH_PATH = re.compile(r"\s*(?:(<.*?>)\s*(?=/|\w)|([\w.:-]+):(?=//))?(.*)", re.DOTALL)


@dataclass(frozen=True)
class ExternalTable:
    """A user's own table that a computation keeps state in or joins, with the schema of its keys.

    `custom_class` names the class that manages the table, if it is one that flowstate does not know.
    """

    table: Table
    key: KeySchema
    custom_class: str = ""


@dataclass(frozen=True)
class TimerStream:
    """The settings of one of a computation's timer streams, from the pipeline's spec.

    If it `deduplicates`, it keeps a single timer for a key and a trigger time. If it `is_swift`, no trigger may be in
    the future.
    """

    deduplicates: bool = True
    is_swift: bool = False


@dataclass(frozen=True)
class Computation:
    """What a pipeline's spec declares for one computation: its key, states, external tables and timer streams.

    State names have Flow's leading slash. A state joiner reads another state, given as its computation and its name.
    """

    is_companion: bool = False
    key: KeySchema = field(default_factory=KeySchema)
    internal_states: list[str] = field(default_factory=list)
    managed_tables: dict[str, ExternalTable] = field(default_factory=dict)
    joined_tables: dict[str, ExternalTable] = field(default_factory=dict)
    state_joiners: dict[str, tuple[str, str]] = field(default_factory=dict)
    timer_streams: dict[str, TimerStream] = field(default_factory=dict)
    has_paged_timers: bool = False


class PipelineSpec:
    """The parsed spec of the pipeline at `path`, with its `computations` by name. `node` is the whole raw spec."""

    def __init__(self, path: str, node: Value) -> None:
        self.path = path
        self.node = node
        try:
            self.computations = {
                name: _computation(body) for name, body in (node.get("computations") or {}).items()
            }
        except (AttributeError, KeyError, TypeError) as error:
            raise RefusedError(
                f"The spec of {path} has a shape that flowstate does not know ({error!r}). Upgrade flowstate."
            ) from None


def slashed(name: str) -> str:
    """A state's name with a leading slash, as Flow stores it."""
    return name if name.startswith("/") else f"/{name}"


def split_label(label: str) -> tuple[str, str]:
    """Split a state's label, `computation/name`, into the computation and the name with Flow's leading slash."""
    computation, _, name = label.partition("/")
    return computation, f"/{name}"


def is_system_name(name: str) -> bool:
    """Whether a state's name is that of one of Flow's own states, which hold source offsets and sink progress."""
    return name.startswith(("/$", "/sinks/"))


def packs_new_rows(dynamic_spec: Value, computation: str, name: str) -> bool:
    """Whether a pipeline's dynamic spec tells Flow to compress new rows of a computation's state called `name`."""
    manager = dig(dynamic_spec, "computations", computation, "state_manager")
    override = dig(manager, "format_overrides", name, "compress")
    return is_true(dig(manager, "format", "compress") if override is None else override)


def dig(node: Value, *path: str) -> Value:
    """The value at a path of keys in nested maps, or None if any step is missing."""
    for step in path:
        node = node.get(step) if isinstance(node, dict) else None
    return node


def _computation(body: Value) -> Computation:
    def section(title: str) -> list[tuple[str, Value]]:
        return [(slashed(name), node) for name, node in (body.get(title) or {}).items()]

    key = KeySchema(parse_columns(body.get("group_by_schema")))
    return Computation(
        "NCompanion::" in (body.get("computation_class_name") or ""),
        key,
        list(map(slashed, dig(body, "parameters", "internal_states") or [])),
        {name: _managed_table(node, key) for name, node in section("external_state_managers")},
        {name: _joined_table(node, key) for name, node in section("external_state_joiners")},
        {
            name: (node["computation_id"], slashed(node["state_name"]))
            for name, node in section("state_joiners")
        },
        {name: _timer_stream(node) for name, node in (body.get("timer_streams") or {}).items()},
        f"{body.get('timer_store_backend')}".lower() == "paged",
    )


def _timer_stream(node: Value) -> TimerStream:
    deduplicates = dig(node, "deduplicate_equal_timestamps")
    return TimerStream(deduplicates is None or is_true(deduplicates), is_true(dig(node, "swift")))


def _managed_table(manager: Value, key: KeySchema) -> ExternalTable:
    named = manager.get("external_state_manager_class_name") or manager.get("class_name") or _SIMPLE_MANAGER
    table = replace(_external_table(manager), cluster="")  # A manager ignores the path's cluster.
    return ExternalTable(table, key, "" if named == _SIMPLE_MANAGER else named)


def _joined_table(joiner: Value, key: KeySchema) -> ExternalTable:
    override = dig(joiner, "join_on", "key_schema_override")
    return ExternalTable(_external_table(joiner), KeySchema(parse_columns(override)) if override else key)


def _external_table(section: Value) -> Table:
    """The path and cluster of the table that an external state's `section` of a spec names as a rich YPath.

    The columns are left empty, since only the table itself can tell them.
    """
    rich = dig(section, "parameters", "path") or ""
    match = _RICH_PATH.fullmatch(rich)
    assert match is not None
    attached, cluster, path = match.groups()
    try:
        named = yson.attributes(yson.loads(f"{attached}#".encode()) if attached else rich)
    except yson.YsonError:
        named = {}
    return Table(path, (), (), cluster or named.get("cluster") or "")
