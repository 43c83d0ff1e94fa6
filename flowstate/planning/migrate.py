"""`migrate`: call the user's function for each key, and make one run of all that it does."""

from __future__ import annotations

import os
from pathlib import Path

from flowstate.errors import DecodeError, FlowStateError, RefusedError, StoreError, UserCodeError
from flowstate.flow.keys import Key
from flowstate.planning.batch import Batch
from flowstate.planning.context import Context
from flowstate.planning.script import Function, Script, users_traceback
from flowstate.planning.timers import merge_equal_triggers
from flowstate.reporting import spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.selecting.shard import Shard
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.writing.header import Migration, new_header
from flowstate.writing.history import History
from flowstate.writing.run_file import RunFile


def plan_migrate(
    catalog: Catalog,
    state: StateSpec,
    criteria: Criteria,
    script: Script,
    history: History,
    again: bool,
    fail_fast: bool,
) -> RunFile:
    shard, folder = criteria.shard, Path.cwd()
    is_sample = criteria.sample is not None or catalog.store.is_sample
    migration = Migration(
        script.name, script.digest, state.label, shard.index, shard.count, is_sample=is_sample
    )
    header = history.admit(new_header(catalog, "migrate", migration), again, fail_fast)
    batch = Batch(catalog)
    batch.draft.state_id(state)
    try:
        _call_for_each(batch, Scan(catalog, state, criteria, writes=True, creates=True), state, script.load())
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
        batch.add_rejected(page.rejected)
        batch.plan_page([entry for entry in page.selected if entry.payload is not None], call, scan.bad_rows)
        _check_within_shard(batch, state, scan.criteria.shard)
    scan.finish("Nothing was written.")
    if late := batch.changed_too_late():
        warn(
            f"The migration kept the value of {late.state.name_key(late.key)} and changed it in a later call. "
            "That change is not written: a value is live for one call, so get it again in each."
        )
    if has_returned:
        warn("What migrate returns is ignored. To write a value, change it in place or call set.")


def _check_within_shard(batch: Batch, migrated: StateSpec, shard: Shard) -> None:
    """Another shard would take a key that this one created for one of its own, and migrate it again."""
    is_ours = shard.test(migrated.key)
    for state, key in batch.created if shard.count > 1 else ():
        if state.address == migrated.address and not is_ours(key):
            raise RefusedError(
                f"The migration creates {state.name_key(key)}, outside shard {shard}. Another shard would migrate "
                f"that key again.\nRun without {spelled('shard=', '--shard')}, or write to another state."
            )
