"""The browser's screen: states, their keys, and what the chosen key holds."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual import events, on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.widgets import Footer, Input, OptionList, Static

from flowstate import FlowStateError, Key, StateValue
from flowstate.cli.browser import background
from flowstate.cli.browser.dialogs import DialogTerminal, EditDialog, Help
from flowstate.cli.browser.holdings import Holdings
from flowstate.cli.browser.keys import KeyList
from flowstate.cli.browsing import Backend


class _OrderlyInput(Input):
    """An Input whose editing keys take effect in turn. Textual's own let later letters overtake them on a slow link."""

    async def on_key(self, event: events.Key) -> None:
        for binding in Binding.make_bindings(Input.BINDINGS):
            if binding.key == event.key:
                event.stop()
                await self.run_action(binding.action)
                return


class Browser(App[None]):
    """The terminal app of `flowstate browse`.

    After `run`, the caller prints the lines in `farewell`, and raises `crash` if it is set.
    """

    CSS_PATH = "browser.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (110, "wide")]  # noqa: RUF012 - Textual declares it.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter"),
        Binding("e", "edit", "Edit"),
        Binding("y", "copy", "Copy command"),
        Binding("r", "reload", "Reload"),
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("escape", "escape", show=False),
        Binding("left", "focus_previous", show=False),
        Binding("right", "focus_next", show=False),
    ]

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.farewell: list[str] = []
        self.crash: Exception | None = None
        self._backend = backend
        self._state: str | None = None
        self._filter = ""
        self._warned: set[str] = set()
        self._edit_dialog: EditDialog | None = None
        self._states = OptionList(*map(Text, backend.state_lines), id="states", markup=False)
        self._keys, self._holdings = KeyList(backend), Holdings(backend)
        self._input = _OrderlyInput(id="filter", compact=True)
        self._outcome = Static(id="outcome", markup=False)

    def compose(self) -> ComposeResult:
        yield Static(self._backend.title, id="title", markup=False)
        with Horizontal():
            yield self._states
            with Container(id="panes"):
                yield self._keys
                yield self._holdings
        yield self._outcome
        yield self._input
        yield Footer()

    def on_mount(self) -> None:
        self._states.border_title = "States"
        self._input.display = self._outcome.display = False
        self._states.highlighted = self._backend.first
        (self._keys.options if self._backend.names_a_state else self._states).focus()

    def warn(self, message: str) -> None:
        """Show one of the library's warnings. Any thread may call it."""
        if self._edit_dialog:
            self.call_later(self._edit_dialog.add, [Text(self._backend.explain(message), "yellow")])
        elif message not in self._warned:  # Many come again with each key.
            self._warned.add(message)
            self.notify(self._backend.explain(message), severity="warning", markup=False)

    def on_crashed(self, event: background.Crashed) -> None:
        self.crash = event.error
        self.exit()

    @on(OptionList.OptionHighlighted, "#states")
    def _choose_state(self, event: OptionList.OptionHighlighted) -> None:
        if (state := self._backend.states[event.option_index].state) != self._state:
            self._state, self._filter = state, ""
            self.action_reload()

    @on(OptionList.OptionSelected)
    def _go_deeper(self) -> None:
        self.screen.focus_next()

    @on(KeyList.Chosen)
    def _choose_key(self, event: KeyList.Chosen) -> None:
        self._holdings.show(event.item)

    def action_reload(self) -> None:
        if self._state is not None:
            self._keys.show(self._state, self._backend.match(self._state, self._filter))
            self._keys.border_title = Text(self._backend.explain(self._filter or "Keys"))

    def action_filter(self) -> None:
        if self._state is not None:
            self._input.placeholder = self._backend.filter_hint(self._state)
            self._input.value, self._input.display = self._filter, True
            self._input.focus()

    @on(Input.Submitted)
    def _apply_filter(self, event: Input.Submitted) -> None:
        try:
            self._backend.match(self._state or "", event.value)
        except FlowStateError as error:
            self.notify(self._backend.explain(error), severity="error", markup=False)
            return
        self._filter = event.value.strip()
        self._close_filter()
        self.action_reload()

    def _close_filter(self) -> None:
        self._keys.options.focus()
        self._input.display = False

    def action_escape(self) -> None:
        if self._input.display:
            self._close_filter()
        elif self._keys.is_searching:
            self._keys.cancel()
        elif self._outcome.display:
            self._outcome.display = False
        elif self._filter:
            self._filter = ""
            self.action_reload()

    def action_help(self) -> None:
        self.push_screen(Help())

    def _chosen(self) -> tuple[StateValue, Key] | None:
        if (held := self._holdings.chosen) and self._holdings.item:
            return held, self._holdings.item.key
        self.notify("Choose a value first.")
        return None

    def action_copy(self) -> None:
        if chosen := self._chosen():
            self.copy_to_clipboard(command := self._backend.get_command(*chosen))
            self._tell(Text.assemble(("Copied: ", "dim"), command))

    def action_edit(self) -> None:
        if not self._edit_dialog and (chosen := self._chosen()):
            self._edit_dialog = dialog = EditDialog()
            self.push_screen(dialog)
            background.start(self, lambda: self._edit(dialog, *chosen))

    def _edit(self, dialog: EditDialog, held: StateValue, key: Key) -> None:
        """Edit a key's value through a dialog, and report the outcome to the screen. It runs in a background thread."""
        try:
            self._backend.edit(DialogTerminal(self._backend.terminal, self, dialog), held, key)
            self.call_later(self._end_edit, dialog, None)
        except FlowStateError as error:
            self.call_later(self._end_edit, dialog, Text(self._backend.explain(error), "red"))

    def _end_edit(self, dialog: EditDialog, failure: Text | None) -> None:
        self._edit_dialog = None
        dialog.dismiss()
        self._tell(outcome := failure or dialog.printed[-1])
        self.farewell.append(outcome.plain)
        self._holdings.show(self._holdings.item)
        if dialog.is_declined:
            self.exit()

    def _tell(self, message: Text) -> None:
        self._outcome.update(message)
        self._outcome.display = True

    async def action_quit(self) -> None:
        """Quit the browser. An edit that is under way gets to end first, unless the user quits twice."""
        if self._edit_dialog and not self._edit_dialog.is_declined:
            self._edit_dialog.decline()
            return
        if self._edit_dialog:
            self.farewell.append("An edit was under way. flowstate history shows whether it was written.")
        self.exit()
