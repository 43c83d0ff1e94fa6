"""Uploading a run to the Cypress folder where a pipeline's runs are shared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from flowstate.flow.yson import Value
from flowstate.runs.briefs import brief_of
from flowstate.runs.change import WAITING
from flowstate.runs.header import About
from flowstate.runs.journal import Journal
from flowstate.runs.lease import Lease
from flowstate.runs.part import FORMAT, Part, number_in_writing_order
from flowstate.runs.record import RunRecord
from flowstate.runs.shared_journal import describe
from flowstate.runs.standing import Marking, Standing
from flowstate.storage import paging
from flowstate.storage.database import Database, temporary_file

if TYPE_CHECKING:
    from flowstate.storage.cypress import Cypress, MasterTransaction

# The suffix that turns the name of a part's file into that of its brief, the small summary beside it.
BRIEF = ".brief"
RECIPE = "recipe"


def send(
    run: RunRecord, about: About, recipe: bytes | None, cypress: Cypress, path: str, lease: Lease
) -> Database | None:
    """Upload a run to the Cypress `path`, in one transaction. Files that jobs left on the cluster are only moved.

    For a run of one key range, it returns the file that it sent, so that nobody need fetch that again.
    """
    run.check_is_whole()
    staged = [part for part in run.parts if part.file.node]
    has_briefs, sent = len(run.parts) > 1 or bool(staged), None

    def create(transaction: MasterTransaction) -> None:
        nonlocal sent
        if cypress.exists(path):  # An earlier attempt has landed.
            return
        transaction.create(path, "map_node", _attributes(run, about, has_briefs))
        for number, part in enumerate(run.parts):
            sent = _put(transaction, part, about, f"{path}/{number}", has_briefs)
        if recipe:
            transaction.create(f"{path}/{RECIPE}", "file", {})
            transaction.append(f"{path}/{RECIPE}", recipe)

    cypress.change(create, lease.ids)
    for number, part in enumerate(staged):
        assert part.brief is not None
        part.file.node, part.brief.node = f"{path}/{number}", f"{path}/{number}{BRIEF}"
    return sent


def replace(
    fresh: Mapping[int, Part], record: Value, about: About, cypress: Cypress, path: str, lease: Lease
) -> Database | None:
    """Replace some key ranges of the run at the Cypress `path`, and its metadata `record`, in one transaction.

    For a run of one key range, it returns the file that it sent, so that nobody need fetch that again.
    """
    has_briefs, sent = bool(record.get("has_briefs")), None

    def swap(transaction: MasterTransaction) -> None:
        nonlocal sent
        if cypress.get(f"{path}/@run/revision") == record["revision"]:  # An earlier attempt has landed.
            return
        for number, part in fresh.items():
            for suffix in ("", BRIEF):
                transaction.remove(f"{path}/{number}{suffix}")
            sent = _put(transaction, part, about, f"{path}/{number}", has_briefs)
            transaction.set(f"{path}/@parts/{number}", describe(Journal(part).standing, []))
        transaction.set(f"{path}/@run", record)

    cypress.change(swap, lease.ids)
    return sent


def _attributes(run: RunRecord, about: About, has_briefs: bool) -> dict[str, Value]:
    record = {
        "header": run.header.describe(),
        "about": asdict(about),
        "states": list(run.labels),
        "has_briefs": has_briefs,
        "drops_idle_reads": any(part.drops_idle_reads for part in run.parts),
    }
    if run.header.redoes:
        record["redoes"] = asdict(run.header.redoes)
    if run.is_forgotten:
        record["sent"] = run.last_sent
    standings = [journal.standing for journal in run.journals] or [Standing(run.status, {})]
    journals = {f"{number}": describe(standing, []) for number, standing in enumerate(standings)}
    return {"run": record, "parts": journals, "forgotten": run.is_forgotten}


def _put(
    transaction: MasterTransaction, part: Part, about: About, node: str, with_brief: bool
) -> Database | None:
    """Put a file of planned changes at a Cypress `node`: move it if it is on the cluster, or else upload it.

    `with_brief` puts its small summary beside it. Without that, the uploaded file is returned, open.
    """
    if part.file.node and part.brief:
        transaction.move(part.file.node, node)
        transaction.move(part.brief.node, node + BRIEF)
        return None
    with temporary_file(FORMAT) as file:
        part.copy_to(file.database, about)
        number_in_writing_order(file.database)
        file.finish(part.version)
        transaction.write_file(node, file.path)
        if not with_brief:
            return Database.take_over(file, FORMAT)
    with (part.brief or brief_of(part)).as_file() as brief:
        transaction.write_file(node + BRIEF, brief)
    return None


def unshared_marks(local: Journal, shared: Journal) -> Iterator[Marking]:
    """The progress that a run's `local` copy has recorded and its copy on the cluster lacks, a page at a time.

    The two differ if one plan was applied from two places.
    """
    with contextlib.closing(local.database.scratch_copy()) as copy:
        number_in_writing_order(copy)
        pairs = zip(Journal(Part.of(copy)).changes(), shared.changes(), strict=True)
        unknown = ((ours.status, theirs) for ours, theirs in pairs if ours.status != theirs.status == WAITING)
        for page in paging.in_pages(unknown, lambda pair: pair[1].size):
            yield [(mark, [change for own, change in page if own == mark]) for mark in dict(page)]
