"""Warnings and notes for the user: sent to a logger or to the command line, limited in number, and worded for each."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from flowstate.errors import DecodeError, FlowStateError, UserCodeError
from flowstate.typed_command import TypedCommand

# Takes an activity, the rows done so far, and their fraction of the whole if that is known.
Progress = Callable[[str, int, float | None], None]

SHOWN_FOR_A_CAUSE = 10


@dataclass(frozen=True)
class Tally:
    """A warning with a count in it, such as "3 keys", kept as a number so that workers' counts can be added up."""

    before: str
    count: int
    noun: str
    after: str

    def __str__(self) -> str:
        return f"{self.before}{counted(self.count, self.noun)}{self.after}"


class Listener(NamedTuple):
    """The functions that receive warnings and notes, in place of the `flowstate` logger.

    `typed` is the command line of the write in hand.
    """

    warn: Callable[[str | Tally], None]
    note: Callable[[str], None]
    is_command_line: bool
    typed: TypedCommand | None = None


class Terminated(KeyboardInterrupt):
    """The process was told to end, and not by Ctrl-C."""


_listener: Listener | None = None


@contextlib.contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    global _listener
    outer, _listener = _listener, listener
    try:
        yield
    finally:
        _listener = outer


def to_command_line(
    show_warning: Callable[[str], None],
    show_note: Callable[[str], None] | None = None,
    typed: TypedCommand | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Send warnings and notes to these functions during a `with` block, and word advice as command-line options."""
    return heard_by(
        Listener(lambda warning: show_warning(str(warning)), show_note or show_warning, True, typed)
    )


def gathering_warnings(warnings: list[str | Tally]) -> contextlib.AbstractContextManager[None]:
    """Collect warnings in a list during a `with` block, in place of showing them, as for work that is repeated."""
    return heard_by(Listener(warnings.append, lambda remark: None, is_command_line(), typed_command()))


def typed_command() -> TypedCommand | None:
    return _listener.typed if _listener else None


def is_command_line() -> bool:
    return _listener is not None and _listener.is_command_line


def spelled(argument: str, option: str) -> str:
    """Choose the wording of advice: a Python `argument` for the library's user, or an `option` for the shell's."""
    return option if is_command_line() else argument


def warn(message: str | Tally) -> None:
    """Tell the user of something that may be wrong, and does not stop the work."""
    if _listener:
        _listener.warn(message)
    else:
        logging.getLogger("flowstate").warning(str(message))


def added_up(warnings: Iterable[str | Tally]) -> list[str | Tally]:
    """Merge the warnings of several workers: each text once, and then each Tally with its total."""
    texts: dict[str, None] = {}
    totals: Counter[Tally] = Counter()
    for warning in warnings:
        if isinstance(warning, Tally):
            totals[replace(warning, count=0)] += warning.count
        else:
            texts[warning] = None
    return [*texts, *(replace(tally, count=total) for tally, total in totals.items())]


def note(message: str) -> None:
    """Tell the user what is going on, at the log level `info`."""
    (_listener.note if _listener else logging.getLogger("flowstate").info)(message)


class Warnings:
    """A limiter for warnings that may come once for every row. It shows ten of each cause, and counts the rest."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, cause: str, message: str) -> None:
        """Count a warning, and show it if it is among the first of its `cause`.

        The cause completes the sentence "… and 90 more rows".
        """
        self.counts[cause] += 1
        if self.counts[cause] <= SHOWN_FOR_A_CAUSE:
            warn(message)

    def count_the_rest(self) -> None:
        for cause, count in self.counts.items():
            if count > SHOWN_FOR_A_CAUSE:
                warn(Tally("… and ", count - SHOWN_FOR_A_CAUSE, "more row", f" {cause}."))


class BadRows:
    """Collects the rows that a command could not read: it warns of each as it is met, and raises one error at the end.

    So one bad row hides no other.
    """

    def __init__(self) -> None:
        self._warnings = Warnings()
        self._raised: UserCodeError | None = None

    def __len__(self) -> int:
        return self._warnings.counts.total()

    def add(self, error: FlowStateError) -> None:
        self._warnings.add(error.cause, str(error))
        if isinstance(error, UserCodeError):
            self._raised = self._raised or error

    def raise_if_any(self, consequence: str = "") -> None:
        self._warnings.count_the_rest()
        if not self:
            return
        raised = self._raised if len(self._warnings.counts) == 1 else None
        raise bad_rows_error(len(self), raised is not None, consequence) from (raised and raised.__cause__)


def bad_rows_error(count: int, has_raised: bool, consequence: str) -> FlowStateError:
    """The error that ends a command after `count` rows could not be read, or made the user's expression raise."""
    rows = counted(count, "row")
    problem = f"The expression raised on {rows}" if has_raised else f"{rows} could not be read"
    error = (UserCodeError if has_raised else DecodeError)(
        f"{problem}: see the warnings. {consequence}".strip()
    )
    error.bad_rows, error.consequence = count, consequence
    return error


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


def first_few(items: list[str], count: int, separator: str = ", ") -> str:
    return separator.join(items[:count]) + (f" and {len(items) - count:,} more" if len(items) > count else "")
