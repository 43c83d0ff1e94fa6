"""The browser's pane that shows all that the chosen key holds, as a tree."""

from __future__ import annotations

import itertools
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static, Tree
from textual.widgets.tree import TreeNode

from flowstate import FlowStateError, Item, StateValue
from flowstate.cli.browser import background
from flowstate.cli.browsing import Backend
from flowstate.cli.views.outline import Branch, Section, key_title

_LINES_AT_ONCE = 100
# A value opens with its branches unfolded, until it takes this many lines.
_LINES_UNFOLDED = 12
_PATIENCE_SECONDS = 1.5


@dataclass
class _Line:
    """The data behind one node of the tree: the state's value that it belongs to, and its children not yet shown.

    Unfolding the node adds the `waiting` lines under it or, if it is a "more" placeholder, in its place.
    """

    held: StateValue | None
    waiting: Iterator[Branch] | None
    is_placeholder: bool = False


class _Reader:
    """Reads a key's values and timers in a background thread, skipping keys that the cursor has already left."""

    def __init__(self, backend: Backend, answer: Callable[[Item, list[Section], str], object]) -> None:
        self.requests: queue.SimpleQueue[Item | None] = queue.SimpleQueue()  # None ends it.
        self.busy_with: Item | None = None
        self._backend, self._answer = backend, answer

    def run(self) -> None:
        """Read each requested key until None comes, on a connection of its own, which is reopened after a fault."""
        item = self._newest_request()
        while item:
            try:
                with self._backend.open() as pipeline:
                    while item:
                        self._answer(item, self._backend.holdings(pipeline, item), "")
                        item = self._newest_request()
            except FlowStateError as error:
                if item:
                    self._answer(item, [], self._backend.explain_with_advice(error))
                    item = self._newest_request()

    def _newest_request(self) -> Item | None:
        self.busy_with = None
        item = self.requests.get()
        while item and not self.requests.empty():
            item = self.requests.get()
        self.busy_with = item
        return item


class Holdings(Vertical):
    """The browser's pane that shows one key's values and timers as a tree."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(id="holdings")
        self._backend = backend
        self._sections: list[Section] = []
        self._status = Static(markup=False, classes="status")
        self.lines: Tree[_Line] = Tree("")
        self.lines.show_root, self.lines.guide_depth = False, 2
        self.item: Item | None = None

    def compose(self) -> ComposeResult:
        yield self.lines
        yield self._status

    def on_mount(self) -> None:
        self._start_reader()

    def on_unmount(self) -> None:
        self._reader.requests.put(None)

    def show(self, item: Item | None) -> None:
        self.item, self._sections = item, []
        self.lines.clear()
        self.border_title = Text(key_title(item.key) if item else "")
        self._say("Reading…" if item else "")
        if item:
            self._reader.requests.put(item)
            self.set_timer(_PATIENCE_SECONDS, partial(self._overtake, item))

    @property
    def chosen(self) -> StateValue | None:
        """The value that editing and copying act on.

        It is the one under the cursor if this pane has the focus, and else the key's value in the state being listed.
        """
        node = self.lines.cursor_node
        if self.lines.has_focus and node and node.data:
            return node.data.held
        values = (section.held for section in self._sections if section.held)
        return next((held for held in values if self.item and held.state == self.item.state), None)

    def _start_reader(self) -> None:
        self._reader = reader = _Reader(self._backend, partial(self.call_later, self._fill))
        background.start(self, reader.run)

    def _overtake(self, item: Item) -> None:
        """Start a new reader thread for `item`, if the current thread is still stuck on an earlier key."""
        if item is self.item and (self._reader.busy_with or item) is not item:
            self._reader.requests.put(None)
            self._start_reader()
            self._reader.requests.put(item)

    def _fill(self, item: Item, sections: list[Section], problem: str) -> None:
        if item is not self.item:
            return
        self._sections = sections
        self._say(problem, has_failed=bool(problem))
        self.lines.clear()
        for section in sections:
            branch = section.branch
            label = Text("  ").join(
                filter(None, (Text(branch.name, section.style), Text(branch.text, "dim")))
            )
            self._unfold_some(self._add(self.lines.root, label, branch, section.held))
        self.lines.root.expand()
        own = (node for node in self.lines.root.children if node.data and node.data.held is self.chosen)
        self.call_after_refresh(self.lines.move_cursor, next(own, None))

    def _say(self, message: str, has_failed: bool = False) -> None:
        self._status.update(message)
        self._status.set_class(has_failed, "failed")
        self._status.display = bool(message)

    def _unfold_some(self, top: TreeNode[_Line]) -> None:
        nodes = [top]
        for node in nodes:
            if (
                node.data
                and node.data.waiting
                and not node.data.is_placeholder
                and len(nodes) < _LINES_UNFOLDED
            ):
                self._grow(node, node.data)
                if node is top or len(nodes) + len(node.children) <= _LINES_UNFOLDED:
                    nodes += node.expand().children

    def on_tree_node_expanded(self, event: Tree.NodeExpanded[_Line]) -> None:
        node, line = event.node, event.node.data
        if line and line.is_placeholder and node.parent:
            node.remove()
            self._grow(node.parent, line)
        elif line:
            self._grow(node, line)

    def _grow(self, parent: TreeNode[_Line], line: _Line) -> None:
        """Add the next hundred children to a tree's node, and a "more" placeholder if others follow."""
        waiting, line.waiting = line.waiting or iter(()), None
        for branch in itertools.islice(waiting, _LINES_AT_ONCE):
            name = Text.assemble((branch.name, "bold"), (" = ", "dim")) if branch.name else Text()
            self._add(parent, name.append(branch.text, "dim" if branch.is_remark else ""), branch, line.held)
        if following := next(waiting, None):
            parent.add(Text("… more", "dim"), _Line(line.held, itertools.chain([following], waiting), True))

    @staticmethod
    def _add(
        parent: TreeNode[_Line], label: Text, branch: Branch, held: StateValue | None
    ) -> TreeNode[_Line]:
        waiting = branch.children() if branch.children else None
        return parent.add(label, _Line(held, waiting), allow_expand=waiting is not None)
