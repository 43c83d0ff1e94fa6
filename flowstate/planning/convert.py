"""Planning `convert`, which rewrites a state's values from one schema to another, matching fields by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flowstate.errors import DecodeError, UsageError
from flowstate.planning.batch import Batch
from flowstate.planning.once import migration_header
from flowstate.planning.planner import Planned, Planner
from flowstate.reporting import spelled
from flowstate.runs.header import Header
from flowstate.selecting.scan import Scan
from flowstate.states.state import Entry
from flowstate.values import codecs
from flowstate.values.codec import Codec
from flowstate.values.codecs import CodecChoice
from flowstate.values.proto import source
from flowstate.values.proto.conversion import NoPlaceError, convert
from flowstate.values.proto.renaming import Rules


@dataclass(frozen=True)
class Convert(Planner):
    """The planner of `convert`, which rewrites a state's values in its new protobuf schema. `was` is the old format."""

    was: CodecChoice
    renames: Mapping[str, str]
    drops: Sequence[str]

    def _codecs(self) -> tuple[Codec, Codec]:
        state = self.state
        state.check_not_joined()
        old, new = state.suited(self.was.codec), self.catalog.codec(state)
        if not new.has_schema:
            raise UsageError(
                f"Name the schema to convert {state.label} to, with {spelled('proto=', '--proto')}."
            )
        return old, new

    def header(self) -> Header:
        old_type, new_type = map(_message_type, self._codecs())
        Rules.parse(self.renames, self.drops, old_type, new_type)
        name = f"the old schema {source.fingerprint(old_type) if old_type else 'YSON'}"
        return migration_header(
            self.catalog, "convert", self.state.label, self.criteria, name, source.fingerprint(new_type)
        )

    def scan(self) -> Scan:
        return Scan(self.catalog.read_with(self.was), self.state, self.criteria, writes=True)

    def plan(self, header: Header) -> Planned:
        (old, new), state, batch, scan = self._codecs(), self.state, Batch(self.catalog), self.scan()
        rules = Rules.parse(self.renames, self.drops, _message_type(old), _message_type(new))
        new_class = type(new.decode(b""))
        batch.draft.state_id(state)

        def rewrite(entry: Entry) -> None:
            slot = batch.slot(state, entry.key)
            value = slot.get(old, track=False)
            try:
                payload = new.encode(convert(value, new_class(), rules))
            except (NoPlaceError, UsageError) as error:
                raise _UnconvertedError(f"Cannot convert {state.name_key(entry.key)}: {error}") from None
            except RecursionError:
                raise _UnconvertedError(
                    f"Cannot convert {state.name_key(entry.key)}: it nests too deeply for a message."
                ) from None
            slot.set_payload(codecs.RAW, payload)

        for page in scan.pages():
            batch.plan_values(page, rewrite, scan.bad_rows)
        scan.finish("Nothing was written.")
        batch.draft.describe_state(state, new)
        batch.draft.note_old_codec(state, old)
        doubts = [f'No value has "{path}". Is it misspelt?' for path in rules.unused()]
        return Planned(self.seal(batch, header), doubts)


def _message_type(codec: Codec) -> Any:
    return codec.decode(b"").DESCRIPTOR if codec.has_schema else None


class _UnconvertedError(DecodeError):
    """The error for a stored value that cannot be converted, because the new schema cannot hold it."""

    cause = "that the new schema cannot hold"
