"""Reading a Flow pipeline's spec from a local YSON or JSON file."""

from __future__ import annotations

import os

from flowstate.errors import UsageError
from flowstate.flow.spec import dig
from flowstate.flow.yson import Value
from flowstate.values import syntax
from flowstate.values.files import encoding
from flowstate.values.files.user_file import UserFile


def read_spec_file(path: str | os.PathLike[str]) -> tuple[Value, Value]:
    """Read a pipeline's spec and dynamic spec from a file: the pipeline.yson that launches it, or a bare spec."""
    file = UserFile(path)
    data = file.read_bytes()
    with file.named_in_errors():
        node = syntax.parse(encoding.to_utf8(data)).to_value()
        for spec in (node, dig(node, "spec")):
            if isinstance(dig(spec, "computations"), dict):
                return spec, dig(node, "dynamic_spec") or {}
        raise UsageError("it is not a pipeline's spec: it has neither computations nor spec/computations.")
