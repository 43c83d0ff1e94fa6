"""Key schemas: which columns a user gives, which we compute, and whether a stored key fits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from flowstate import limits
from flowstate.errors import UsageError
from flowstate.flow import order, text, yson
from flowstate.flow.columns import Column
from flowstate.flow.farm_hash import farm_hash, farm_hash_each
from flowstate.flow.yson import Value
from flowstate.reporting import did_you_mean

# A list of every key column, computed ones included. A stray row may hold anything else.
StoredKey = Value

_FARM_HASH = re.compile(r"\s*farm_hash\s*\(([^()]*)\)\s*")
_HASHABLE = ("string", "int64", "uint64", "boolean")
_FULL_RANGE_TYPES = ("string", "utf8", "int64", "uint64", "double", "boolean")


class KeySchema:
    """The columns of a state's keys. With none, a key is any list: a source's keys are its connector's own."""

    # What a key is called in JSON and YSON output.
    field = "key"

    def __init__(self, columns: tuple[Column, ...] = ()) -> None:
        self.columns = columns
        self.positions = {column.name: index for index, column in enumerate(columns)}
        self.hashes = {
            index: arguments
            for index, column in enumerate(columns)
            if (arguments := self._hash_arguments(column))
        }
        self.given_positions = [index for index in range(len(columns)) if index not in self.hashes]
        self.given = [columns[index] for index in self.given_positions]
        self.names = [column.name for column in self.given]
        self.uncomputed = [column for column in self.given if column.expression]
        self.has_untyped_values = not columns or any(column.kind == "any" for column in columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeySchema) and self._signature == other._signature

    def __hash__(self) -> int:
        return hash(self._signature)

    def __str__(self) -> str:
        return (
            f"({', '.join(f'{column.name}: {column.expression or column.type}' for column in self.columns)})"
        )

    @cached_property
    def _signature(self) -> tuple[tuple[str, str, str], ...]:
        return tuple(
            (column.name, column.kind, column.expression.replace(" ", "")) for column in self.columns
        )

    def _hash_arguments(self, column: Column) -> list[int]:
        """The positions of the key columns that a hash column is computed from; none if we cannot compute it."""
        call = _FARM_HASH.fullmatch(column.expression)
        names = [name.strip().strip("[]`") for name in call[1].split(",")] if call else []
        usable = {other.name for other in self.columns if other.kind in _HASHABLE and not other.expression}
        return [self.positions[name] for name in names] if usable.issuperset(names) else []

    def build(self, values: Sequence[Value]) -> StoredKey:
        """Make a key as a table stores it from a list of column values, checking their types.

        The list may leave the hash columns out, to be computed, or give them too, to be verified.
        """
        if not self.columns:
            return check_stored(list(values))
        is_hashed = all(index < len(values) and isinstance(values[index], int) for index in self.hashes)
        if len(values) == len(self.columns) and is_hashed:
            return self.build_from(dict(zip(self.positions, values, strict=True)))
        if len(values) != len(self.given):
            raise self.wrong_length(len(values))
        return self.build_from(dict(zip(self.names, values, strict=True)))

    def build_from(self, by_name: Mapping[str, Value]) -> StoredKey:
        """Make a key as a table stores it from its values by column name. A hash is computed, and verified if given."""
        if not self.columns:
            raise UsageError("This state's keys have no named columns. Give the key as a list.")
        for name in by_name:
            if name not in self.positions:
                raise UsageError(f'The key has no column "{name}". {did_you_mean(f"{name}", self.names)}')
        if missing := [name for name in self.names if name not in by_name]:
            raise UsageError(f"The key lacks {', '.join(missing)}. Its columns are: {', '.join(self.names)}.")
        key = self.leading([column.convert(by_name[column.name]) for column in self.given])
        for index in self.hashes:
            column = self.columns[index]
            if column.name in by_name and not yson.same(column.convert(by_name[column.name]), key[index]):
                raise UsageError(
                    f'The key\'s hash is wrong: "{column.name}" is {column.expression}, which is '
                    f"{key[index]:d}u here. Leave it out, and it is computed."
                )
        return check_stored(key) if self.has_untyped_values else key

    def leading(self, values: Sequence[Value]) -> StoredKey:
        """The prefix that stored keys have if their first columns hold `values`.

        It stops at a hash that needs more columns.
        """
        return self.start(dict(zip(self.given_positions, values, strict=False)))

    def start(self, known: Mapping[int, Value]) -> StoredKey:
        """The prefix that stored keys have, given the values `known` at some column positions.

        Hashes are computed where they can be. The prefix ends before the first column that is not known.
        """
        key = []
        for index in range(len(self.columns)):
            if index in known:
                key.append(known[index])
            elif index in self.hashes and all(argument in known for argument in self.hashes[index]):
                key.append(yson.Uint64(farm_hash([known[argument] for argument in self.hashes[index]])))
            else:
                break
        return key

    def wrong_length(self, length: int) -> UsageError:
        return UsageError(
            f"The key needs one value for each of its columns ({', '.join(self.names)}), and got {length}."
        )

    def fits(self, key: StoredKey) -> bool:
        """Whether Flow could have made this key, and so will ever look it up."""
        return self.all_fit([key])

    def all_fit(self, keys: Sequence[StoredKey]) -> bool:
        if not set(map(type, keys)) <= {list}:
            return False
        if not self.columns or not keys:
            return True
        if set(map(len, keys)) != {len(self.columns)}:
            return False
        cells = list(zip(*keys, strict=True))
        return all(map(_holds, self.columns, cells)) and all(
            type(None) not in map(type, cells[index])
            and list(map(int, cells[index])) == farm_hash_each([cells[argument] for argument in arguments])
            for index, arguments in self.hashes.items()
        )

    def given_values(self, key: StoredKey) -> list[Value]:
        """The values of a stored key that a user would type: all but its hashes.

        A key of another shape is given whole.
        """
        if type(key) is not list:
            return [key]
        return [key[index] for index in self.given_positions] if len(key) == len(self.columns) > 0 else key


