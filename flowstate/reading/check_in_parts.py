"""Running `check` in parallel: each worker checks one key range, and their findings are gathered.

Problems with whole tables are looked for once, by the process that starts the workers.
"""

from __future__ import annotations

import contextlib
import json
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import cramjam

from flowstate.flow import keys, yson
from flowstate.flow.keys import Key
from flowstate.reading import in_parts
from flowstate.reading.check import Check, Checker, Finding, conclude, prepare
from flowstate.reading.in_parts import HeldRows, Workers
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.key_range import KeyRange
from flowstate.states import kinds
from flowstate.states.catalog import Catalog
from flowstate.states.state import StateSpec
from flowstate.storage.database import Database, FileFormat
from flowstate.storage.parcel import Parcel
from flowstate.values.codecs import CodecChoice
from flowstate.workers.task import Job, Runner, Task

_FORMAT = FileFormat(
    "file of findings",
    application_id=int.from_bytes(b"FlFi", "big"),
    version=1,
    schema="create table pages (state blob not null, keys blob not null, texts blob not null);",
)


@dataclass(frozen=True)
class Checked:
    """A worker's result of checking one key range for unreadable rows, with how many `keys` it checked.

    Any row may be a finding, so the `findings` come in a file. There is no file if there are none.
    """

    findings: Parcel | None
    keys: int
    doubts: dict[str, str]
    bad_rows: HeldRows


@dataclass(frozen=True)
class CheckRange(Task[Checked]):
    """A worker's task in a parallel `check`: look for problems in the rows of one key range.

    `first` is range 0, which holds the boundaries of all the ranges.
    """

    activity = "Checking"

    rows: Check
    first: KeyRange

    def run(self, job: Job) -> Checked:
        checker = Checker(
            replace(self.rows, criteria=in_parts.in_part(self.rows.criteria, self.first, job.number))
        )
        database, bad_rows = Database.scratch(_FORMAT.schema), HeldRows()
        for state, findings in checker.pages(bad_rows):
            if page := list(findings):
                database.execute("insert into pages values (?, ?, ?)", *_packed(state, page))
        database.commit()
        has_findings = database.execute("select 1 from pages limit 1")
        parcel = Parcel(_FORMAT, opened=database) if has_findings else None
        return Checked(parcel, checker.keys, checker.doubts, bad_rows)


def check_in_parts(
    catalog: Catalog, states: Sequence[str], criteria: Criteria, was: CodecChoice | None, workers: Workers
) -> Iterator[Finding]:
    criteria.check_can_be_cut()
    of_tables, rows = prepare(catalog, states, criteria, was)
    running = workers.for_reading("check")
    task = CheckRange(rows, in_parts.cut(catalog.store, rows.scans(), workers.parts))
    return _findings(of_tables, task, running)


def _findings(
    of_tables: Iterator[Finding], task: CheckRange, running: AbstractContextManager[Runner]
) -> Iterator[Finding]:
    with running as runner:
        yield from of_tables
        parts = runner.map(task, task.first.count)
        for parcel in filter(None, (part.findings for part in parts)):
            with contextlib.closing(parcel):
                for page in parcel.database.stream("select state, keys, texts from pages order by rowid"):
                    yield from _unpacked(*page)
    conclude(sum(part.keys for part in parts), ChainMap(*(part.doubts for part in parts)))
    in_parts.report(part.bad_rows for part in parts)


def _packed(state: StateSpec, page: list[Finding]) -> tuple[bytes, bytes, bytes]:
    """Serialize the problems that `check` found in one state, for a worker's result file: the state, keys and texts.

    The texts repeat, and so are compressed.
    """
    stored = [keys.unwrap(found.key)[1] for found in page if found.key is not None]
    texts = [
        [found.problem, found.detail, found.undeclared, found.message_id, found.remedy] for found in page
    ]
    return (
        yson.dumps(state.describe(), binary=True),
        yson.dumps(stored, binary=True),
        bytes(cramjam.lz4.compress(json.dumps(texts).encode(), level=1)),
    )


def _unpacked(description: bytes, stored: bytes, texts: bytes) -> Iterator[Finding]:
    state = kinds.parse(yson.loads(description))
    rows = json.loads(bytes(cramjam.lz4.decompress(texts)))
    for key, (problem, *rest) in zip(yson.loads(stored), rows, strict=True):
        yield Finding(problem, state.label, Key(state.key, key), *rest)
