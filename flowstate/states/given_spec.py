"""A spec that the user gives in a file, in place of the pipeline's own: the next one, or the last one."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowstate.errors import RefusedError, UsageError
from flowstate.flow.spec import PipelineSpec
from flowstate.flow.yson import Value
from flowstate.storage.opening import open_store, split_address
from flowstate.values.files.spec_file import read_spec_file

_SQLITE = b"SQLite format 3\0"


@dataclass(frozen=True)
class GivenSpec:
    """A pipeline spec that the user has given, with its dynamic spec, from the file called `name`."""

    name: str
    node: Value
    dynamic_spec: Value

    @classmethod
    def read(cls, path: str | os.PathLike[str], proxy: str | None = None, config: Any = None) -> GivenSpec:
        """Read a spec from a runner's pipeline.yson, a bare spec, or a snapshot.

        `proxy` and `config` say how to reach a snapshot on a cluster.
        """
        name = os.fspath(path)
        given = cls(name, *(_of_snapshot(name, proxy, config) or read_spec_file(path)))
        try:
            PipelineSpec("", given.node)
        except RefusedError:
            raise UsageError(
                f"{given.name}: its computations have a shape that flowstate does not know."
            ) from None
        return given


def _of_snapshot(name: str, proxy: str | None, config: Any) -> tuple[Value, Value] | None:
    path = Path(name)
    if not path.exists() and split_address(name):
        with contextlib.closing(open_store(name, proxy, config)) as found:
            if found.location.is_live:
                raise UsageError(
                    f"{name} is a pipeline. Give its spec as a pipeline.yson, or a snapshot of it."
                )
            return found.spec(), found.dynamic_spec()
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as stream:
        if stream.read(len(_SQLITE)) != _SQLITE:
            return None
    from flowstate.storage.snapshot import SnapshotStore

    with contextlib.closing(SnapshotStore(path)) as store:
        return store.spec(), store.dynamic_spec()
