"""What `browse` does with a pipeline, apart from drawing. Each action does what the matching command does."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flowstate import (
    DecodeError,
    FlowStateError,
    Inspection,
    Item,
    Key,
    Pipeline,
    State,
    StateInfo,
    StateValue,
    UsageError,
    load_proto,
)
from flowstate.cli import editor
from flowstate.cli.arguments import Arguments, parse_matches
from flowstate.cli.confirming import refuse_early
from flowstate.cli.terminal import Terminal
from flowstate.cli.views import outline
from flowstate.cli.views.outline import Section
from flowstate.values import key_text
from flowstate.values.printing import safe

_ABSENT = object()


class Backend:
    """The browser's access to a pipeline: it lists the `states`, reads keys and edits values.

    `first` is the index of the state to show at the start. A wrong name raises here, before the screen opens.
    """

    def __init__(self, given: Arguments) -> None:
        self._given, self.terminal = given, given.terminal
        self.title = safe(given.pipeline.describe())
        self.states = [state for state in given.pipeline.states() if state.covered]
        self.names_a_state = bool(given.state_name)
        if given.state_name and given.state.name not in (state.state for state in self.states):
            self.states.append(StateInfo(given.state.name, "internal", [], None, None, True))
        names = [state.state for state in self.states]
        if not names:
            raise UsageError(
                "The spec declares no states. Name one: flowstate stats lists those that hold rows."
            )
        self._named = given.state.name if given.state_name else None
        self.first = names.index(given.state.name) if given.state_name else 0
        self.state_lines = list(map(safe, names))
        self._options: dict[str, Any] = given.state_options | {
            "proto": given.proto and load_proto(given.proto, given.include)
        }

    def open(self, progress: Callable[[str, int, float | None], None] | None = None) -> Pipeline:
        """Open a new connection to the pipeline, for one thread to use and close."""
        return self._given.connect(self._given.address, progress)

    def state(self, pipeline: Pipeline, name: str) -> State:
        """The state with this name. The command's codec options apply only to the state that the command named."""
        if name == self._named:
            return pipeline.state(name, **self._options)
        return pipeline.state(name, undeclared=self._given.undeclared)

    @staticmethod
    def explain(problem: object) -> str:
        return safe(str(problem))

    def explain_with_advice(self, error: FlowStateError) -> str:
        return self.explain(error) + ("" if isinstance(error, UsageError) else "\nr tries again.")

    def filter_hint(self, name: str) -> str:
        return self.explain(" ".join(f"{column}=…" for column in self._columns(name)) or "a value in the key")

    def match(self, name: str, typed: str) -> dict[Any, Any]:
        """Parse the text of the browser's filter into `--match` values by column.

        A space separates two conditions only before `COLUMN=`, so a value needs no quotes.
        """
        columns = self._columns(name)
        names = "|".join(map(re.escape, columns)) or r"\w+"
        parts = filter(None, re.split(rf"\s+(?=(?:{names})=)", typed.strip()))
        # Naming the only column makes a scan into a lookup.
        own = f"{columns[0]}=" if len(columns) == 1 else ""
        return parse_matches(tuple(part if "=" in part else own + part for part in parts))

    def _columns(self, name: str) -> list[str]:
        return next(state.key for state in self.states if state.state == name)

    def holdings(self, pipeline: Pipeline, item: Item) -> list[Section]:
        """Read all that a key holds, as the sections of the browser's tree.

        `inspect` leaves out joined and partition states, so for those only the state's own value is read.
        """
        kind = next((state.kind for state in self.states if state.state == item.state), None)
        computation = item.state.partition("/")[0]
        if computation and kind != "joined":
            found = self._inspect(pipeline, computation, item.key)
            if item.state in (held.state for held in found.states):
                return list(outline.sections(found))
        state, kind = self.state(pipeline, item.state), (kind or "internal") if computation else "partition"
        try:
            value = state.get(item.key, _ABSENT)
        except DecodeError as error:
            return [outline.value_section(StateValue(item.state, kind, error=str(error)))]
        return (
            []
            if value is _ABSENT
            else [outline.value_section(StateValue(item.state, kind, value, state.codec))]
        )

    def _takes_codec_options(self, name: str) -> bool:
        """Whether the command's --proto and --as apply to a state.

        If the command named one state, they are only for that one. If it named none or a wildcard, they are for all.
        """
        return self._named is None or self._named.endswith("*") or name == self._named

    def _inspect(self, pipeline: Pipeline, computation: str, key: Key) -> Inspection:
        found = pipeline.inspect(computation, key, **self._options)
        if not (self._given.proto or self._given.codec_name) or self._takes_codec_options(""):
            return found
        plain = pipeline.inspect(computation, key, undeclared=self._given.undeclared)
        own = {held.state: held for held in found.states if self._takes_codec_options(held.state)}
        return replace(plain, states=tuple(own.get(held.state, held) for held in plain.states))

    def get_command(self, held: StateValue, key: Key) -> str:
        """The `flowstate get` command line that prints a value as the browser shows it."""
        given = self._arguments_for(held)
        options = {
            "--as": given.codec_name,
            "--proto": given.proto,
            "--config": given.config,
            "--spec": given.spec,
            "--proxy": given.proxy,
        }
        named = [*options.items(), *(("-I", folder) for folder in given.include)]
        words = [word for option, value in named if value for word in (option, value)]
        words += ["--undeclared"] if given.undeclared else []
        return safe(
            shlex.join(["flowstate", "get", given.address, held.state, *key_text.option(key), *words])
        )

    def edit(self, terminal: Terminal, held: StateValue, key: Key) -> None:
        """Do what `flowstate edit` does, on another terminal. A payload that is not text is edited as hex."""
        given = self._arguments_for(held)
        with self.open() as given.pipeline:
            given.terminal = terminal
            state = given.pipeline.state(held.state, **given.state_options)
            refuse_early(given, takes_long=True)
            editor.edit(given, state, key, {}, "hex" if state.codec == "raw" else None)

    def _arguments_for(self, held: StateValue) -> Arguments:
        """A copy of the command's options, changed so that `get` or `edit` reads a value as the browser has read it."""
        given = copy.copy(self._given)
        if not self._takes_codec_options(held.state):
            given.proto = given.codec_name = None
        given.undeclared |= "undeclared" in (held.remark or "")
        if held.guess or held.codec != "protobuf":
            is_named_yson = given.codec_name == "yson" or "not valid" in (held.remark or "")
            given.codec_name = (
                "raw" if held.codec in ("raw", "protobuf") else "yson" if is_named_yson else None
            )
            given.proto, given.include = None, ()
        return given
