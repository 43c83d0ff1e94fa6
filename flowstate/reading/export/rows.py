"""The rows of an export. They are read once into a temporary file, since their types come from all of them."""

from __future__ import annotations

import itertools
import marshal
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

import cramjam

from flowstate import cancelling
from flowstate.errors import DecodeError
from flowstate.flow import yson
from flowstate.flow.column_types import MisfitError
from flowstate.flow.yson import Value
from flowstate.reading.export import layouts
from flowstate.reading.export.fields import Columns, Field
from flowstate.reporting import BadRows, Tally, first_few, spelled, warn
from flowstate.selecting.criteria import Criteria
from flowstate.selecting.scan import Scan
from flowstate.states.catalog import Catalog
from flowstate.states.state import Entry, StateSpec
from flowstate.storage.database import Database
from flowstate.storage.store import WRITTEN_AT

Encoded = TypeVar("Encoded")

NOTHING_EXPORTED = "Nothing was exported."


class UnfitRowError(DecodeError):
    """A row decodes, but its export's columns cannot hold it."""

    cause = "that the columns cannot hold"


class TypedRows:
    """Holds an export's rows in a temporary file while it works out the columns (`fields`) whose types fit them all.

    `unknown_fields` is a warning about the first row with protobuf fields that the schema lacks. Rows that the columns
    cannot hold are reported to `misfits`.
    """

    def __init__(self, catalog: Catalog, state: StateSpec) -> None:
        self._catalog, self._state, self._codec = catalog, state, catalog.codec(state)
        self._keys = layouts.of_keys(state)
        self._values = layouts.of_values(state, self._codec)
        self._spool = Database.scratch("create table pages (data blob);")
        self.unknown_fields = ""
        self.misfits = BadRows()
        self.count = 0

    @classmethod
    def of(cls, catalog: Catalog, state: StateSpec, criteria: Criteria) -> TypedRows:
        """Read all the rows that `criteria` select in a state. Raises DecodeError if one cannot be read."""
        rows, scan = cls(catalog, state), Scan(catalog, state, criteria, stamped=True)
        rows.read(scan)
        if rows.unknown_fields:
            warn(rows.unknown_fields)
        scan.finish(NOTHING_EXPORTED)
        return rows

    def read(self, scan: Scan) -> None:
        """Read a scan's rows into the export's temporary file. The scan must give write times.

        Rows that cannot be decoded are reported to the scan's `bad_rows`.
        """
        for page in scan.pages():
            self._add([entry for entry in page.selected if entry.payload is not None], scan.bad_rows)

    @property
    def fields(self) -> list[Field]:
        return layouts.all_fields(self._keys, self._values)

    def pages(self, encode: Callable[[Columns], Encoded]) -> Iterator[Encoded]:
        """Yield the export's rows a page at a time, each page turned into columns and passed through `encode`.

        If `encode` raises MisfitError, the rows at fault are named, and an error is raised after the last page.
        """
        bad_rows, done = self.misfits, 0
        for (number,) in self._spool.execute("select rowid from pages order by rowid"):
            cancelling.check_current()
            ((data,),) = self._spool.execute("select data from pages where rowid = ?", number)
            keys, times, payloads = marshal.loads(cramjam.lz4.decompress(data))
            own, values = [*yson.loads(keys), times], self._codec.decode_each(payloads)
            try:
                encoded = encode(own + self._values.columns(values))
            except MisfitError:
                self._name_misfits(own, values, encode, bad_rows)
                if not bad_rows:
                    raise
            done += len(values)
            del own, values, payloads  # Or two pages would be held while the next is decoded.
            if not bad_rows:
                yield encoded
            self._catalog.report(f"Exporting {self._state.label}", done, done / self.count)
        bad_rows.raise_if_any(NOTHING_EXPORTED)

    def remarks(self) -> Sequence[str | Tally]:
        """Warnings about what a user may not expect of the columns. Call it after `pages`."""
        return self._values.remarks()

    def warn_of_surprises(self) -> None:
        for remark in self.remarks():
            warn(remark)

    def _add(self, entries: list[Entry], bad_rows: BadRows) -> None:
        schema, keys = self._state.key, [entry.key for entry in entries]
        values = self._state.decode_each(self._codec, entries)
        for value in values:
            if isinstance(value, DecodeError):
                bad_rows.add(value)
        for key in () if schema.all_fit(keys) else keys:
            if not schema.fits(key):
                checking = spelled("check()", "flowstate check")
                bad_rows.add(
                    self._unfit(key, f"its key does not fit {schema}. {checking} says how to remove it")
                )
        if bad_rows or not entries:
            return
        columns = [[key[index] for key in keys] for index in schema.given_positions] or [keys]
        self._keys.observe_columns(columns)
        self._values.observe(values)
        if self._codec.has_schema and not self.unknown_fields:
            self._find_unknown_fields(entries, values)
        seconds = [entry.row.get(WRITTEN_AT) if entry.row else None for entry in entries]
        times = [None if time is None else time * 10**6 for time in seconds]
        payloads: list[Value] = [entry.payload for entry in entries]
        data = marshal.dumps((yson.dumps(columns, binary=True), times, payloads))
        self._spool.execute("insert into pages values (?)", bytes(cramjam.lz4.compress(data, level=1)))
        self.count += len(entries)

    def _find_unknown_fields(self, entries: Sequence[Entry], values: Sequence[Value]) -> None:
        from flowstate.values.proto.unknown import may_be_in

        for entry in itertools.compress(entries, map(may_be_in, values, map(attrgetter("payload"), entries))):
            if unknown := self._codec.unknown_fields(self._state.decode(self._codec, entry)):
                self.unknown_fields = (
                    f"{self._state.name_key(entry.key)} has unknown fields, which the export leaves out: "
                    f"{first_few(unknown, 3)}. {spelled('check()', 'flowstate check')} lists all such keys."
                )
                return

    def _name_misfits(
        self, own: Columns, values: Sequence[Value], encode: Callable[[Columns], object], bad_rows: BadRows
    ) -> None:
        schema = self._state.key
        for *key, time, value in zip(*own, values, strict=True):
            try:
                encode([[cell] for cell in (*key, time)] + self._values.columns([value]))
            except MisfitError as error:
                bad_rows.add(self._unfit(schema.leading(key) if schema.columns else key[0], str(error)))

    def _unfit(self, key: Value, reason: str) -> UnfitRowError:
        return UnfitRowError(f"Cannot export {self._state.name_key(key)}: {reason.rstrip('.')}.")
