"""Turns a write command's parsed options back into words, so that a later message can say how to repeat it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import click

from flowstate.typed_command import TypedCommand, starts_with_file

_KEYS = {"key_arguments", "key_text", "key_file", "everything"}
_PLACE = {"address", "proxy"}
_CONFIRMING = {"commit", "dry_run", "plan_file", "max_changes", "skip_conflicts", "force", "allow", "again"}
_WINDOW = {"restart", "stop", "stop_timeout"}
_WORKERS = {"jobs", "operation", "pool", "image", "job_proxy", "job_python", "operation_spec", "ship"}
_LEFT_OUT = _KEYS | _PLACE | _CONFIRMING | _WINDOW | _WORKERS | {"form", "verbose", "read_only", "config"}
_SCHEMAS = {"proto", "was"}


def typed_command(context: click.Context, config: str | Path | None) -> TypedCommand | None:
    """The words of the write command that is running, for its run to keep. None if it cannot be typed again.

    `config` is the flowstate.toml in use, whether or not the user named it.
    """
    given, folder = context.params, Path.cwd()
    if not given.keys() >= {"address", "plan_file"} or given.get("file") == "-":
        return None
    proxy = given.get("proxy") or context.find_root().params.get("proxy")
    if proxy and f"{given.get('file')}".startswith("//"):  # It need not be on the pipeline's cluster.
        given = given | {"file": f"{proxy}:{given['file']}"}
    takes_keys = "key_file" in given and given.get("partition") is None
    left_out = _LEFT_OUT if takes_keys else _LEFT_OUT - _KEYS
    pairs = [
        pair
        for parameter in context.command.params
        if parameter.name in given.keys() - left_out
        for pair in _words(parameter, given[f"{parameter.name}"])
    ]
    pairs += [("--config", False), (os.fspath(config), True)] if config else []
    words = [word for word, _ in pairs]
    if not all(word.isprintable() for word in (*words, str(folder))):
        return None
    paths = [at for at, (word, is_path) in enumerate(pairs) if is_path and starts_with_file(folder, word)]
    name = context.command_path.partition(" ")[2]
    return TypedCommand(name, words, paths, str(folder), takes_keys)


def _words(parameter: click.Parameter, given: object) -> Iterator[tuple[str, bool]]:
    """The command-line words that give a parameter this value, each with whether it may be a file's path."""
    for value in given if isinstance(given, tuple) else [given]:
        if value is None or value is False:
            continue
        if isinstance(parameter, click.Option):
            yield max(parameter.opts, key=len), False
        if value is not True:
            yield str(value), isinstance(parameter.type, click.Path) or parameter.name in _SCHEMAS
