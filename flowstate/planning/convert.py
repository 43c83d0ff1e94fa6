"""`convert`: rewrite a state's values from one schema to another, by the names of their fields."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from flowstate.errors import DecodeError, UsageError
from flowstate.planning.batch import Batch
from flowstate.planning.once import Once
from flowstate.reporting import counted, spelled
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs
from flowstate.values.codecs import CodecChoice
from flowstate.values.proto import source
from flowstate.values.proto.conversion import NoPlaceError, convert
from flowstate.values.proto.renaming import Rules
from flowstate.writing.run_file import RunFile


def plan_convert(
    catalog: Catalog,
    state: StateSpec,
    criteria: Criteria,
    was: CodecChoice,
    renames: Mapping[str, str],
    drops: Iterable[str],
    once: Once,
) -> RunFile:
    state.check_not_joined()
    old, new = state.suited(was.codec), catalog.codec(state)
    if not new.has_schema:
        raise UsageError(f"Name the schema to convert {state.label} to, with {spelled('proto=', '--proto')}.")
    new_class = type(new.decode(b""))
    old_type = old.decode(b"").DESCRIPTOR if old.has_schema else None
    rules = Rules.parse(renames, drops, old_type, new_class.DESCRIPTOR)
    old_name = source.fingerprint(old_type) if old_type else "YSON"
    header = once.header(
        catalog,
        "convert",
        state.label,
        criteria,
        f"the old schema {old_name}",
        source.fingerprint(new_class.DESCRIPTOR),
    )
    batch, emptied = Batch(catalog), 0
    batch.draft.state_id(state)
    scan = Scan(catalog.read_with(was), state, criteria, writes=True)

    def rewrite(entry: Entry) -> None:
        nonlocal emptied
        slot = batch.slot(state, entry.key)
        value = slot.get(old, track=False)
        try:
            payload = new.encode(convert(value, new_class(), rules))
        except (NoPlaceError, UsageError) as error:
            raise _UnconvertedError(f"Cannot convert {state.name_key(entry.key)}: {error}") from None
        emptied += not payload
        slot.set_payload(codecs.RAW, payload)

    for page in scan.pages():
        batch.plan_values(page, rewrite, scan.bad_rows)
    scan.finish("Nothing was written.")
    rules.warn_of_unused()
    batch.draft.describe_state(state, new)
    batch.draft.note_old_codec(state, old)
    deleted = f"An empty message deletes its row, and the result is empty for {counted(emptied, 'key')}"
    return batch.seal(header, [*criteria.remarks(), *([deleted] if emptied else [])])


class _UnconvertedError(DecodeError):
    """A stored value that the new schema cannot hold."""

    cause = "that the new schema cannot hold"