class PartitionKey(KeySchema):
    """The key columns of a state that is kept per partition: the hash of the partition's id, and then that id."""

    field = "partition"

    def __init__(self) -> None:
        super().__init__(
            (Column("hash", "uint64", "farm_hash(partition_id)"), Column("partition_id", "string"))
        )


def _holds(column: Column, cells: Sequence[Value]) -> bool:
    """Whether a column can hold all these cells as they are.

    Where its type has no narrower range, one cell of each Python type stands for the rest.
    """
    samples = (
        dict(zip(map(type, cells), cells, strict=True)).values()
        if column.type in _FULL_RANGE_TYPES
        else cells
    )
    try:
        return all(yson.same(column.convert(cell), cell) for cell in samples)
    except UsageError:
        return False


def check_stored(key: Value) -> StoredKey:
    """Check that a table could store a key, and return the key as it would be read back. Raises UsageError if not."""
    try:
        yson.check_depth(key, limits.CELL_DEPTH)
        yson.dumps(key)
        return order.decode(order.encode(key))
    except yson.YsonError as error:
        raise UsageError(f"This is not a valid key: {error}.") from None


class Key:
    """A state's key. Index it by column name or by position; iterating gives its values."""

    __slots__ = ("_schema", "_stored")

    def __init__(self, schema: KeySchema, stored: StoredKey) -> None:
        self._schema = schema
        self._stored = stored

    def __getitem__(self, column: str | int) -> Value:
        if not isinstance(column, str):
            return list(self)[column]
        if not _has_every_column(self._schema, self._stored):
            raise KeyError(column)
        return _native(self._stored[self._schema.positions[column]])

    def get(self, column: str, default: Value = None) -> Value:
        """The value of a column, or `default` if the key has no such column."""
        try:
            return self[column]
        except KeyError:
            return default

    def to_dict(self) -> dict[str, Value]:
        """The key by column, without the computed ones."""
        return {name: self.get(name) for name in self._schema.names}

    def __iter__(self) -> Iterator[Value]:
        return map(_native, self._schema.given_values(self._stored))

    def __len__(self) -> int:
        return len(self._schema.given_values(self._stored))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and yson.same(self._stored, other._stored)

    def __hash__(self) -> int:
        return hash(order.encode(self._stored))

    def __repr__(self) -> str:
        return f"Key({text.one_line(list(self))})"


def unwrap(key: Key) -> tuple[KeySchema, StoredKey]:
    """The schema and the stored form inside a public Key."""
    return key._schema, key._stored


def stored_key(schema: KeySchema, key: object) -> StoredKey:
    """The stored form of a user's key: a scalar, a sequence, a mapping by column, a Key, or a message with `.key`."""
    if isinstance(key, Key):
        if key._schema is schema or key._schema == schema:
            return key._stored
        if key._schema.columns and not _has_every_column(key._schema, key._stored):
            raise UsageError(
                f"The stray key {text.one_line(key._stored)} has no columns to make another key of."
            )
        return schema.build_from(key.to_dict()) if key._schema.columns else schema.build(list(key))
    if isinstance(key, Mapping):
        return schema.build_from(key)
    if isinstance(key, (list, tuple)):
        return schema.build(key)
    if hasattr(key, "key"):
        return stored_key(schema, key.key)
    if hasattr(key, "to_dict"):  # The SDK's Payload.
        return schema.build_from(key.to_dict())
    return schema.build([key])


def _has_every_column(schema: KeySchema, key: StoredKey) -> bool:
    return type(key) is list and len(key) == len(schema.columns)


def _native(value: Value) -> Value:
    return yson.to_bytes(value) if isinstance(value, yson.ByteString) else value
