"""flowstate.toml: the codec of each state, said once."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import did_you_mean
from flowstate.values.codecs import CodecChoice
from flowstate.values.files import encoding
from flowstate.values.files.user_file import UserFile

_SETTINGS = ["as", "proto", "include"]


def read_config(path: Path) -> dict[str, CodecChoice]:
    """The choice for each `computation/name` or bare name."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    data = UserFile(path).read_bytes()
    try:
        document = tomllib.loads(encoding.to_utf8(data).decode())
        states = document.pop("states", {})
        if document or not isinstance(states, dict):
            raise UsageError('it may hold only sections such as [states."counter/profile"].')
        return {
            name.replace("//", "/", 1).removeprefix("/"): _choice(name, section, path.parent)
            for name, section in states.items()
        }
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def _choice(name: str, section: Any, base: Path) -> CodecChoice:
    where = f'[states."{name}"]'
    if not isinstance(section, dict):
        raise UsageError(f"{where} must be a section.")
    for setting in section.keys() - _SETTINGS:
        raise UsageError(f'{where} has no setting "{setting}". {did_you_mean(setting, _SETTINGS)}')
    folders = section.get("include", [])
    folders = [folders] if isinstance(folders, str) else folders
    if not isinstance(folders, list) or not all(isinstance(folder, str) for folder in folders):
        raise UsageError(f'{where}: include is a list of folders, such as ["protos"].')
    match section.get("as"), section.get("proto"):
        case "yson" | "raw" as codec, None:
            return CodecChoice(codec)
        case None, str(source):
            return CodecChoice(
                "proto", source, tuple(base / Path(folder).expanduser() for folder in folders), base
            )
    raise UsageError(f'{where} needs one of as = "yson", as = "raw" and proto = "file.proto:pkg.Message".')
