"""`migrate`: call the user's function for each key, and make one run of all that it does."""

from __future__ import annotations

import os
from pathlib import Path

from flowstate.errors import DecodeError, FlowStateError, StoreError, UserCodeError
from flowstate.flow.keys import Key
from flowstate.planning.batch import Batch
from flowstate.planning.context import Context
from flowstate.planning.once import Once, check_within_shard
from flowstate.planning.script import Function, Script, users_traceback
from flowstate.planning.timers import merge_equal_triggers
from flowstate.reporting import warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values.codecs import CodecChoice
from flowstate.writing.run_file import RunFile


def plan_migrate(
    catalog: Catalog,
    state: StateSpec,
    criteria: Criteria,
    script: Script,
    was: CodecChoice | None,
    once: Once,
) -> RunFile:
    """`was` is the codec of the stored values, if the script writes them in another."""
    header = once.header(
        catalog, "migrate", state.label, criteria, script.name, script.digest, os.path.relpath(script.name)
    )
    scan = Scan(catalog.read_with(was) if was else catalog, state, criteria, writes=True, creates=True)
    batch, folder = Batch(catalog), Path.cwd()
    if was:
        batch.draft.note_old_codec(state, state.suited(was.codec))
    batch.draft.state_id(state)
    try:
        _call_for_each(batch, scan, state, script.load())
    finally:
        os.chdir(folder)  # The caller's paths must mean what they did, wherever the script went.
    merge_equal_triggers(batch)
    return batch.seal(header, criteria.remarks())


def _call_for_each(batch: Batch, scan: Scan, state: StateSpec, function: Function) -> None:
    context, schema = Context(batch, state.computation), state.key
    has_returned = False

    def call(entry: Entry) -> None:
        nonlocal has_returned
        try:
            has_returned |= function(context, Key(schema, entry.key)) is not None
        except (DecodeError, StoreError, KeyboardInterrupt):
            raise
        except BaseException as error:
            place = state.name_key(entry.key)
            message = f"The migration raised on {place}, so nothing was written.\n{users_traceback(error)}"
            if isinstance(error, FlowStateError):
                raise error.reworded(message) from None
            raise UserCodeError(message) from error

    for page in scan.pages():
        batch.plan_values(page, call, scan.bad_rows)
        check_within_shard(batch.created, state, scan.criteria.shard)
    scan.finish("Nothing was written.")
    if late := batch.changed_too_late():
        warn(
            f"The migration kept the value of {late.state.name_key(late.key)} and changed it in a later call. "
            "That change is not written: a value is live for one call, so get it again in each."
        )
    if has_returned:
        warn("What migrate returns is ignored. To write a value, change it in place or call set.")
