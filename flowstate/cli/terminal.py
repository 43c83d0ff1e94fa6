"""The standard streams: colour, safe text, progress, questions, and pipes that close."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

import click

from flowstate import StoreError
from flowstate.values import printing
from flowstate.values.printing import safe

if TYPE_CHECKING:
    from flowstate.cli.progress import ProgressLine

# Work that ends sooner shows no progress.
_QUIET_SECONDS = 0.5
_SIGN_STYLES = {"-": "red", "+": "green", "!": "yellow"}


class Stream:
    """Standard output or standard error, through a descriptor of our own.

    So it is always buffered, which completes a short write, and nothing that a user's script does to
    `sys.stdout` can close it.
    """

    def __init__(self, file: TextIO, name: str) -> None:
        self._file = os.fdopen(os.dup(file.fileno()), "wb")
        self._name = name
        self.is_terminal = self._file.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.has_colour = self.can_redraw and not os.environ.get("NO_COLOR")
        self.is_closed = False

    @property
    def width(self) -> int:
        """The number of columns to cut text to. It is unlimited unless the stream is a terminal."""
        return max(shutil.get_terminal_size().columns, 40) if self.is_terminal else sys.maxsize

    @property
    def diff_width(self) -> int:
        return min(self.width, 160)

    def paint(self, message: str, style: str) -> str:
        """A message with its control characters escaped, in a `style` if there is colour: a colour, bold or dim."""
        if not self.has_colour or not style:
            return safe(message)
        if style in ("bold", "dim"):
            return click.style(safe(message), bold=style == "bold" or None, dim=style == "dim" or None)
        return click.style(safe(message), fg=style)

    def paint_diff(self, text: str) -> Iterator[str]:
        """The lines of a preview or a difference, coloured by their signs."""
        for line in text.split("\n"):
            if line.startswith("    "):
                yield self.paint(line, _SIGN_STYLES.get(line[4:5], "dim"))
            else:
                yield self.paint(
                    line, {"!": "yellow", "…": "dim"}.get(line[:1], "bold" if line[1:2] == " " else "")
                )

    def write(self, data: bytes) -> None:
        """Write all of `data`. A reader that has gone away is no error: the command sees `is_closed`."""
        if self.is_closed:
            return
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            self.close()
            if not isinstance(error, BrokenPipeError):
                raise StoreError(f"Cannot write to {self._name}: {error.strerror}.") from None

    def lines(self, painted: Iterable[str]) -> None:
        self.write("".join(f"{line}\n" for line in painted).encode(errors="backslashreplace"))

    def try_say(self, painted_prefix: str, message: str) -> None:
        """Write a message, ignoring a failure to write: that must not stop the work, or hide its outcome."""
        with contextlib.suppress(StoreError):
            self.lines([painted_prefix + safe(message)])

    def close(self) -> None:
        self.is_closed = True
        with contextlib.suppress(OSError):  # Every write was flushed, or its failure reported.
            self._file.close()


class Terminal:
    """Where a command's output goes: data to stdout in `form`, and all else to stderr."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.out = Stream(sys.stdout, "stdout")
        self.err = Stream(sys.stderr, "stderr")
        self._progress: ProgressLine | None = None
        self._quiet_since = time.monotonic()

    def close(self) -> None:
        self.pause_progress()
        self.out.close()
        self.err.close()

    def warn(self, message: str) -> None:
        self.pause_progress()
        self.err.try_say(f"{self.err.paint('Warning:', 'yellow')} ", message)

    def note(self, message: str) -> None:
        self.pause_progress()
        self.err.try_say("", message)

    @property
    def can_ask(self) -> bool:
        return sys.stdin.isatty() and self.err.is_terminal

    def ask(self, question: str, default: bool) -> bool:
        """Ask for yes or no. The end of input is a no, and Ctrl-C is an interruption."""
        self.pause_progress()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                return click.confirm(safe(question), default, prompt_suffix=" ")
        except click.Abort as abort:
            if isinstance(abort.__context__, EOFError):
                return False
            raise

    def run(self, program: Sequence[str]) -> int:
        """Run a program on the user's terminal, and return its status. Its output never goes into our piped stdout."""
        import subprocess

        return subprocess.call(program, stdout=None if self.out.is_terminal else sys.stderr)

    @contextlib.contextmanager
    def running_users_code(self) -> Iterator[None]:
        """While a user's script runs, send its output to stderr, through streams that it may replace or close."""
        saved = sys.stdout, sys.stderr
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.stdout, sys.stderr = lent = [
            os.fdopen(os.dup(stream.fileno()), "w", 1, errors="backslashreplace") for stream in saved
        ]
        try:
            yield
        finally:
            for stream in (sys.stdout, sys.stderr, *lent):
                with contextlib.suppress(Exception):
                    stream.flush()
            sys.stdout, sys.stderr = saved

    def progress(self, activity: str, rows: int, fraction: float | None) -> None:
        is_due = time.monotonic() - self._quiet_since >= _QUIET_SECONDS
        if self._progress is None and is_due and self.err.can_redraw:
            from flowstate.cli.progress import ProgressLine

            self._progress = ProgressLine(self.err.has_colour)
        if self._progress:
            self._progress.update(safe(activity), rows, fraction, is_due)

    def pause_progress(self) -> None:
        self._quiet_since = time.monotonic()
        if self._progress:
            self._progress.hide()

    def show(self, painted: Iterable[str], stream: Stream | None = None) -> None:
        self._before_output(stream or self.out)
        (stream or self.out).lines(painted)

    def data(self, data: bytes) -> None:
        self._before_output(self.out)
        self.out.write(data)

    def records(self, records: list[Any], many: bool = True) -> None:
        """Print objects as lines of YSON if that is the form, and of JSON otherwise."""
        self.record_lines(printing.lines(records, self.form, many))

    def record_lines(self, lines: bytes) -> None:
        self.data(printing.safe_json(lines) if self.out.is_terminal and self.form != "yson" else lines)

    def _before_output(self, stream: Stream) -> None:
        if stream.is_terminal:
            self.pause_progress()
