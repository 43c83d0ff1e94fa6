"""One command's shared options, made into what tasks take: catalogs, keys, codecs, selections, a writer."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowstate import reporting
from flowstate.cli.terminal import Terminal
from flowstate.errors import UsageError
from flowstate.flow.keys import Key, KeySchema, StoredKey
from flowstate.states.catalog import Catalog
from flowstate.states.state import State
from flowstate.storage.opening import open_store
from flowstate.values import key_text
from flowstate.values.codecs import CodecChoice, Codecs
from flowstate.values.files.config import read_config

if TYPE_CHECKING:
    from flowstate.changes.writer import Writer
    from flowstate.tasks.selection import Selection


@dataclass
class Session:
    """The fields are named as `options.py` names them. A command that lacks an option gets its default."""

    proxy: str | None = None
    config: str | None = None
    read_only: bool = False
    verbose: bool = False
    form: str | None = None
    undeclared: bool = False
    pipeline: str = ""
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
    where: str | None = None
    shard: str | None = None
    commit: bool = False
    dry_run: bool = False
    plan: str | None = None
    max_changes: int | None = None
    skip_conflicts: bool = False
    force: bool = False
    allow: tuple[str, ...] = ()
    again: bool = False

    def __post_init__(self) -> None:
        self.terminal = Terminal(self.form or "text")
        self._resources = contextlib.ExitStack()

    @classmethod
    @contextlib.contextmanager
    def take(cls, options: dict[str, Any], before_command: Mapping[str, Any]) -> Iterator[Session]:
        """Removes the shared options from `options`. A few may also stand before the command's name."""
        shared = {field.name: options.pop(field.name) for field in fields(cls) if field.name in options}
        session = cls(
            **shared | {name: value for name, value in before_command.items() if value and not shared[name]}
        )
        with session._resources, reporting.to_command_line(session.terminal.warn):
            session._resources.callback(session.terminal.pause_progress)
            session._set_up_logging()
            yield session

    def _set_up_logging(self) -> None:
        if "YT_LOG_LEVEL" not in os.environ:
            logging.getLogger("Yt").disabled = True  # It logs the failures that we retry or report ourselves.
        if self.verbose:
            logger, handler = logging.getLogger("flowstate.requests"), _NoteHandler(self.terminal)
            logger.setLevel(logging.DEBUG)
            logger.addHandler(handler)
            self._resources.callback(logger.removeHandler, handler)

    def open(self, address: str) -> Catalog:
        store = open_store(address, self.proxy)
        self._resources.callback(store.close)
        return Catalog(store, self.undeclared)

    @cached_property
    def catalog(self) -> Catalog:
        return self.open(self.pipeline)

    @cached_property
    def state(self) -> State:
        return self.catalog.resolve(self.state_name, partition=self.partition is not None)

    @cached_property
    def codecs(self) -> Codecs:
        if self.codec_name and self.proto is not None:
            raise UsageError("Give --as or --proto, not both.")
        named = self.config or os.environ.get("FLOWSTATE_CONFIG")
        configured = read_config(Path(named) if named else None)
        include = tuple(map(Path, self.include))
        if self.proto is not None:
            return Codecs(CodecChoice("proto", self.proto, include), configured)
        configured = {name: choice.including(include) for name, choice in configured.items()}
        return Codecs(CodecChoice(self.codec_name) if self.codec_name else None, configured)

    def key(self, schema: KeySchema) -> StoredKey:
        if (self.partition is not None) + (self.key_text is not None) + bool(self.key_arguments) > 1:
            raise UsageError("Give the key in one way: as arguments, with --key, or as a --partition.")
        if self.key_text is not None:
            return key_text.from_text(schema, self.key_text)
        return key_text.from_arguments(
            schema, self.key_arguments if self.partition is None else [self.partition]
        )

    def state_key(self) -> StoredKey:
        if self.state.spec.kind == "partition" and self.partition is None and self.key_text is None:
            raise UsageError(
                f"{self.state.label} is a partition state. Name the partition with --partition ID."
            )
        return self.key(self.state.key)

    def selection(self, schema: KeySchema | None = None, required: bool = False) -> Selection:
        """`schema` is given when there is no one state."""
        from flowstate.tasks.selection import Selection

        has_key = bool(self.key_arguments) or self.key_text is not None or self.partition is not None
        is_narrowed = bool(self.prefix) or any(
            part is not None for part in (self.key_file, self.where, self.shard)
        )
        if has_key and (is_narrowed or self.everything):
            raise UsageError("Give a KEY or a --partition, or else a selection: not both.")
        if required and not (has_key or is_narrowed or self.everything):
            raise UsageError("Name the keys: give a KEY, or --keys, --prefix, --where or --shard, or --all.")
        key = None
        if has_key:
            key = Key(schema, self.key(schema)) if schema else Key(self.state.key, self.state_key())
        selection = Selection(key, self.key_file, self.prefix, self.where, self.shard)
        self._resources.callback(selection.close)
        return selection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Writer]:
        """Prints the summary however the write ends, if it got far enough to have one."""
        from flowstate.changes.options import WriteOptions, allowances, is_read_only
        from flowstate.changes.writer import Writer
        from flowstate.cli.review import TerminalReviewer

        options = WriteOptions(
            self.dry_run,
            None if self.plan is None else Path(self.plan),
            self.max_changes,
            self.force,
            allowances(self.allow),
            is_read_only(self.read_only),
            self.again,
            self.skip_conflicts,
        )
        reviewer = TerminalReviewer(self.terminal, self.codecs, self.commit)
        writer = Writer(options, reviewer, self.terminal)
        try:
            yield writer
        finally:
            if writer.summary:
                reviewer.summarize(writer.summary, options)


class _NoteHandler(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.note(f"> {record.getMessage()}")
