"""Reading flowstate.toml, where a user sets each state's codec and the options of YTsaurus operations once."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowstate.errors import UsageError
from flowstate.reporting import did_you_mean
from flowstate.values.codecs import CodecChoice
from flowstate.values.files import encoding
from flowstate.values.files.user_file import UserFile

_SETTINGS = ["as", "proto", "include"]
_OPERATION_SETTINGS = {"pool": "backups", "image": "python:3.12", "job_python": "3.12", "spec": "{weight=2}"}


@dataclass(frozen=True)
class Config:
    """The settings in a flowstate.toml: how to decode each state, and the options for a YTsaurus operation.

    `codecs` is keyed by `computation/name`, or by a state's bare name.
    """

    codecs: dict[str, CodecChoice] = field(default_factory=dict)
    operation: dict[str, str] = field(default_factory=dict)


def read_config(path: Path) -> Config:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    data = UserFile(path).read_bytes()
    try:
        document = tomllib.loads(encoding.to_utf8(data).decode())
        states, operation = document.pop("states", {}), document.pop("operation", {})
        if document or not isinstance(states, dict) or not isinstance(operation, dict):
            raise UsageError('it may hold only [operation], and sections such as [states."counter/profile"].')
        codecs = {
            name.replace("//", "/", 1).removeprefix("/"): _choice(name, section, path.parent)
            for name, section in states.items()
        }
        return Config(codecs, _operation(operation))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def _operation(section: dict[str, Any]) -> dict[str, str]:
    for setting, value in section.items():
        if setting not in _OPERATION_SETTINGS:
            choices = did_you_mean(setting, list(_OPERATION_SETTINGS))
            raise UsageError(f'[operation] has no setting "{setting}". {choices}')
        if not isinstance(value, str) or not value.strip():
            raise UsageError(
                f'[operation]: {setting} is text, as in {setting} = "{_OPERATION_SETTINGS[setting]}".'
            )
    return section


def _choice(name: str, section: Any, base: Path) -> CodecChoice:
    """The codec that one `[states."name"]` section of flowstate.toml asks for. Its paths are relative to `base`."""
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
