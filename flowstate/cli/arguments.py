"""The options that commands share, as the arguments that the library takes."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import click

import flowstate
from flowstate import Text, UsageError, reporting
from flowstate.cli.terminal import Terminal
from flowstate.cli.typed import typed_command

_DEFAULT_CONFIG = Path("flowstate.toml")


def file_or_stdin(name: str) -> str | Path | IO[bytes]:
    """What a FILE argument names: stdin for `-`, a table's address, or else a local path.

    An address stays text: a Path would make one slash of the two in `cluster://path`.
    """
    if name.startswith("//") or "://" in name:
        return name
    return sys.stdin.buffer if name == "-" else Path(name)


@dataclass
class Arguments:
    """The values of one command's shared options, and the pipeline, state and key that they name.

    Fields are named as in `options.py`. An option that the command lacks has its default.
    """

    proxy: str | None = None
    config: str | None = None
    read_only: bool = False
    verbose: bool = False
    form: str | None = None
    undeclared: bool = False
    address: str = ""
    spec: str | None = None
    state_name: str = ""
    partition: str | None = None
    key_arguments: tuple[str, ...] = ()
    key_text: str | None = None
    codec_name: str | None = None
    proto: str | None = None
    include: tuple[str, ...] = ()
    everything: bool = False
    key_file: str | None = None
    prefix: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    sample: str | None = None
    older_than: str | None = None
    newer_than: str | None = None
    where: str | None = None
    shard: str | None = None
    commit: bool = False
    dry_run: bool = False
    plan_file: str | None = None
    max_changes: int | None = None
    skip_conflicts: bool = False
    force: bool = False
    restart: bool = False
    stop: bool = False
    stop_timeout: str | None = None
    allow: tuple[str, ...] = ()
    again: bool = False
    message: str | None = None
    runs_of: str | None = None
    jobs: int | None = None
    operation: bool = False
    pool: str | None = None
    image: str | None = None
    job_proxy: str | None = None
    job_python: str | None = None
    operation_spec: str | None = None
    ship: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._resources = contextlib.ExitStack()
        self.terminal = self._resources.enter_context(contextlib.closing(Terminal(self.form or "text")))
        self._needs_config = True

    @classmethod
    @contextlib.contextmanager
    def take(
        cls, options: dict[str, Any], before_command: Mapping[str, Any], command: click.Context | None = None
    ) -> Iterator[Arguments]:
        """Make the Arguments of a command by removing the shared options from its parsed `options`.

        A few may also stand before the command's name. What the Arguments open is closed on leaving the block.
        """
        shared = {field.name: options.pop(field.name) for field in fields(cls) if field.name in options}
        given = cls(
            **shared | {name: value for name, value in before_command.items() if value and not shared[name]}
        )
        given._needs_config = "proto" in shared or given.operation
        typed = typed_command(command, given._settings["config"]) if command else None
        with given._resources, reporting.to_command_line(given.terminal.warn, given.terminal.note, typed):
            given._set_up_logging()
            yield given

    def _set_up_logging(self) -> None:
        if "YT_LOG_LEVEL" not in os.environ:
            logging.getLogger("Yt").disabled = True  # It logs the failures that we retry or report ourselves.
        if self.verbose:
            logger, handler = logging.getLogger("flowstate.requests"), _NoteHandler(self.terminal)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
            self._resources.callback(logger.removeHandler, handler)

    @property
    def _settings(self) -> dict[str, Any]:
        default = _DEFAULT_CONFIG if _DEFAULT_CONFIG.is_file() else None
        config = self.config or os.environ.get("FLOWSTATE_CONFIG") or default
        return {
            "read_only": self.read_only,
            "config": config if self._needs_config else None,
            "progress": self.terminal.progress,
        }

    @property
    def state_options(self) -> dict[str, Any]:
        """The codec options and --undeclared, as keyword arguments for a library call that names states."""
        codec = {self.codec_name: True} if self.codec_name else {}
        return codec | {"proto": self.proto, "include": self.include, "undeclared": self.undeclared}

    @property
    def scan_options(self) -> dict[str, Any]:
        """The codec and selection options, as keyword arguments for a library call that reads many keys."""
        return self.state_options | self.selection()

    @property
    def workers(self) -> dict[str, Any]:
        """--jobs, --operation and its details, as the keyword arguments that spread a library call over workers."""
        if self.operation:
            details = self.pool, self.image, self.job_proxy, self.job_python, self.operation_spec, self.ship
            return {"jobs": self.jobs, "operation": flowstate.Operation(*details)}
        for name in ("pool", "image", "job_proxy", "job_python", "operation_spec", "ship"):
            if getattr(self, name):
                raise UsageError(f"--{name.replace('_', '-')} is for an operation. Add --operation.")
        return {"jobs": self.jobs}

    def open(self, address: str) -> flowstate.Pipeline:
        return self._resources.enter_context(self.connect(address, self.terminal.progress))

    def connect(self, address: str, progress: reporting.Progress | None) -> flowstate.Pipeline:
        """Open a pipeline with this command's settings. The caller must close it."""
        settings: dict[str, Any] = self._settings | {"progress": progress}
        return flowstate.open(address, proxy=self.proxy, spec=self.spec, **settings)

    def doctor(self, scratch: str | None) -> list[flowstate.Diagnosis]:
        """Run `flowstate.doctor` on the pipeline that was named, with the command's options."""
        operation = self.workers.get("operation", False)
        return flowstate.doctor(
            self.address, scratch=scratch, operation=operation, proxy=self.proxy, **self._settings
        )

    def find_run(self, id_or_path: str) -> flowstate.Run:
        return flowstate.find_run(
            id_or_path, pipeline=self.runs_of, proxy=self.proxy, **self._settings, **self.state_options
        )

    @cached_property
    def pipeline(self) -> flowstate.Pipeline:
        return self.open(self.address)

    @cached_property
    def state(self) -> flowstate.State:
        return self.pipeline.state(self.state_name, partition=self.partition, **self.state_options)

    @property
    def key(self) -> object:
        """The key that the user typed, as KEY arguments or with --key. None with --partition, which is the key."""
        if (self.partition is not None) + (self.key_text is not None) + bool(self.key_arguments) > 1:
            raise UsageError("Give the key in one way: as arguments, with --key, or as a --partition.")
        if self.partition is not None:
            return None
        return list(map(Text, self.key_arguments)) if self.key_text is None else Text(self.key_text)

    def selection(self, required: bool = False) -> dict[str, Any]:
        """The options that choose keys, as keyword arguments for `State.select`.

        With `required`, as for a write, choosing none is an error, and does not mean every key.
        """
        narrowing = {
            "keys": None if self.key_file is None else file_or_stdin(self.key_file),
            "prefix": list(map(Text, self.prefix)) or None,
            "match": parse_matches(self.match) or None,
            "sample": None if self.sample is None else _share(self.sample),
            "older_than": self.older_than,
            "newer_than": self.newer_than,
            "where": self.where,
            "shard": self.shard,
        }
        narrowing = {name: value for name, value in narrowing.items() if value is not None}
        if self.key_arguments or self.key_text is not None or self.partition is not None:
            if narrowing or self.everything:
                raise UsageError("Give a KEY or a --partition, or else a selection: not both.")
            return {} if self.key is None else {"keys": [self.key]}
        if required and not (narrowing or self.everything):
            raise UsageError("Name the keys: give a KEY, a selection such as --match or --where, or --all.")
        return narrowing


def parse_matches(arguments: tuple[str, ...]) -> dict[str | None, list[Text]]:
    """Group the arguments of `--match COLUMN=VALUE` by column. A bare value goes under None, for any column."""
    found: dict[str | None, list[Text]] = {}
    for argument in arguments:
        column, _, value = argument.partition("=") if "=" in argument else ("", "", argument)
        if not value:
            raise UsageError(f'--match "{argument}" has no value: is a shell variable unset?')
        found.setdefault(column or None, []).append(Text(value))
    return found


def _share(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)%", text.strip(), re.ASCII):
        raise UsageError(f'--sample takes a percentage, such as 1% or 0.01%, and got "{text}".')
    return float(text.strip()[:-1]) / 100


class _NoteHandler(logging.Handler):
    """A logging handler that prints each request to the cluster on stderr, for --verbose."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.note(f"> {record.getMessage()}")
