"""Saving how a plan was made, as its recipe, so that another process can later plan some of its keys again."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import FlowStateError, RefusedError, UsageError
from flowstate.flow.yson import Value
from flowstate.planning.planner import Planner
from flowstate.reporting import Progress, spelled
from flowstate.runs.record import RunRecord
from flowstate.selecting.key_range import KeyRange
from flowstate.states.catalog import Catalog
from flowstate.storage.opening import open_store
from flowstate.storage.store import Store
from flowstate.storage.table_reader import UserTable
from flowstate.values import json_view
from flowstate.values.files import script_text
from flowstate.values.files.script import Script
from flowstate.values.files.user_file import UserFile
from flowstate.workers import portable

# The version of a stored recipe. Raise it when a planner's fields change, unless one is only added with a default.
# A plan with any other version still applies, but cannot be caught up.
_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """How a run was planned, kept so that keys which change before it is applied can be planned again.

    It has the `planner`, the `first` of its key ranges, and a digest of the pipeline's `spec` at the time.
    """

    planner: Planner
    first: KeyRange
    spec: str

    def to_bytes(self) -> bytes | None:
        """Serialize how a plan was made, to be stored with its run.

        None if the planning cannot be repeated: it used a Python function, or read a pipe or a table.
        """
        try:
            return _Packer(location=self.planner.catalog.store.location).dumps([_VERSION, self])
        except UsageError:
            return None

    @classmethod
    def read(cls, data: bytes | None, run: RunRecord, store: Store, progress: Progress | None) -> Recipe:
        """Load the stored description of how a run was planned, so that it can be planned again.

        Raises RefusedError if there is none, or unless the same user's files are found from the current folder.
        """
        try:
            _, version, packed = json.loads(data or b"[]")
            if version != _VERSION:
                raise ValueError(version)
            recipe: Recipe = _Unpacker(Path(), store, progress, "").unpack(packed)
        except RefusedError:
            raise
        except (FlowStateError, ValueError, TypeError, KeyError, ImportError):
            raise RefusedError(
                f"Run {run.id} cannot be planned again, so it cannot be caught up: it was made from stdin or a "
                f"table, by a function, with {spelled('plan_for', '--to')}, or by another release.\n{_advice()}"
            ) from None
        for part in run.parts:
            for path, digest in (part.outline.optional_meta("modules") or {}).items():
                _same_file(path, digest)
        return recipe


def spec_digest(spec: Value) -> str:
    return hashlib.sha256(
        json.dumps(json_view.to_json(spec), sort_keys=True, default=repr).encode()
    ).hexdigest()


def _advice() -> str:
    options = spelled("restart= or stop=", "--restart or --stop")
    return f"Plan it again; or stop the pipeline, and apply it without {options}."


class _Packer(portable.Packer):
    """Serializes a planner for storage, referring to each user's file by its relative path and digest, not a copy."""

    def with_files(self, value: Any) -> tuple[Any, ...] | None:
        match value:
            case Script(function=None):
                return "same script", os.path.relpath(value.name), script_text.digests(value.source)[0]
            case UserFile() if value.path:
                return "same file", os.path.relpath(value.path), value.digest()
            case Catalog() if value.store.location != self.location and not value.store.location.cluster:
                return "same snapshot", UserFile(value.store.location.path), value.choices, value.undeclared
            case Script() | UserFile() | UserTable():
                raise UsageError("It cannot be read again.")
        return super().with_files(value)


class _Unpacker(portable.Unpacker):
    """Deserializes a stored planner, and refuses if a user's file that it refers to is missing or has changed."""

    def put_together(self, kind: str, parts: list[Any]) -> Any:
        match kind, parts:
            case "same file", [path, digest]:
                return _same_file(path, digest)
            case "same script", [path, digest]:
                script = Script.of(path, again=False) if Path(path).is_file() else None
                if script is None or script_text.digests(script.source)[0] != digest:
                    raise _differs(path)
                return script
            case "same snapshot", [file, choices, undeclared]:
                return Catalog(open_store(str(file.path)), choices, undeclared)
        return super().put_together(kind, parts)


def _same_file(path: str, digest: str) -> UserFile:
    if not (Path(path).is_file() and (file := UserFile(path)).digest() == digest):
        raise _differs(path)
    return file


def _differs(path: str) -> RefusedError:
    problem = "differs from the one that it was planned with" if Path(path).is_file() else "is not there"
    return RefusedError(
        f"Catching this plan up needs the file {path}, which {problem}.\n"
        f"Run this in a folder that has the same files as when it was planned.\n{_advice()}"
    )
