"""The checks `paging`, `conflicts` and `timestamps`: the rules of dynamic tables that flowstate relies on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from flowstate.checkup.diagnosis import REPORT_IT, NothingToTryError, Outcome
from flowstate.checkup.scratch import Scratch
from flowstate.flow import order, tables, yson
from flowstate.flow.yson import Value
from flowstate.storage import paging
from flowstate.storage.retry import retry
from flowstate.storage.store import IS_NEWER, WRITTEN_AT, CommitFailedError, Row, Span

# A scan's pages start small, so this many of each type of key make several.
_KEYS_OF_A_TYPE, _MOST_PAGES = 25, 10
_MOST_SKEW_SECONDS = 600


def _write_numbers(scratch: Scratch, computation: str, keys: Sequence[Value], number: int) -> None:
    """Give each key of a computation's state this number, in one run."""
    with scratch.batch(computation) as context:
        for key in keys:
            context.state("number", key).set(number)


def scan_in_pages(scratch: Scratch) -> Outcome:
    """Check that a scan over several pages gives each row once, in the order that flowstate expects of keys."""
    keys = [
        [scalar]
        for number in range(_KEYS_OF_A_TYPE)
        for scalar in (number - 10, yson.Uint64(number << 59), number / 4, f'"ключ" \\{number}')
    ]
    _write_numbers(scratch, "paging", keys, 1)
    expected, table = sorted(map(order.encode, keys)), tables.states(scratch.path)
    for name in (None, "/number"):  # With a name, the scan walks the keys and then filters.
        # A cluster that ignores where a page starts would never end the scan.
        pages = list(
            itertools.islice(paging.scan(scratch.store, table, Span(("paging",), name=name)), _MOST_PAGES)
        )
        found = [order.encode(row["key"]) for page in pages for row in page]
        if found != expected:
            fault = (
                "out of order"
                if sorted(found) == expected
                else f"as {len(found)}, {len(set(found))} distinct"
            )
            return Outcome("failed", f"A scan gave {len(keys)} rows {fault}. {REPORT_IT}")
    return Outcome("ok", f"A scan gave {len(keys)} rows once each, in order, in {len(pages)} pages.")


def conflicts(scratch: Scratch) -> Outcome:
    """Check that of two open transactions that write one row, the second to commit fails."""
    if not scratch.has_transactions:
        raise NothingToTryError(
            "This proxy keeps no tablet transaction, so a write that races ours would be lost."
        )
    if retry(partial(_both_commit, scratch)):
        return Outcome(
            "failed",
            f"Two transactions wrote one row, and both committed: a rival's write can be lost. {REPORT_IT}",
        )
    if scratch.pipeline.state("conflicts/number").get(["row"]) != 1:
        return Outcome(
            "failed", f"A commit failed, and yet the row does not hold the other's value. {REPORT_IT}"
        )
    return Outcome("ok", "Of two transactions that wrote one row, the second to commit failed.")


def _both_commit(scratch: Scratch) -> bool:
    """Write one row in two transactions. The older commits last, as a writer would that has been frozen."""
    table = tables.states(scratch.path)
    row = {"computation_id": "conflicts", "key": ["row"], "name": "/number"}
    with scratch.store.transaction() as older, scratch.store.transaction() as newer:
        newer.write(table, [row | {"state": {"payload": "1"}}], update=False)
        older.write(table, [row | {"state": {"payload": "2"}}], update=False)
        newer.commit()
        try:
            older.commit()
        except CommitFailedError:
            return False
    return True


def timestamps(scratch: Scratch) -> Outcome:
    """Check that a row's write time moves when it is rewritten, and only then. Catching up and ages rely on it."""
    store, table, span = scratch.store, tables.states(scratch.path), Span(("timestamps",))
    _write_numbers(scratch, "timestamps", keys := ["rewritten", "untouched"], 1)
    between = store.timestamp()
    _write_numbers(scratch, "timestamps", keys[:1], 2)
    row_keys, since = [["timestamps", [key], "/number"] for key in keys], store.written_since(between)
    for rows in (since.lookup(table, row_keys).rows, since.read(table, span, len(keys)).rows):
        newer = [row["key"][0] for row in filter(None, rows) if IS_NEWER in row]
        if newer != keys[:1]:
            fault = (
                "An untouched row's time moved" if keys[1] in newer else "A rewritten row's time did not move"
            )
            return Outcome(
                "failed", f"{fault}, so catching up with a running pipeline would go wrong. {REPORT_IT}"
            )
    stamped: list[Row] = store.lookup(table, row_keys, stamped=True).rows
    if any(abs(row.get(WRITTEN_AT, 0) - (between >> 30)) > _MOST_SKEW_SECONDS for row in stamped):
        return Outcome(
            "failed", f"A row's time is far from when it was written, so ages would be wrong. {REPORT_IT}"
        )
    return Outcome("ok", "A rewritten row's time moved, and an untouched one's did not.")
