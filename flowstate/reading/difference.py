"""Two values of one key: what `diff`, `history`, a preview and `watch` show."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from flowstate.flow import yson
from flowstate.flow.keys import Key, StoredKey
from flowstate.flow.rows import Cells
from flowstate.flow.yson import Value
from flowstate.states.state import StateSpec, StoredPayload
from flowstate.values import differences, guess, printing
from flowstate.values.codec import Codec

Written = Literal["yes", "no", "maybe"]

_FATES = {"yes": "written", "no": "not written", "maybe": "may have been written"}


@dataclass(frozen=True, eq=False)
class Difference:
    """One key's value `before` and `after`: a change of a plan or a run, or a difference between two pipelines.

    A side with no value is None. With no codec named, a payload is read as YSON if it is YSON, and as bytes
    otherwise. A corrupt row is the map of its cells, with the attribute `corrupt`. Only a timer has a
    `message_id`. Only a change of an unfinished run says whether it is `written`: "yes", "no" or "maybe".
    """

    state: str
    key: Key
    message_id: str | None
    _title: tuple[StateSpec, StoredKey] = field(repr=False)
    _payloads: tuple[StoredPayload, StoredPayload] = field(repr=False)
    _codecs: tuple[Codec | None, Codec | None] = field(repr=False)
    written: Written | None = None

    @cached_property
    def before(self) -> Value:
        """The old value, or None if the key had none."""
        return self._value(self._payloads[0], self._codecs[0])

    @cached_property
    def after(self) -> Value:
        """The new value, or None if the key has none."""
        return self._value(self._payloads[1], self._codecs[1])

    def _value(self, payload: StoredPayload, codec: Codec | None) -> Value:
        if isinstance(payload, Cells):
            return yson.with_attributes(yson.loads(payload.data), {"corrupt": True})
        return None if payload is None else guess.read(payload, codec).lossless_value()

    def text(self, width: int = 160) -> str:
        """The difference as text for people: the key, and below it the fields that differ, cut to `width`."""
        state, key = self._title
        before, after = self._payloads
        sign = "+" if before is None else "-" if after is None else "~"
        lines = differences.lines(before, after, self._codecs, width - 4)
        if not lines and self._codecs[0] is not self._codecs[1]:
            lines = ["  (the same fields, in the other schema)"]
        lines += [f"  {remark}" for remark in state.remarks(before, after)]
        fate = f"  ({_FATES[self.written]})" if self.written else ""
        return "\n    ".join([printing.safe(f"{sign} {state.name_key(key)}{fate}"), *lines])

    def __str__(self) -> str:
        return self.text()


def difference(
    state: StateSpec, key: StoredKey, before: StoredPayload, after: StoredPayload, *codecs: Codec | None
) -> Difference:
    """Make the Difference of a key's two payloads. `codecs` is one for both sides, or one for each."""
    payloads = state.unpacked(before), state.unpacked(after)
    return Difference(
        state.label,
        state.public_key(key),
        state.message_id(key),
        (state, key),
        payloads,
        (codecs[0], codecs[-1]),
    )
