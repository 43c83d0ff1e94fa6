"""Editing a value in the user's editor. Whatever happens next, what they typed is kept."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flowstate import ConflictError, FlowStateError, Plan, RefusedError, State, Text, UsageError
from flowstate.cli.arguments import Arguments
from flowstate.cli.confirming import carry_out
from flowstate.cli.terminal import Terminal
from flowstate.values.files.user_file import UserFile

_SUFFIXES = {"protobuf": "txtpb", "raw": "bin"}


def edit(
    given: Arguments, state: State, key: object, start: dict[str, Any], input_format: str | None
) -> None:
    """Open a key's value in the editor, and write what is saved. `start` may hold a `default`."""
    buffer = Buffer(given.terminal, given.pipeline.home, input_format or state.codec, input_format)
    with buffer.kept_unless_written(given.dry_run):
        plan = buffer.until_it_parses(
            lambda: state.plan_edit(key, buffer.edit, **start, format=input_format or "text")
        )
        carry_out(given, plan)


class Buffer:
    """The temporary file, in flowstate's home folder, that holds a value while the user edits it.

    `language` gives the file's suffix.
    """

    def __init__(self, terminal: Terminal, home: Path, language: str, input_format: str | None) -> None:
        self._terminal = terminal
        self._home = home
        self._suffix = f".{_SUFFIXES.get(language, language)}"
        self._format = input_format
        self._path: Path | None = None
        self._original = b""
        self._saved: list[bytes] = []

    def edit(self, value: Text) -> Text:
        """Open the editor on a value, or again on what was typed, and give what is saved."""
        if self._path is None:
            self._home.mkdir(0o700, parents=True, exist_ok=True)
            (folder := self._home / "edits").mkdir(0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(
                "wb", suffix=self._suffix, prefix="edit-", dir=folder, delete=False
            ) as file:
                self._path, self._original = Path(file.name), value.data
                file.write(value.data)
        elif value.data != self._original:
            raise ConflictError("The value changed while you were editing it, so nothing was written.")
        self._run_editor(self._path)
        self._saved.append(data := UserFile(self._path).read_bytes())
        if data == self._original:
            return value
        if not data.strip():
            raise RefusedError("The buffer is blank, so nothing was written. To remove the value, use clear.")
        return Text(data, self._format)

    def until_it_parses(self, plan_edit: Callable[[], Plan]) -> Plan:
        """Offer the editor again while the text is wrong and the user keeps changing it."""
        while True:
            try:
                return plan_edit()
            except UsageError as error:
                is_stuck = not self._saved or self._saved[-1] in self._saved[-2:-1]
                if is_stuck or not self._terminal.can_ask:
                    raise
                self._terminal.note(str(error))
                if not self._terminal.ask("Edit it again?", default=True):
                    raise

    @contextlib.contextmanager
    def kept_unless_written(self, is_dry_run: bool) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if (kept := self._close(keep=True)) and isinstance(error, FlowStateError):
                raise error.wrapped(after=f"\n{kept}") from None
            if kept:
                self._terminal.note(kept)
            raise
        if kept := self._close(keep=is_dry_run):
            self._terminal.note(kept)

    def _close(self, keep: bool) -> str | None:
        """Delete the edited file; or, with `keep`, leave one that the user has changed, and return where to find it."""
        if self._path is None or not self._path.is_file():
            return None
        if keep and self._path.read_bytes().strip() not in (b"", self._original.strip()):
            form = f", with --input-format {self._format}" if self._format else ""
            return f"Your text is kept in {self._path}\nTo write it, give that file to set --file{form}."
        self._path.unlink()
        return None

    def _run_editor(self, path: Path) -> None:
        """Open a file in $VISUAL or $EDITOR, and wait. As for git, the setting is a shell command."""
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        if status := self._terminal.run(["/bin/sh", "-c", f'{editor} "$@"', "sh", str(path)]):
            raise RefusedError(f"The editor ({editor}) failed with status {status}, so nothing was written.")
