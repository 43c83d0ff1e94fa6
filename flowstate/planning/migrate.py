"""Planning `migrate`, which calls the user's function for each key, and gathers all its edits into one plan."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowstate.errors import DecodeError, FlowStateError, StoreError, UserCodeError
from flowstate.flow.keys import Key
from flowstate.planning import independence
from flowstate.planning.batch import Batch
from flowstate.planning.context import Context
from flowstate.planning.once import check_within_shard, migration_header
from flowstate.planning.planner import Planned, Planner
from flowstate.planning.triggers import merge_equal_triggers
from flowstate.reporting import warn
from flowstate.runs.header import Header
from flowstate.selecting.scan import Scan
from flowstate.states.state import Entry, StateSpec
from flowstate.values.codecs import CodecChoice
from flowstate.values.files import script_text
from flowstate.values.files.script import Script, users_traceback


@dataclass(frozen=True)
class Migrate(Planner):
    """The planner of `migrate`, which calls a user's `script` for each selected key and collects its edits.

    `was` is the codec of the stored values, if the script writes them in another.
    """

    script: Script
    was: CodecChoice | None

    def header(self) -> Header:
        name, digest = self.script.name, script_text.digests(self.script.source)[0]
        label, path = self.state.label, os.path.relpath(name)
        return migration_header(self.catalog, "migrate", label, self.criteria, name, digest, path)

    def code(self) -> list[str]:
        return [*super().code(), f"the script {os.path.relpath(self.script.name)}"]

    def digest_aliases(self) -> Sequence[str]:
        return script_text.digests(self.script.source)[1:]

    def scan(self) -> Scan:
        catalog = self.catalog.read_with(self.was) if self.was else self.catalog
        return Scan(catalog, self.state, self.criteria, writes=True, creates=True)

    def plan(self, header: Header) -> Planned:
        state, scan, batch, folder = self.state, self.scan(), Batch(self.catalog), Path.cwd()
        if self.was:
            batch.draft.note_old_codec(state, state.suited(self.was.codec))
        batch.draft.state_id(state)
        try:
            _call_for_each(batch, scan, state, self.script)
        finally:
            os.chdir(folder)  # The caller's paths must mean what they did, wherever the script went.
        merge_equal_triggers(batch)
        part, keys = self.seal(batch, header), self.criteria.part
        part.database.set_meta("modules", self.script.imported_files())
        if keys is None:
            return Planned(part)
        independence.check_writes_inside(part, keys, state.key)
        return Planned(part, (), independence.reads_outside(part, keys, state.key, batch.draft.timer_owners))


def _call_for_each(batch: Batch, scan: Scan, state: StateSpec, script: Script) -> None:
    context, schema, function = Context(batch, state.computation), state.key, script.load()
    has_returned = False

    def call(entry: Entry) -> None:
        nonlocal has_returned
        try:
            has_returned |= function(context, Key(schema, entry.key)) is not None
            batch.depend_on_row(entry)
        except (DecodeError, StoreError, KeyboardInterrupt):
            raise
        except BaseException as error:
            place = state.name_key(entry.key)
            message = f"The migration raised on {place}, so nothing was written.\n"
            message += users_traceback(error, script.root)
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
