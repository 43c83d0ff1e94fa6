"""Message classes from the text of their fields."""

import functools
import tempfile
from pathlib import Path

import flowstate

_FILES = {
    "Any": "any",
    "Duration": "duration",
    "Timestamp": "timestamp",
    "Value": "wrappers",
    "protobuf.": "struct",
}


@functools.cache
def message(body, syntax="proto3"):
    imports = "".join(
        f'import "google/protobuf/{file}.proto";' for name, file in _FILES.items() if name in body
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.proto").write_text(f'syntax = "{syntax}"; {imports} message M {{ {body} }}')
        return flowstate.load_proto(f"{folder}/m.proto:M")
