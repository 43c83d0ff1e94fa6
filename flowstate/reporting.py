"""How long work tells its caller what it meets, without knowing whether a terminal is there."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Protocol

from flowstate.errors import DecodeError, FlowStateError


class Reporter(Protocol):
    def warn(self, message: str) -> None:
        """Say something that does not stop the work."""

    def progress(self, activity: str, rows: int, fraction: float | None) -> None:
        """`rows` are done so far: `fraction` of the whole, if that is known."""


class LogReporter:
    """Reports through the `flowstate` logger."""

    def warn(self, message: str) -> None:
        logging.getLogger("flowstate").warning("%s", message)

    def progress(self, activity: str, rows: int, fraction: float | None) -> None:
        logging.getLogger("flowstate").info("%s: %d rows", activity, rows)


# Set while this process is the command line, which shows warnings itself.
_command_line: Callable[[str], None] | None = None


@contextlib.contextmanager
def to_command_line(show_warning: Callable[[str], None]) -> Iterator[None]:
    """In this block, messages speak of options, and warnings go to `show_warning`."""
    global _command_line
    outer, _command_line = _command_line, show_warning
    try:
        yield
    finally:
        _command_line = outer


def spelled(argument: str, option: str) -> str:
    """What to type next: a Python `argument` for the library's user, or an `option` for the command line's."""
    return option if _command_line else argument


def warn(message: str) -> None:
    """Say something that does not stop the work. The library says it through the `flowstate` logger."""
    if _command_line:
        _command_line(message)
    else:
        logging.getLogger("flowstate").warning("%s", message)


class BadRows:
    """Reports each row that cannot be decoded as it is met, so that one never hides the rest."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._count = 0

    def add(self, error: FlowStateError) -> None:
        self._count += 1
        self._reporter.warn(str(error))

    def raise_if_any(self, consequence: str = "") -> None:
        if self._count:
            raise DecodeError(
                f"{counted(self._count, 'row')} could not be read: see above. {consequence}".strip()
            )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, width: int = 80) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def did_you_mean(name: str, choices: list[str], aliases: dict[str, str] | None = None) -> str:
    """A sentence that offers the closest choices, or lists them when none is close."""
    import difflib

    meant = (aliases or {}) | {choice: choice for choice in choices}
    if close := dict.fromkeys(meant[match] for match in difflib.get_close_matches(name[:200], meant)):
        return "Did you mean " + " or ".join(f'"{choice}"' for choice in close) + "?"
    return f"Choose from: {first_few(choices, 20)}." if choices else "There are none."


def first_few(items: list[str], count: int) -> str:
    return ", ".join(items[:count]) + (f" and {len(items) - count:,} more" if len(items) > count else "")
