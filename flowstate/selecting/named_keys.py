"""The keys that a user names one by one, whole or in part, in a list, a key file or a table."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flowstate.errors import UsageError
from flowstate.flow import order
from flowstate.flow.keys import Key, KeySchema, StoredKey, check_stored
from flowstate.flow.spec import split_label
from flowstate.flow.yson import Value
from flowstate.reporting import counted, first_few, warn
from flowstate.states.internal import ANY_NAME
from flowstate.states.state import StateSpec
from flowstate.states.timer_state import NAME as TIMERS
from flowstate.storage.spool import Spool
from flowstate.values import key_text
from flowstate.values.files import records
from flowstate.values.files.key_files import KeyLine, other_header, read_key_lines
from flowstate.values.files.user_file import UserFile

# A computation and a key schema: the states that a line means the same to.
_Keying = tuple[str, KeySchema]
# What a line gives for one keying: the positions of its columns, if only some, and their values or the key.
_Named = tuple[tuple[int, ...], Value]

# A spool's key starts with its keying's number, and then says which of these it is.
_STARTS, _PARTS = 0, 1
# The text of a start that is no whole key.
_ONLY_A_START = "\0"
# In any other text, this parts a state's label from a timer's id.
_BEFORE_ID = "\n"


class NamedKeys:
    """The keys that a user has listed in `keys=`, as Python values or in a file, not yet parsed.

    Their types depend on the states' key columns, so `read_for` parses them for given states.
    """

    def __init__(self, keys: Any) -> None:
        self.source: UserFile | tuple[object, ...]
        if isinstance(keys, UserFile):
            self.source = keys
        elif isinstance(keys, os.PathLike) or hasattr(keys, "read"):
            self.source = UserFile(keys, is_reread=True)
        elif isinstance(keys, (str, bytes, Mapping, Key)) or not isinstance(keys, Iterable):
            raise UsageError(
                "keys takes a list of keys, a Path or file object for a key file, or the //path of a table. "
                "For one key, write keys=[key]."
            )
        else:
            self.source = tuple(keys)
        self._read: dict[frozenset[_Keying], KeySet] = {}

    @property
    def is_one_key(self) -> bool:
        return isinstance(self.source, tuple) and len(self.source) == 1

    def read_for(self, sources: Sequence[StateSpec], needs_names: bool) -> KeySet:
        keyings = frozenset((source.computation, source.key) for source in sources)
        if keyings not in self._read:
            self._read[keyings] = KeySet(self.source, sources, needs_names)
        return self._read[keyings]


class KeySet:
    """The keys that a user has listed, parsed by the key columns of some states, and sorted on disk.

    A line of a key file that gives only some columns stands for every key that has those values.
    """

    def __init__(
        self, source: UserFile | tuple[object, ...], sources: Sequence[StateSpec], needs_names: bool
    ) -> None:
        keyings = dict.fromkeys((state.computation, state.key) for state in sources)
        self._numbers = {keying: number for number, keying in enumerate(keyings)}
        self._labels = {state.label for state in sources}
        # For each keying, the sets of columns that lines name. Whole keys have the empty one.
        self._shapes: list[set[tuple[int, ...]]] = [set() for _ in keyings]
        self.lacking: dict[_Keying, set[str]] = {}
        self.names_states = False
        if isinstance(source, UserFile):
            self._spool = Spool(self._from_file(source, needs_names))
        else:
            self._spool = Spool(
                record
                for keying in keyings
                for key in source
                for record in self._records(keying, ((), key_text.parse(keying[1], key)), "")
            )

    def is_whole(self, state: StateSpec) -> bool:
        """Whether all the keys that the user has listed for a state are complete, with no column left out."""
        return self._shapes[self._number(state)] <= {()}

    def is_mixed(self, state: StateSpec) -> bool:
        return () in self._shapes[self._number(state)] and not self.is_whole(state)

    def is_empty(self, state: StateSpec) -> bool:
        return not self._shapes[self._number(state)]

    def starts(self, state: StateSpec) -> Iterator[StoredKey]:
        """The keys that the user has listed for a state, each once, in stored order.

        An incomplete key gives its prefix.
        """
        head = [self._number(state), _STARTS]
        keys = self._spool.keys(order.encode_prefix(head), order.encode_prefix_end(head))
        return (order.decode(key)[2] for key in keys)

    def names(self, state: StateSpec, key: StoredKey) -> bool:
        """Whether the user's list of keys selects this row.

        A line that names a state, or a timer, selects only that one.
        """
        named = [text.partition(_BEFORE_ID) for text in self.states_named(state, state.owner(key))]
        if state.is_timers:
            return any(not has_id or message_id == state.message_id(key) for _, has_id, message_id in named)
        return any(label in ("", state.label) for label, _, _ in named)

    def states_named(self, state: StateSpec, key: StoredKey) -> set[str]:
        """The names of the states for which the user has listed this key, where "" means all.

        Empty if it is not listed.
        """
        number = self._number(state)
        found = set(self._spool.texts(order.encode([number, _STARTS, key]))) - {_ONLY_A_START}
        for shape in self._shapes[number] - {()}:
            if type(key) is list and len(key) == len(state.key.columns):
                values = [key[position] for position in shape]
                texts = self._spool.texts(order.encode([number, _PARTS, list(shape), values]))
                found.update(texts if texts and state.key.fits(key) else ())
        return found

    def _number(self, state: StateSpec) -> int:
        return self._numbers[state.computation, state.key]

    def _records(self, keying: _Keying, named: _Named, label: str) -> Iterator[tuple[bytes, int, str]]:
        number, (shape, values) = self._numbers[keying], named
        self._shapes[number].add(shape)
        if not shape:
            yield order.encode([number, _STARTS, values]), 0, label
            return
        yield (
            order.encode([number, _STARTS, keying[1].start(dict(zip(shape, values, strict=True)))]),
            0,
            _ONLY_A_START,
        )
        yield order.encode([number, _PARTS, list(shape), values]), 0, label

    def _from_file(self, file: UserFile, needs_names: bool) -> Iterator[tuple[bytes, int, str]]:
        others: Counter[str] = Counter()
        first_other = 0
        for line in read_key_lines(file, [schema for _, schema in self._numbers], needs_names):
            if not (keyings := self._keyings_of(line)):
                others[line.about] += 1
                first_other = first_other or line.number
                continue
            label = "" if line.about.endswith(ANY_NAME) else line.about
            label += "" if line.message_id is None else f"{_BEFORE_ID}{line.message_id}"
            self.names_states |= bool(label)
            try:
                named = self._read_line(line, keyings)
            except UsageError:
                with file.named_in_errors(), records.at_line(line.number, line.unit):
                    raise
            for keying, found in named.items():
                yield from self._records(keying, found, label)
        if others and not any(self._shapes):
            raise UsageError(
                f"{file.name}: line {first_other}: it is about {next(iter(others))}, which is not selected."
            )
        if others:
            warn(
                f"{file.name}: leaving out {counted(others.total(), 'line')} about {first_few(sorted(others), 10)}."
            )
        for (computation, schema), number in self._numbers.items():
            for shape in self._shapes[number] - {()}:
                columns = " and ".join(schema.columns[position].name for position in shape)
                warn(
                    f"{file.name} names only {columns}, so it selects every key of {computation} with those values."
                )

    def _keyings_of(self, line: KeyLine) -> list[_Keying]:
        if not line.about:
            return list(self._numbers)
        computation, name = split_label(line.about)
        if name == ANY_NAME or self._labels & {line.about, computation + ANY_NAME, computation + TIMERS}:
            return [keying for keying in self._numbers if keying[0] == computation]
        return []

    def _read_line(self, line: KeyLine, keyings: Sequence[_Keying]) -> dict[_Keying, _Named]:
        """Parse one line of a key file by each computation's key columns that it fits.

        Raises UsageError if it fits none.
        """
        found, errors = {}, []
        for keying in keyings:
            schema = keying[1]
            if lacking := (line.columns or {}).keys() - schema.positions.keys():
                self.lacking.setdefault(keying, set()).update(lacking)
                continue
            if line.other_header and not (line.columns or {}).keys() >= set(schema.names):
                raise other_header(line.other_header, schema.names)
            try:
                found[keying] = _named(line, schema)
            except UsageError as error:
                errors.append(error)
        if not found:
            raise next(
                iter(errors), UsageError(f"no state has all the key columns {', '.join(line.columns or ())}.")
            )
        return found


def _named(line: KeyLine, schema: KeySchema) -> _Named:
    if line.columns is None:
        assert line.whole is not None
        return (), key_text.from_document(schema, line.whole)
    if line.columns.keys() >= set(schema.names):
        return (), key_text.parse(schema, line.columns)
    shape = tuple(sorted(schema.positions[name] for name in line.columns))
    columns = [schema.columns[position] for position in shape]
    return shape, check_stored(
        [key_text.column_value(column, line.columns[column.name]) for column in columns]
    )
