"""Serializing tasks and results as JSON for another process, which may be another Python on another machine.

The JSON holds no code to run on loading: the only classes that it builds are flowstate's own dataclasses and errors. A
value that has an `as_sent` method is sent as what that returns.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import importlib
import json
import shutil
import traceback
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from flowstate import errors
from flowstate.allowances import Allowances
from flowstate.errors import FlowStateError, UsageError, as_ours
from flowstate.flow import keys, yson
from flowstate.flow.keys import Key, KeySchema
from flowstate.reporting import Progress
from flowstate.selecting.named_keys import NamedKeys
from flowstate.selecting.where import Where
from flowstate.states import kinds
from flowstate.states.catalog import Catalog
from flowstate.states.rows import StateRows
from flowstate.states.state import StateSpec
from flowstate.storage.opening import reopen_beside
from flowstate.storage.parcel import Parcel
from flowstate.storage.store import Location, Store
from flowstate.values import codecs
from flowstate.values.codec import Codec
from flowstate.values.codecs import CodecChoice
from flowstate.values.files.script import Script
from flowstate.values.files.user_file import UserFile
from flowstate.values.inputs import MISSING, Text
from flowstate.workers.shelves import Shelf

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_CATALOG_FIELDS = ("choices", "undeclared", "starts_empty", "given_spec", "next")


def to_bytes(value: Any) -> bytes:
    """Serialize a value as JSON for another process. The value must refer to no file."""
    return Packer().dumps(value)


def from_bytes(
    data: bytes,
    store: Store | None = None,
    progress: Progress | None = None,
    inputs: Path = Path(),
    root: str = "",
) -> Any:
    """Rebuild a value that another process has serialized as JSON.

    It gets this process's `store` and `progress`, and finds its files in `inputs` and its scripts under `root`.
    """
    return Unpacker(inputs, store, progress, root).unpack(json.loads(data))


@dataclasses.dataclass
class Packer:
    """Serializes values as JSON for another process, and gathers the files that they refer to.

    Users' files are copied into the folder `inputs`. Databases that the receiver cannot reach are gathered in
    `parcels`, for the caller to publish in the subfolder `box` of the shared folder `shelf`. A catalog of any store but
    the one at `location` is sent with its own location. `script` is the path of the user's script, if one was met.
    """

    shelf: Shelf | None = None
    box: str = ""
    inputs: Path = Path()
    parcels: dict[str, Parcel] = dataclasses.field(default_factory=dict)
    location: Location | None = None
    script: Path | None = None

    def dumps(self, value: Any) -> bytes:
        return json.dumps(self._pack(value)).encode()

    def _pack(self, value: Any) -> Any:
        """Turn a value into JSON data: a scalar stays as it is, and any other becomes `[type tag, *contents]`."""
        if type(value) in _PLAIN:
            return value
        if type(value) is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        kind, *parts = self._take_apart(value)
        return [kind, *map(self._pack, parts)]

    def _take_apart(self, value: Any) -> tuple[Any, ...]:
        if type(value) in _COLLECTIONS.values():
            return type(value).__name__, *value
        if f"{type(value).__module__}".startswith("yt."):
            return (
                ("yson", yson.dumps(value, binary=True)) if not hasattr(value, "key") else ("same", value.key)
            )
        return self.with_files(value) or _of_ours(value) or _of_a_user(value)

    def with_files(self, value: Any) -> tuple[Any, ...] | None:
        """Serialize a value that refers to a file, as a tuple `(type tag, *contents)`. None for any other value."""
        match value:
            case Parcel():
                there = self._within_reach(value)
                return "parcel", there.file_format, there.path, there.node
            case Catalog() if self.location not in (None, value.store.location):
                return "other catalog", value.store.location, value.choices, value.undeclared
            case UserFile():
                return "file", value.name, self._copied(value)
            case Script():
                self.script = Path(value.name)
                return "script", value.name, value.source
        return None

    def _within_reach(self, parcel: Parcel) -> Parcel:
        assert self.shelf is not None
        if self.shelf.reaches(parcel):
            return parcel
        self.parcels[name := f"parcel-{len(self.parcels)}"] = parcel
        return self.shelf.parcel_at(self.box, name, parcel)

    def _copied(self, file: UserFile) -> str:
        copy = self.inputs / f"file-{len(list(self.inputs.glob('file-*')))}"
        with file.open() as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy.name


def _of_ours(value: Any) -> tuple[Any, ...] | None:
    """Serialize an error or a value of flowstate's own types, as a tuple `(type tag, *contents)`. None for others."""
    match value:
        case _ if value is MISSING:
            return ("missing",)
        case Text():
            return "text", value.data, value.format
        case Key():
            return "key", *keys.unwrap(value)
        case KeySchema():
            return "schema", value.columns
        case StateSpec():
            return "state", yson.dumps(value.describe(), binary=True)
        case Catalog():
            return "catalog", {name: getattr(value, name) for name in _CATALOG_FIELDS}
        case StateRows():
            return ("rows",)
        case CodecChoice():
            return _resolved(value)
        case Where():
            return "where", value.test, value.now
        case NamedKeys():
            return "named keys", value.source
        case Allowances():
            return "allowances", value.names
        case Exception():
            return _described(value)
    if not (module := f"{type(value).__module__}").startswith("flowstate."):
        return None
    # Told by its module's name: importing Cypress would import the yt client, which a snapshot never needs.
    if module == "flowstate.storage.cypress":
        return ("cypress",)
    if not dataclasses.is_dataclass(value):
        return None
    value = value.as_sent() if hasattr(value, "as_sent") else value
    sent = (field.name for field in dataclasses.fields(value) if field.metadata.get("is_sent", True))
    return "dataclass", module, type(value).__name__, {name: getattr(value, name) for name in sent}


