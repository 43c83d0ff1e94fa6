"""The browser's dialogs: its keyboard help, and the preview and question of an edit."""

from __future__ import annotations

import queue
from collections.abc import Iterable, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from flowstate.cli.terminal import Stream, Terminal

_HELP = """\
↑ ↓ PgUp PgDn   Move. More keys load as you scroll
Tab ← →         Go to the next or the previous pane
Enter, Space    Fold or unfold a branch
/               Filter keys, as --match does: user=ann day=7
Esc             Cancel a search, or drop the filter
r               Read the keys again
e               Edit the value, with a preview and an undo
y               Copy the command that prints the value
?               Show this list
q               Quit

e and y take the value under the cursor, or else the state's own."""


class Help(ModalScreen[None]):
    """The dialog that lists the browser's keyboard shortcuts."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,enter", "dismiss"),
        Binding("q", "app.quit"),
    ]

    def compose(self) -> ComposeResult:
        text = Static(_HELP, markup=False, classes="dialog")
        text.border_title, text.border_subtitle = "Keys", "Esc closes"
        yield text


class EditDialog(ModalScreen[None]):
    """The dialog that shows what `flowstate edit` would print and ask.

    `answers` takes each answer to the thread that waits for it.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,Y", "answer(True)"),
        Binding("n,N,escape", "answer(False)"),
        Binding("enter", "answer"),
        Binding("q", "app.quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.printed: list[Text] = []
        self.is_declined = False
        self._default: bool | None = None
        self._log = Static(markup=False)
        self._prompt = Static("Reading…", markup=False, classes="prompt")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            with VerticalScroll():
                yield self._log
            yield self._prompt

    def add(self, lines: Sequence[Text]) -> None:
        self.printed += lines
        self._log.update(Text("\n").join(self.printed))

    def ask(self, question: str, default: bool) -> None:
        self._default = default
        if self.is_declined:
            self.action_answer(False)
            return
        self._prompt.update(f"{question} {'[Y/n]' if default else '[y/N]'}")

    def decline(self) -> None:
        """Answer no to the edit's current question, and to any that follows."""
        self.is_declined = True
        self.action_answer(False)

    def action_answer(self, answer: bool | None = None) -> None:
        if self._default is not None:
            self.answers.put(self._default if answer is None else answer)
            self._default = None
            self._prompt.update("Working…")


class DialogTerminal(Terminal):
    """A Terminal that prints and asks in an edit dialog, for a command that runs while the browser has the screen."""

    def __init__(self, real: Terminal, app: App[None], dialog: EditDialog) -> None:
        vars(self).update(vars(real), form="text")
        self._app, self._dialog = app, dialog

    def show(self, painted: Iterable[str], stream: Stream | None = None) -> None:
        self._app.call_from_thread(self._dialog.add, list(map(Text.from_ansi, painted)))

    def note(self, message: str) -> None:
        self.show([self.out.paint(message, "")])

    def warn(self, message: str) -> None:
        self.show([self.out.paint(f"Warning: {message}", "yellow")])

    def progress(self, activity: str, rows: int, fraction: float | None) -> None:
        """Ignore reports of progress: an edit of one key has none worth showing."""

    @property
    def can_ask(self) -> bool:
        return True

    def ask(self, question: str, default: bool) -> bool:
        self._app.call_from_thread(self._dialog.ask, self.out.paint(question, ""), default)
        return self._dialog.answers.get()

    def run(self, program: Sequence[str]) -> int:
        def with_the_screen() -> int:
            with self._app.suspend():
                return Terminal.run(self, program)

        return self._app.call_from_thread(with_the_screen)
