"""Values as JSON for another process, which may be another Python on another machine.

Nothing in it is code: the only classes that it builds are flowstate's own dataclasses.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import importlib
import json
import shutil
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from flowstate.allowances import Allowances
from flowstate.errors import UsageError
from flowstate.flow import keys, yson
from flowstate.flow.keys import Key, KeySchema
from flowstate.planning.script import Script
from flowstate.reporting import Progress
from flowstate.selecting.named_keys import NamedKeys
from flowstate.selecting.where import Where
from flowstate.states import kinds
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.store import Store
from flowstate.values import codecs
from flowstate.values.codec import Codec
from flowstate.values.codecs import CodecChoice
from flowstate.values.files.user_file import UserFile
from flowstate.values.inputs import MISSING, Text

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_CATALOG_FIELDS = ("choices", "undeclared", "starts_empty", "given_spec", "next")


def save(value: Any, path: Path) -> None:
    """Write a value. Each file that it reads is copied beside it."""
    path.write_text(json.dumps(_Packer(path).pack(value)))


def load(path: Path, store: Store | None = None, progress: Progress | None = None, root: str = "") -> Any:
    """Read a value back. Its catalogs get the `store` and `progress`, and its scripts are found under `root`."""
    return _Unpacker(path, store, progress, root).unpack(json.loads(path.read_text()))


def to_bytes(value: Any) -> bytes:
    """For a value with no file, catalog or script in it."""
    return json.dumps(_Packer(Path()).pack(value)).encode()


def from_bytes(data: bytes) -> Any:
    return _Unpacker(Path(), None, None, "").unpack(json.loads(data))


@dataclasses.dataclass
class _Packer:
    """Makes a plain value of itself, and any other a list of its kind and its parts."""

    path: Path
    files: int = 0

    def pack(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if type(value) is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        kind, *parts = self._take_apart(value)
        return [kind, *map(self.pack, parts)]

    def _take_apart(self, value: Any) -> tuple[Any, ...]:
        if type(value) in _COLLECTIONS.values():
            return type(value).__name__, *value
        if f"{type(value).__module__}".startswith("yt."):
            return (
                ("yson", yson.dumps(value, binary=True)) if not hasattr(value, "key") else ("same", value.key)
            )
        return self._of_ours(value) or _of_a_user(value)

    def _of_ours(self, value: Any) -> tuple[Any, ...] | None:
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
            case CodecChoice():
                return _resolved(value)
            case Where():
                return "where", value.test, value.now
            case NamedKeys():
                return "named keys", value.source
            case UserFile():
                return "file", value.name, self._copied(value)
            case Script():
                return "script", value.name, value.source
            case Allowances():
                return "allowances", value.names
        kind = type(value)
        if dataclasses.is_dataclass(value) and kind.__module__.startswith("flowstate."):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return "dataclass", kind.__module__, kind.__name__, fields
        return None

    def _copied(self, file: UserFile) -> str:
        self.files += 1
        copy = self.path.with_suffix(f".{self.files}")
        with file.open() as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy.name


def _of_a_user(value: Any) -> tuple[Any, ...]:
    """What may stand in a key or a value."""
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
    """A schema goes as its descriptors. One that does not load is an error only where it is needed."""
    try:
        return "codec", choice.codec.describe() if choice.name == "proto" else {"name": choice.name}, None
    except UsageError as error:
        return "codec", None, str(error)


@dataclasses.dataclass(frozen=True)
class _SentChoice(CodecChoice):
    """A codec as another process has found it."""

    description: Any = None
    error: str | None = None

    @cached_property
    def codec(self) -> Codec:
        if (codec := codecs.from_description(self.description)) is None:
            raise UsageError(self.error)
        return codec


@dataclasses.dataclass
class _Unpacker:
    """Reads what a _Packer made."""

    path: Path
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
        return _COLLECTIONS[kind](parts) if kind in _COLLECTIONS else self._put_together(kind, parts)

    def _put_together(self, kind: str, parts: list[Any]) -> Any:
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
            "catalog": self._catalog,
            "codec": lambda description, error: _SentChoice("sent", description=description, error=error),
            "where": Where,
            "named keys": NamedKeys,
            "file": lambda name, copy: UserFile(self.path.with_name(copy), name=name),
            "script": lambda name, source: Script(self.root + name, source),
            "allowances": Allowances,
            "dataclass": _own_dataclass,
        }
        return builders[kind](*parts)

    def _catalog(self, fields: dict[str, Any]) -> Catalog:
        assert self.store is not None
        return Catalog(self.store, progress=self.progress, **fields)


def _own_dataclass(module: str, name: str, fields: dict[str, Any]) -> Any:
    kind = getattr(importlib.import_module(module), name) if module.startswith("flowstate.") else None
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise UsageError(f"{module}.{name} is not one of flowstate's values.")
    return kind(**fields)
