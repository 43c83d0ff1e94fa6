"""What a pipeline's spec says about its computations and their states."""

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
    """A user's table that a computation writes or joins. `custom_class` is a manager that we do not know."""

    table: Table
    key: KeySchema
    custom_class: str = ""


@dataclass(frozen=True)
class TimerStream:
    """A stream of timers. One that `deduplicates` keeps a single timer for a key and a trigger."""

    deduplicates: bool = True
    is_swift: bool = False


@dataclass(frozen=True)
class Computation:
    """One computation, with its states by their slashed names. A state joiner names a computation and a state."""

    is_companion: bool = False
    key: KeySchema = field(default_factory=KeySchema)
    internal_states: list[str] = field(default_factory=list)
    managed_tables: dict[str, ExternalTable] = field(default_factory=dict)
    joined_tables: dict[str, ExternalTable] = field(default_factory=dict)
    state_joiners: dict[str, tuple[str, str]] = field(default_factory=dict)
    timer_streams: dict[str, TimerStream] = field(default_factory=dict)
    has_paged_timers: bool = False


class PipelineSpec:
    """The spec of the pipeline at `path`. `node` is all of it, as the controller gives it."""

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
    """Flow stores a state's name with a leading slash."""
    return name if name.startswith("/") else f"/{name}"


def split_label(label: str) -> tuple[str, str]:
    """The computation and the slashed name in `computation/name`."""
    computation, _, name = label.partition("/")
    return computation, f"/{name}"


def is_system_name(name: str) -> bool:
    """Whether this is one of Flow's own states: source offsets and sink progress."""
    return name.startswith(("/$", "/sinks/"))


def packs_new_rows(dynamic_spec: Value, computation: str, name: str) -> bool:
    manager = dig(dynamic_spec, "computations", computation, "state_manager")
    override = dig(manager, "format_overrides", name, "compress")
    return is_true(dig(manager, "format", "compress") if override is None else override)


def dig(node: Value, *path: str) -> Value:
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
    """The table at a rich path. Its columns are for the store to say."""
    rich = dig(section, "parameters", "path") or ""
    match = _RICH_PATH.fullmatch(rich)
    assert match is not None
    attached, cluster, path = match.groups()
    try:
        named = yson.attributes(yson.loads(f"{attached}#".encode()) if attached else rich)
    except yson.YsonError:
        named = {}
    return Table(path, (), (), cluster or named.get("cluster") or "")
