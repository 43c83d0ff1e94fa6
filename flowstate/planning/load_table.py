"""Planning `import //table`, which sets many keys from a static table with the columns that `export` writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from flowstate.errors import UsageError
from flowstate.flow import order, yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import StoredKey
from flowstate.flow.yson import Value
from flowstate.planning.load import Load
from flowstate.reading.export import layouts
from flowstate.reading.export.fields import WHOLE_VALUE, Field
from flowstate.reporting import did_you_mean, first_few, spelled, warn
from flowstate.runs.header import Header
from flowstate.states.state import StateSpec
from flowstate.storage.store import Row
from flowstate.storage.table_reader import UserTable
from flowstate.values import table_cells
from flowstate.values.codec import Codec
from flowstate.values.files.encoding import LineError

_MOST_NAMED = 100
# The spool holds text, and this encoding has a character for each byte.
_AS_TEXT = "latin-1"


@dataclass(frozen=True)
class ImportTable(Load):
    """The planner of `import` from a static `table`, which sets each row's key to the value in that row."""

    unit = "row"

    table: UserTable

    def header(self) -> Header:
        header, state = super().header(), self.state
        if self.codec.name == "yson" and not state.owns_table:
            advice = (
                f"Import a file of JSON or YSON lines, as {spelled('dump()', 'flowstate scan')} prints them."
            )
            if state.holds_bytes:
                raw, proto = spelled("raw=True", "--as raw"), spelled("proto=", "--proto")
                advice = f'Use {raw}, whose one column "value" is exact; or {proto}, if it holds protobuf.'
            raise UsageError(
                f"{state.label} is read as YSON, which has no schema, so a table cannot tell its null from an "
                f"absent field.\n{advice}"
            )
        return header

    @property
    def source_name(self) -> str:
        return self.table.name

    def read(self) -> Iterator[tuple[bytes, int, str]]:
        with self.table.open() as revision:
            with self.named_in_errors():
                columns, number = _Columns(self.state, self.codec, revision.columns), 0
            if columns.cleared:
                warn(
                    f"{self.table.name} has no column for {first_few(columns.cleared, _MOST_NAMED)}: "
                    "what has none is cleared in each key that the table names."
                )
            for page in revision.pages():
                for row in page:
                    try:
                        key, cells = columns.key(row), yson.dumps(columns.cells(row), binary=True)
                    except UsageError as error:
                        with self.named_in_errors():
                            raise LineError(number, error, self.unit) from None
                    yield order.encode(key), number, cells.decode(_AS_TEXT)
                    number += 1
                self.catalog.report("Reading the table", number, number / revision.row_count)

    def payload(self, source: str, like: Value, replacing: bytes | None) -> bytes:
        value = self._value_of(yson.loads(source.encode(_AS_TEXT)), like)
        if replacing and like is not None and self.codec.has_schema and self.codec.same(value, like):
            return replacing  # It may lack a required field, and so could not be encoded.
        return self.codec.encode(value, replacing)

    @cached_property
    def _value_of(self) -> Callable[[Row, Value], Value]:
        """The function that builds a state's value from an imported row's cells and the value that it replaces."""
        if self.codec.has_schema:
            from flowstate.planning.load_messages import MessageReader

            return MessageReader(self.codec).read
        if self.state.owns_table:
            return partial(_external_value, {column.name: column for column in self.state.table.values})
        return _raw_value


class _Columns:
    """Matches the columns of an imported table to a state's key columns and value fields, and refuses a misfit.

    `cleared` names the fields that have no column, and so will be cleared.
    """

    def __init__(self, state: StateSpec, codec: Codec, columns: Sequence[Column]) -> None:
        self._schema = schema = state.key
        keys, values = layouts.of_keys(state), layouts.of_values(state, codec)
        fields, width = layouts.all_fields(keys, values), len(keys.fields())
        known, given = {field.name: field for field in fields}, {column.name: column for column in columns}
        # An export leaves out the computed columns. A table that has one gets it checked, as a file does.
        hashes = [schema.columns[index].name for index in schema.hashes]
        self._hashes = [name for name in hashes if name in given and name not in known]
        self._keys = [field.name for field in fields[:width]]
        value_fields = fields[width + 1 :]
        for name in given:
            if name not in known and name not in self._hashes:
                raise UsageError(f'there is no column "{name}". {did_you_mean(f"{name}", list(known))}')
        if lacking := [name for name in self._keys if name not in given]:
            raise UsageError(f"it lacks the key's {', '.join(lacking)}. Add a column of that name.")
        self._values = {
            field.name: own.name
            for field, own in zip(value_fields, values.fields(), strict=True)
            if field.name in given
        }
        if not self._values:
            names = first_few([field.name for field in value_fields], 20)
            raise UsageError(
                f"it has no value column: {names}. To remove its keys, use "
                f"{spelled('select(keys=…).plan_clear()', 'flowstate clear --keys')}."
            )
        for field in fields[:width] + value_fields:
            if field.name in given:
                table_cells.check_type(field.name, given[field.name].value_type, field.type)
        self.cleared = [path for field in value_fields for path in _missing(field, given.get(field.name))]

    def key(self, row: Row) -> StoredKey:
        schema = self._schema
        cells: list[Value] = list(map(row.get, self._keys))
        if not schema.columns:
            if yson.kind(cells[0]) != "list":
                raise UsageError(f'this state has no key schema, so "{self._keys[0]}" takes a list.')
            return schema.build(cells[0])
        by_name = dict(zip(schema.names, map(table_cells.converted, schema.given, cells), strict=True))
        return schema.build_from(by_name | {name: row.get(name) for name in self._hashes})

    def cells(self, row: Row) -> Row:
        """The cells of an imported row that make up the value and are not null, by the names of the value's fields."""
        return {field: cell for name, field in self._values.items() if (cell := row.get(name)) is not None}


def _missing(field: Field, column: Column | None) -> Iterator[str]:
    if column is None:
        yield field.name
    else:
        yield from table_cells.missing_members(field.name, column.value_type, field.type)


def _external_value(columns: dict[str, Column], cells: Row, like: Value) -> Value:
    return {name: table_cells.converted(columns[name], cell) for name, cell in cells.items()}


def _raw_value(cells: Row, like: Value) -> Value:
    cell = cells.get(WHOLE_VALUE)
    if yson.kind(cell) != "string" or yson.attributes(cell):
        raise UsageError(f"a raw value is a plain string, and this is of type {yson.kind(cell)}.")
    return yson.to_bytes(cell)
