"""Planning `import`, which sets many keys from a file, or from any other source of keys and values."""

from __future__ import annotations

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import ClassVar

from flowstate.errors import RefusedError, UsageError
from flowstate.flow import order
from flowstate.flow.yson import Value
from flowstate.planning.batch import Batch
from flowstate.planning.planner import Planned, Planner
from flowstate.runs.header import Header, new_header
from flowstate.states.state import Entry
from flowstate.storage import paging
from flowstate.storage.spool import Spool
from flowstate.values.codec import Codec, same_payload
from flowstate.values.files import records
from flowstate.values.files.encoding import LineError
from flowstate.values.files.user_file import UserFile
from flowstate.workers.task import NOT_SENT

# An encoded key, and the first line of each different text that the source gives it.
_Given = tuple[bytes, dict[str, int]]


@dataclass(frozen=True)
class Load(Planner):
    """The base of the `import` planners, which set keys to the values that a file or a table gives them.

    The source is read only once, however often the write is planned.
    """

    # The word with which an error names a place in the source: "line" or "row".
    unit: ClassVar[str]

    # The source, sorted on disk once it is read. That brings a key that is given twice together.
    _sorted: list[Spool] = field(default_factory=list, metadata=NOT_SENT, kw_only=True)

    @property
    @abstractmethod
    def source_name(self) -> str: ...

    @abstractmethod
    def read(self) -> Iterator[tuple[bytes, int, str]]:
        """Read the import's source. Yields each encoded key, its line or row number, and its value as text."""

    @abstractmethod
    def payload(self, source: str, like: Value, replacing: bytes | None) -> bytes:
        """Encode one imported value, given as the text `source`, into the bytes to store.

        `like` is the key's present value, and `replacing` is that value's stored bytes.
        """

    @cached_property
    def codec(self) -> Codec:
        return self.catalog.codec(self.state)

    def header(self) -> Header:
        self.state.check_not_joined()
        return new_header(self.catalog.store, "import")

    def scan_for_new_keys(self) -> None:
        return None

    def plan(self, header: Header) -> Planned:
        only, batch, done = self.criteria.only, Batch(self.catalog), 0
        if not self._sorted:
            self._sorted.append(Spool(self.read()))
        (spool,), total = self._sorted, len(self._sorted[0])
        given = (one for one in _by_key(spool) if only is None or only.has(one[0]))
        with self.named_in_errors():
            for page in paging.in_pages(given, lambda one: sum(map(len, one[1]))):
                self._plan_page(batch, page)
                done += len(page)
                self.catalog.report("Planning", done, done / total)
        return Planned(self.seal(batch, header))

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.source_name}: {error}") from None

    def _plan_page(self, batch: Batch, page: Sequence[_Given]) -> None:
        state, codec, waiting, olds = self.state, self.codec, iter(page), iter(list[Value]())

        def put(entry: Entry) -> None:
            old = next(olds)
            payload = self._one_payload(entry, None if isinstance(old, Exception) else old, next(waiting)[1])
            batch.slot(state, entry.key).set_payload(codec, payload)

        for entries in self.catalog.rows.look_up(state, [order.decode(key) for key, _ in page]):
            olds = iter(state.decode_each(codec, entries))
            batch.plan_page(entries, put)

    def _one_payload(self, entry: Entry, like: Value, sources: dict[str, int]) -> bytes:
        """The bytes to import for a key. Raises if the source gives that key two different values."""
        first: tuple[bytes, int] | None = None
        for source, line in sources.items():
            try:
                payload = self.payload(
                    source, like, entry.payload if isinstance(entry.payload, bytes) else None
                )
                self.catalog.rows.check_fits(entry.state, entry.key, payload, entry.packed)
            except UsageError as error:
                raise LineError(line, error, self.unit) from None
            except RefusedError as error:
                raise RefusedError(f"{self.unit} {line}: {error}") from None
            if first and not same_payload(self.codec, first[0], payload):
                again = f"{entry.state.name_key(entry.key)} was given another value on {self.unit} {first[1]}"
                raise LineError(line, f"{again}. Keep one.", self.unit)
            first = first or (payload, line)
        assert first is not None
        return first[0]


@dataclass(frozen=True)
class Import(Load):
    """The planner of `import` from a `file`, which sets each key in the file to the value given there."""

    unit = "line"

    file: UserFile

    @property
    def source_name(self) -> str:
        return self.file.name

    def read(self) -> Iterator[tuple[bytes, int, str]]:
        found = records.read_records(self.file, self.state.label, self.state.key, self.codec)
        for count, record in enumerate(found, 1):
            yield order.encode(record.key), record.line, record.source
            if count % paging.PAGE_ROWS == 0:
                self.catalog.report("Reading the file", count)

    def payload(self, source: str, like: Value, replacing: bytes | None) -> bytes:
        return self.codec.encode(records.read_value(source, self.codec, like), replacing)


def _by_key(spool: Spool) -> Iterator[_Given]:
    for key, group in itertools.groupby(spool, itemgetter(0)):
        sources: dict[str, int] = {}
        for _, line, source in group:
            sources.setdefault(source, line)
        yield key, sources
