"""Planning `set` and `edit`, which give the selected keys new values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flowstate.errors import NoValueError, RefusedError, UsageError
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.reporting import shortened, spelled
from flowstate.runs.header import Header, new_header
from flowstate.runs.part import Part
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import inputs
from flowstate.values.codec import Codec
from flowstate.values.fields import FieldEdit
from flowstate.values.inputs import MISSING


@dataclass(frozen=True)
class Assign(Planner):
    """The planner of `set`, which gives each selected key a whole `value`, or makes `edits` to its fields.

    On a key with no value, either starts from `default`.
    """

    value: Value
    edits: Sequence[FieldEdit]
    default: Value

    def header(self) -> Header:
        self.state.check_not_joined()
        codec, keys = self.catalog.codec(self.state), self.criteria.keys
        if inputs.is_blank(self.value, codec) and not (keys is not None and keys.is_one_key):
            clear = spelled("plan_clear()", "clear")
            raise UsageError(f"The value is blank: is a shell variable unset? To remove values, use {clear}.")
        for given in (self.default, self.value):  # Bad input is refused even if no key is selected.
            if given is not MISSING:
                inputs.payload_of(given, codec)
        return new_header(self.catalog.store, "set")

    def scan(self) -> Scan:
        return Scan(self.catalog, self.state, self.criteria, writes=True, creates=True)

    def plan(self, header: Header) -> Planned:
        state, value, batch, scan = self.state, self.value, Batch(self.catalog), self.scan()
        codec = self.catalog.codec(state)
        default = None if self.default is MISSING else inputs.payload_of(self.default, codec)
        if scan.named_keys and scan.named_keys.is_mixed(state):
            raise UsageError(
                "The file names both whole keys, which may be created, and parts of keys. Split it in two."
            )

        def assign(entry: Entry) -> None:
            slot = batch.slot(state, entry.key)
            try:
                if value is not MISSING:
                    replacing = entry.payload if isinstance(entry.payload, bytes) else None
                    slot.set_payload(codec, inputs.payload_of(value, codec, replacing), default)
                    return
                if entry.payload is None:
                    slot.attach_payload(_starting_payload(entry, codec, default))
                codec.edit_each(slot.get(codec, track=True), self.edits)
            except (UsageError, RefusedError) as error:
                raise error.wrapped(before=f"{state.name_key(entry.key)}: ") from None

        batch.plan_scan(scan, assign)
        scan.finish("Nothing was written.", expects_values=False)
        return Planned(self.seal(batch, header))


def plan_edit(
    catalog: Catalog,
    state: StateSpec,
    key: StoredKey,
    function: Callable[[Value], Value],
    default: Value,
    form: str | None,
) -> Part:
    """Plan an edit of one key's value by a `function`, which returns a new value or changes the old one in place.

    The key is read once, so a write while the function works is a conflict. With a `form`, the function is given the
    value as Text in that format.
    """
    state.check_not_joined()
    codec, header, entry = (
        catalog.codec(state),
        new_header(catalog.store, "edit"),
        catalog.rows.get(state, key),
    )
    fallback = None if default is MISSING else inputs.payload_of(default, codec)
    start = entry.payload if entry.payload is not None else _starting_payload(entry, codec, fallback)
    value = state.decode(codec, entry._replace(payload=start))
    assert isinstance(start, bytes)
    given = value if form is None else inputs.render(codec, start, form, expand=True)
    result = _edited(codec, given, function)
    payload = (
        start if form is not None and result is given else inputs.payload_of(result, codec, start or None)
    )
    batch = Batch(catalog)
    batch.plan_page([entry], lambda _: batch.slot(state, key).set_payload(codec, payload, start))
    return batch.seal(header)


def _edited(codec: Codec, given: Value, function: Callable[[Value], Value]) -> Value:
    """Call a user's edit `function` on a value, and return its result, or else the value as edited in place.

    A function that both edits its argument and returns a different value is refused.
    """
    before = inputs.payload_of(given, codec) if not isinstance(given, inputs.Text) else None
    result = function(given)
    if result is None or result is given:
        return given
    if before is not None and inputs.payload_of(given, codec) not in (
        before,
        inputs.payload_of(result, codec),
    ):
        raise UsageError(
            f"The function changed its argument, and also returned {shortened(repr(result))}. Do one or the other."
        )
    return result


def _starting_payload(entry: Entry, codec: Codec, default: bytes | None) -> bytes:
    """The encoded value that an edit starts from when a key has none: `default`, or else the codec's empty value."""
    payload = codec.empty_payload() if default is None else default
    if payload is None:
        advice = spelled(
            "Start from one with default=, or give plan_set a whole value.",
            "Start from one with --default, or give a whole value to set --value.",
        )
        raise NoValueError(f"{entry.state.name_key(entry.key)} has no value to edit. {advice}")
    return payload
