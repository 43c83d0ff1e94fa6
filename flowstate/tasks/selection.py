"""Selections: the one way in which a command over many keys finds them."""

from __future__ import annotations

import contextlib
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from flowstate.errors import DecodeError, UsageError, UserCodeError
from flowstate.flow import order, yson
from flowstate.flow.keys import Key, KeySchema, StoredKey, stored_key
from flowstate.reporting import BadRows, Reporter, counted
from flowstate.states.content import Entry
from flowstate.states.meter import Meter
from flowstate.states.state import KeyRange, State
from flowstate.storage import paging
from flowstate.tasks.where import Where
from flowstate.values import key_text
from flowstate.values.codec import Codec

# An expression that raises on this many keys, and has worked on none, is itself wrong.
_HOPELESS = 20


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", f"{text}".strip())
        if match is None or int(match[1]) >= int(match[2]):
            raise UsageError(f'A shard is I/N with I from 0 to N-1, such as 0/4. Got "{text}".')
        return cls(int(match[1]), int(match[2]))

    def key_range(self, schema: KeySchema) -> KeyRange:
        """The first and last shards are open-ended, so that stray keys belong to one too."""
        if 0 not in schema.hashes:
            return KeyRange()
        lower, upper = (
            yson.Uint64(2**64 * edge // self.count) if 0 < edge < self.count else None
            for edge in (self.index, self.index + 1)
        )
        return KeyRange(lower=lower, upper=upper)

    def test(self, schema: KeySchema) -> Callable[[StoredKey], bool]:
        """With no leading hash there are no even ranges, so keys are dealt out by a checksum."""
        if 0 not in schema.hashes:
            return lambda key: zlib.crc32(order.encode(key)) % self.count == self.index
        keys = self.key_range(schema)
        lower = b"" if keys.lower is None else order.encode_prefix([keys.lower])
        upper = b"\xff" if keys.upper is None else order.encode_prefix([keys.upper])
        return lambda key: lower <= order.encode(key) < upper


class Selection:
    """Each part narrows it. `key` and `key_file` name keys, whether or not they hold a value."""

    def __init__(
        self,
        key: Key | None = None,
        key_file: str | None = None,
        prefix: Sequence[str] = (),
        where: str | None = None,
        shard: str | None = None,
    ) -> None:
        self.key = key
        self.shard = Shard() if shard is None else Shard.parse(shard)
        self._key_file = key_file
        self._prefix = prefix
        self._where = None if where is None else Where(where)
        self._listed: Callable[[], Iterator[Key]] | None = None if key is None else lambda: iter([key])
        self._resources = contextlib.ExitStack()
        self._failures = self._successes = self._absent = 0
        self._first_absent: StoredKey = None

    def close(self) -> None:
        self._resources.close()

    def pages(
        self,
        state: State,
        codec: Codec,
        bad_rows: BadRows,
        reporter: Reporter,
        pass_over: Callable[[State, list[Entry]], None] | None = None,
    ) -> Iterator[list[Entry]]:
        """In key order. `pass_over` is told of the entries that `--where` rejected for their value."""
        if self._where:
            self._where.check_names(state)
        keys, listed = self.key_range(state), self.listed_keys(state, reporter)
        tests = self._key_tests(state, keys, is_scan=listed is None)
        meter = Meter(reporter, "Reading", state.label, keys)
        if listed is None:
            pages = state.scan(keys)
        else:
            pages = (page for chunk in paging.in_pages(listed, lambda _: 0) for page in state.lookup(chunk))
        for page in pages:
            meter.advance(len(page), state.key, page[-1].key if page else None)
            for test in tests:
                page = [entry for entry in page if test(entry.key)]
            if listed is not None and (absent := [entry.key for entry in page if entry.content is None]):
                self._first_absent = self._first_absent if self._absent else absent[0]
                self._absent += len(absent)
            if self._where:
                page = self._filter(self._where, state, codec, page, bad_rows, pass_over)
            if page:
                yield page

    def warn_of_absent_keys(self, state: State, reporter: Reporter) -> None:
        """A named key with no value is often a typo."""
        if self._absent:
            others = f", and nor have {counted(self._absent - 1, 'other named key')}" * (self._absent > 1)
            reporter.warn(f"{state.name_key(self._first_absent)} has no value{others}.")

    def key_range(self, state: State) -> KeyRange:
        prefix = key_text.prefix_from_arguments(state.key, self._prefix)
        leading = state.key.leading(prefix) if state.key.columns else prefix
        return KeyRange(tuple(leading)) if prefix and leading else self.shard.key_range(state.key)

    def listed_keys(self, state: State, reporter: Reporter) -> Iterator[StoredKey] | None:
        """The named keys, each once; None if the selection is a range. A file is read only once."""
        if self._key_file is not None and self._listed is None:
            from flowstate.storage.spool import Spool
            from flowstate.values.files.records import read_records

            records = read_records(self._key_file, state.spec, None, reporter)
            spool = Spool((order.encode(record.key), 0, "") for record in records)
            self._resources.callback(spool.close)
            self._listed = lambda: (Key(state.key, order.decode(key)) for key in spool.keys())  # noqa: SIM118
        return None if self._listed is None else (stored_key(state.key, key) for key in self._listed())

    def _key_tests(self, state: State, keys: KeyRange, is_scan: bool) -> list[Callable[[StoredKey], bool]]:
        tests = []
        if prefix := key_text.prefix_from_arguments(state.key, self._prefix):
            tests.append(lambda key: yson.same(state.key.given_values(key)[: len(prefix)], prefix))
        if self.shard.count > 1 and not (is_scan and (keys.lower is not None or keys.upper is not None)):
            tests.append(self.shard.test(state.key))
        return tests

    def _filter(
        self,
        where: Where,
        state: State,
        codec: Codec,
        page: list[Entry],
        bad_rows: BadRows,
        pass_over: Callable[[State, list[Entry]], None] | None,
    ) -> list[Entry]:
        values = state.decode_each(codec, page) if where.needs_value else [None] * len(page)
        chosen: list[Entry] = []
        rejected: list[Entry] = []
        for entry, value in zip(page, values, strict=True):
            if isinstance(value, DecodeError):
                bad_rows.add(value)
            elif where.needs_value and entry.content is None:
                rejected.append(entry)
            elif (matches := self._evaluate(where, state, codec, entry, value, bad_rows)) is not None:
                (chosen if matches else rejected).append(entry)
        if pass_over and where.needs_value:
            pass_over(state, rejected)
        return chosen

    def _evaluate(
        self, where: Where, state: State, codec: Codec, entry: Entry, value: object, bad_rows: BadRows
    ) -> bool | None:
        try:
            matches = where.matches(state, codec, entry.key, value)
        except UserCodeError as error:
            self._failures += 1
            if self._failures >= _HOPELESS and not self._successes:
                raise UserCodeError(f"{error}\nIt raised on every key so far. Fix the expression.") from None
            bad_rows.add(error)
            return None
        self._successes += 1
        return matches
