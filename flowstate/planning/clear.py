"""`clear`: remove the selected keys from one state, or from every state of a computation."""

from __future__ import annotations

from flowstate.errors import UsageError
from flowstate.flow.scope import Scope
from flowstate.planning.batch import Batch
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.values import codecs
from flowstate.writing.header import new_header
from flowstate.writing.run_file import RunFile


def plan_clear(catalog: Catalog, states: StateSpec | Scope, criteria: Criteria) -> RunFile:
    if isinstance(states, StateSpec):
        states.check_not_joined()
    elif criteria.limit is not None:
        raise UsageError("A limit counts values, so over several states it could clear half of a key.")
    header, batch, scan = new_header(catalog, "clear"), Batch(catalog), Scan(catalog, states, criteria)

    def clear(entry: Entry) -> None:
        batch.slot(entry.state, entry.key).clear(entry.state.named_codec(catalog.choices) or codecs.UNNAMED)

    batch.plan_scan(scan, clear)
    scan.finish("Nothing was written.")
    return batch.draft.seal(header)
