"""`import`: set many keys from a file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from flowstate.errors import RefusedError, UsageError
from flowstate.flow import order
from flowstate.flow.yson import Value
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.runs.header import Header, new_header
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage import paging
from flowstate.storage.spool import Spool
from flowstate.values.codec import Codec, same_payload
from flowstate.values.files import records
from flowstate.values.files.encoding import LineError
from flowstate.values.files.user_file import UserFile
from flowstate.workers.task import NOT_SENT

# An encoded key, and the first line of each different text that the file gives it.
_Given = tuple[bytes, dict[str, int]]


@dataclass(frozen=True)
class Import(Planner):
    """The values in a `file`, for the keys that it names."""

    file: UserFile
    # The file, sorted on disk once it is read. That brings a key that is given twice together.
    _sorted: list[Spool] = field(default_factory=list, metadata=NOT_SENT)

    def header(self) -> Header:
        self.state.check_not_joined()
        return new_header(self.catalog.store, "import")

    def scan_for_new_keys(self) -> None:
        return None

    def plan(self, header: Header) -> Planned:
        catalog, state, only = self.catalog, self.state, self.criteria.only
        codec, batch, done = catalog.codec(state), Batch(catalog), 0
        if not self._sorted:
            self._sorted.append(Spool(_read(catalog, self.file, state, codec)))
        (spool,), total = self._sorted, len(self._sorted[0])
        given = (one for one in _by_key(spool) if only is None or only.has(one[0]))
        with self.file.named_in_errors():
            for page in paging.in_pages(given, lambda one: sum(map(len, one[1]))):
                _plan_page(batch, state, codec, page)
                done += len(page)
                catalog.report("Planning", done, done / total)
        return Planned(self.seal(batch, header))


def _read(
    catalog: Catalog, file: UserFile, state: StateSpec, codec: Codec
) -> Iterator[tuple[bytes, int, str]]:
    for count, record in enumerate(records.read_records(file, state.label, state.key, codec), 1):
        yield order.encode(record.key), record.line, record.source
        if count % paging.PAGE_ROWS == 0:
            catalog.report("Reading the file", count)


def _by_key(spool: Spool) -> Iterator[_Given]:
    for key, group in itertools.groupby(spool, itemgetter(0)):
        sources: dict[str, int] = {}
        for _, line, source in group:
            sources.setdefault(source, line)
        yield key, sources


def _plan_page(batch: Batch, state: StateSpec, codec: Codec, page: Sequence[_Given]) -> None:
    waiting, olds = iter(page), iter(list[Value]())

    def put(entry: Entry) -> None:
        old = next(olds)
        payload = _payload(
            batch.catalog, codec, entry, None if isinstance(old, Exception) else old, next(waiting)[1]
        )
        batch.slot(state, entry.key).set_payload(codec, payload)

    for entries in batch.catalog.rows.look_up(state, [order.decode(key) for key, _ in page]):
        olds = iter(state.decode_each(codec, entries))
        batch.plan_page(entries, put)


def _payload(catalog: Catalog, codec: Codec, entry: Entry, like: Value, sources: dict[str, int]) -> bytes:
    first: tuple[bytes, int] | None = None
    for source, line in sources.items():
        try:
            replacing = entry.payload if isinstance(entry.payload, bytes) else None
            payload = codec.encode(records.read_value(source, codec, like), replacing)
            catalog.rows.check_fits(entry.state, entry.key, payload, entry.packed)
        except UsageError as error:
            raise LineError(line, error) from None
        except RefusedError as error:
            raise RefusedError(f"line {line}: {error}") from None
        if first and not same_payload(codec, first[0], payload):
            raise LineError(
                line,
                f"{entry.state.name_key(entry.key)} was given another value on line {first[1]}. Keep one.",
            )
        first = first or (payload, line)
    assert first is not None
    return first[0]