def _described(error: Exception) -> tuple[Any, ...]:
    """Serialize an error for another process, as the public error class that has its exit code.

    An error that is a bug takes its traceback along.
    """
    ours = as_ours(error)
    if type(ours) is FlowStateError and ours is not error:
        ours = ours.wrapped(after="\n" + "".join(traceback.format_exception(error)))
    kind = next(kind for kind in type(ours).__mro__ if kind.__module__ == errors.__name__)
    return "error", kind.__name__, str(ours), ours.bad_rows, ours.consequence


def _error(kind: str, message: str, bad_rows: int, consequence: str) -> FlowStateError:
    error: FlowStateError = getattr(errors, kind)(message)
    error.bad_rows, error.consequence = bad_rows, consequence
    return error


def _of_a_user(value: Any) -> tuple[Any, ...]:
    """Serialize an object from a user's key or value, as `(type tag, *contents)`. Raises if it cannot be sent."""
    match value:
        case Mapping():
            return "dict", *value.items()
        case bytearray():
            return "same", bytes(value)
        case enum.Enum() if isinstance(value, (int, str)):
            return "same", value.value
        case list() | tuple():
            return "list", *value
        case Path():
            return "path", str(value)
        case datetime():
            return "datetime", value.isoformat()
        case timedelta():
            return "timedelta", value.days, value.seconds, value.microseconds
        case _ if hasattr(value, "SerializePartialToString"):
            return "message", codecs.for_value(value).describe(), value.SerializePartialToString()
        case _ if hasattr(value, "key"):
            return "same", value.key
        case _ if hasattr(value, "to_dict"):
            return "same", value.to_dict()
    raise UsageError(
        f"{type(value).__name__} cannot be sent to another process. With jobs=, give plain values and expressions."
    )


def _resolved(choice: CodecChoice) -> tuple[Any, ...]:
    """Serialize a user's choice of codec for another process, with a protobuf schema as its descriptors.

    A schema that does not load is sent as its error, which is raised only where the codec is needed.
    """
    try:
        return "codec", choice.codec.describe() if choice.name == "proto" else {"name": choice.name}, None
    except UsageError as error:
        return "codec", None, str(error)


@dataclasses.dataclass(frozen=True)
class _SentChoice(CodecChoice):
    """A choice of codec received from another process: the codec's `description`, or the `error` of loading it."""

    description: Any = None
    error: str | None = None

    @cached_property
    def codec(self) -> Codec:
        if (codec := codecs.from_description(self.description)) is None:
            raise UsageError(self.error)
        return codec


@dataclasses.dataclass
class Unpacker:
    """Rebuilds values from the JSON that another process has sent, attaching them to this process's store."""

    inputs: Path
    store: Store | None
    progress: Progress | None
    root: str

    def unpack(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        kind, *parts = node
        if kind == "bytes":
            return base64.b64decode(parts[0])
        parts = list(map(self.unpack, parts))
        return _COLLECTIONS[kind](parts) if kind in _COLLECTIONS else self.put_together(kind, parts)

    def put_together(self, kind: str, parts: list[Any]) -> Any:
        builders: dict[str, Any] = {
            "same": lambda value: value,
            "missing": lambda: MISSING,
            "dict": lambda *items: dict(items),
            "path": Path,
            "datetime": datetime.fromisoformat,
            "timedelta": timedelta,
            "yson": yson.loads,
            "message": lambda description, data: _SentChoice("proto", description=description).codec.decode(
                data
            ),
            "text": Text,
            "key": Key,
            "schema": KeySchema,
            "state": lambda description: kinds.parse(yson.loads(description)),
            "catalog": lambda fields: Catalog(self._store, progress=self.progress, **fields),
            "codec": lambda description, error: _SentChoice("sent", description=description, error=error),
            "where": Where,
            "named keys": NamedKeys,
            "file": lambda name, copy: UserFile(self.inputs / copy, name=name),
            "script": lambda name, source: Script(name, source, root=self.root),
            "parcel": lambda file_format, path, node: Parcel(file_format, path, node, self._store.cypress),
            "cypress": lambda: self._store.cypress,
            "rows": lambda: StateRows(self._store),
            "error": _error,
            "other catalog": lambda location, *options: Catalog(
                reopen_beside(self._store, location), *options
            ),
            "allowances": Allowances,
            "dataclass": _own_dataclass,
        }
        return builders[kind](*parts)

    @property
    def _store(self) -> Store:
        assert self.store is not None
        return self.store


def _own_dataclass(module: str, name: str, fields: dict[str, Any]) -> Any:
    kind = getattr(importlib.import_module(module), name) if module.startswith("flowstate.") else None
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise UsageError(f"{module}.{name} is not one of flowstate's values.")
    return kind(**fields)
