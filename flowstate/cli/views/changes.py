"""The difference between two values of a key."""

from __future__ import annotations

from dataclasses import dataclass

from flowstate.cli.terminal import Stream
from flowstate.cli.views import layout
from flowstate.errors import DecodeError
from flowstate.flow import yson
from flowstate.flow.keys import StoredKey
from flowstate.flow.spec import StateSpec
from flowstate.flow.yson import Value
from flowstate.states.content import Content, Corrupt
from flowstate.states.state import name_key
from flowstate.values import codecs, differences, guess
from flowstate.values.codec import Codec

_LONGEST_LINE = 160
_STYLES = {"-": "red", "+": "green", "!": "yellow", " ": "dim"}


@dataclass(frozen=True)
class Difference:
    """A key's value before and after a change. `codec` is None where nobody named one."""

    state: StateSpec
    key: StoredKey
    before: Content
    after: Content
    codec: Codec | None

    def record(self) -> dict[str, Value]:
        sides = {"before": self.before, "after": self.after}
        values = {side: self._view(content) for side, content in sides.items() if content is not None}
        return {"state": self.state.label} | layout.key_fields(self.state, self.key) | values

    def _view(self, content: bytes | Corrupt) -> Value:
        if isinstance(content, Corrupt):
            return yson.with_attributes(yson.loads(content.cells), {"corrupt": True})
        try:
            return guess.read(content, self.codec).lossless_view()
        except DecodeError:
            return codecs.RAW.view(content)

    def lines(self, stream: Stream) -> list[str]:
        sign = "+" if self.before is None else "-" if self.after is None else "~"
        return [stream.paint(f"{sign} {name_key(self.state, self.key)}", "bold"), *self.body(stream)]

    def body(self, stream: Stream) -> list[str]:
        width = min(stream.width, _LONGEST_LINE) - 4
        lines = differences.lines(self.before, self.after, self.codec, width)
        return [stream.paint(f"    {line}", _STYLES[line[0]]) for line in lines]
