from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.column_types import ColumnType
from flowstate.flow.columns import Column
from flowstate.values.fields import FieldEdit
from flowstate.values.inputs import Text, payload_of
from flowstate.values.yson_codec import ColumnsCodec
from tests import strategies

TYPES = {
    "list": "{type_name=list;item=uint8}",
    "struct": "{type_name=struct;members=[{name=n;type=date};{name=s;type={type_name=optional;item=utf8}}]}",
    "tuple": "{type_name=tuple;elements=[{type=double};{type=bool}]}",
    "dict": "{type_name=dict;key=string;value=uint64}",
    "variant": "{type_name=variant;elements=[{type=uint8};{type=int8}]}",
    "named variant": "{type_name=variant;members=[{name=a;type=uuid};{name=b;type=null}]}",
    "optional": "{type_name=optional;item=uint8}",
    "tagged": "{type_name=tagged;tag=t;item={type_name=list;item=yson}}",
    "decimal": "{type_name=decimal;precision=5;scale=4}",
    "prices": "{type_name=dict;key=uuid;value={type_name=optional;item={type_name=decimal;precision=3;scale=2}}}",
}
SPELLED = "64636261-6665-6867-696a-6b6c6d6e6f70"


def column(name):
    item = yson.loads(TYPES.get(name, name).encode())
    parsed = Column.parse({"name": "c", "type_v3": {"type_name": "optional", "item": item}})
    return Column.parse(yson.loads(yson.dumps(parsed.describe())))


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("list", "[1; 2u]", "[1u; 2u]"),
        ("struct", "{n=49672}", "{n = 49672u; s = #}"),
        ("tuple", "[1; %true]", "[1.0; %true]"),
        ("dict", "[[a; 1]]", '[["a"; 1u]]'),
        ("variant", "[0u; 1]", "[0; 1u]"),
        ("named variant", f'[a; "{SPELLED}"]', '["a"; "abcdefghijklmnop"]'),
        ("optional", "[#]", "[#]"),
        ("optional", "[1]", "[1u]"),
        ("tagged", "[<a=1>#]", "[<a = 1>#]"),
        ("decimal", '"3.1415"', '"\\x80\\x00z\\xB7"'),
        ("decimal", "-2.7182", '"\\x7F\\xFF\\x95\\xD2"'),
        ("decimal", "nan", '"\\xFF\\xFF\\xFF\\xFF"'),
        ("date32", "-53375809", "-53375809"),
        ("interval64", "9223339708800000000", "9223339708800000000"),
        ("json", '"[1]"', '"[1]"'),
    ],
)
def test_a_value_takes_its_columns_type(name, given, stored):
    assert text.one_line(column(name).convert(yson.loads(given.encode()))) == stored
    assert text.one_line(column(name).convert(yson.loads(stored.encode()))) == stored


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("list", "[1; 256]", "at c/1: 256"),
        ("list", "[#]", "uint8"),
        ("list", "[<a=1>1]", "attributes"),
        ("struct", "{s=a}", 'lacks the member "n"'),
        ("struct", "{n=1; x=1}", "members"),
        ("struct", '{n=1; s="\\xFF"}', "UTF-8"),
        ("tuple", "[1.]", "length"),
        ("dict", "{a=1}", "pairs"),
        ("variant", "[2; 1]", "alternative"),
        ("named variant", "[b; 1]", "null"),
        ("optional", "1", "tuple|optional"),
        ("decimal", '"10.0"', "5 digits"),
        ("decimal", "0.00001", "4 of them"),
        ("date", "20260101", "days since 1970"),
        ("datetime", "4291747200", "seconds"),
        ("date32", "53375808", "days"),
        ("uuid", '"61626364-65666768-696a6b6c-6d6e6f70"', "uuid"),
        ("json", '"{oops"', "JSON"),
        ("json", "NaN", "JSON"),
    ],
)
def test_a_value_that_a_column_cannot_hold_is_refused(name, given, cause):
    with pytest.raises(UsageError, match=cause):
        column(name).convert(yson.loads(given.encode()))


@given(st.sampled_from([*TYPES, "uuid", "json", "date", "float"]), strategies.values)
def test_any_value_is_refused_or_becomes_one_that_stays_as_it_is(name, value):
    try:
        stored = column(name).convert(value)
    except UsageError as error:
        assert 'Column "c"' in str(error)
    else:
        assert yson.same(column(name).convert(stored), stored)
        assert yson.same(column(name).convert(column(name).value_type.readable(stored)), stored)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("uuid", f'"{SPELLED}"'),
        ("named variant", f'["a"; "{SPELLED}"]'),
        ("{type_name=struct;members=[{name=id;type=uuid}]}", f'{{id = "{SPELLED}"}}'),
        ("prices", f'[["{SPELLED}"; "1.50"]; ["{SPELLED}"; #]]'),
        *(("decimal", f'"{number}"') for number in ("3.1415", "-0.0001", "0.0000", "nan", "inf", "-inf")),
    ],
)
def test_a_uuid_or_a_decimal_is_shown_in_its_usual_spelling(name, shown):
    stored = column(name).convert(yson.loads(shown.encode()))
    assert text.one_line(column(name).value_type.readable(stored)) == shown != text.one_line(stored)


@given(st.sampled_from(["uuid", "decimal", "named variant", "prices"]), strategies.values)
def test_a_cell_that_does_not_fit_its_column_can_still_be_shown(name, value):
    assert yson.kind(column(name).value_type.readable(value)) == yson.kind(value)


@given(st.data(), st.sampled_from([1, 9, 10, 18, 19, 38, 39, 76]))
def test_a_shown_decimal_keeps_every_digit(data, precision):
    digits = data.draw(st.integers(1 - 10**precision, 10**precision - 1))
    scale = data.draw(st.integers(0, precision))
    own, number = ColumnType("decimal", precision=precision, scale=scale), Decimal(f"{digits}e-{scale}")
    shown = own.readable(own.convert(number))
    assert Decimal(shown) == number and yson.same(own.convert(shown), own.convert(number))


@given(st.integers(-99_999, 99_999))
def test_a_decimal_is_its_digits_with_the_top_bit_inverted(digits):
    stored = column("decimal").convert(Decimal(digits).scaleb(-4))
    assert yson.to_bytes(stored) == (digits + 2**31).to_bytes(4, "big")


@pytest.mark.parametrize(
    ("name", "edit", "stored"),
    [
        ("struct", FieldEdit.assign("c/s=007"), '{n = 1u; s = "007"}'),
        ("struct", FieldEdit.of("c", {"n": 2, "s": "a"}), '{n = 2u; s = "a"}'),
        ("uuid", FieldEdit.of("c", UUID(SPELLED)), '"abcdefghijklmnop"'),
        ("decimal", FieldEdit.assign("c=3.1415"), '"\\x80\\x00z\\xB7"'),
    ],
)
def test_a_field_edit_takes_the_declared_type(name, edit, stored):
    codec, row = ColumnsCodec([column(name)]), {"c": {"n": 1, "s": None}}
    codec.edit(row, edit)
    assert text.one_line(codec.decode(codec.encode(row))["c"]) == stored


def test_json_may_choose_another_alternative():
    codec = ColumnsCodec([column("variant")])
    assert codec.decode(payload_of(Text(b'{"c": [1, -1]}'), codec, b"{c=[0;1u]}")) == {"c": [1, -1]}


@pytest.mark.parametrize("type_name", ["any", "list", "decimal"])
def test_a_description_with_no_type_v3_takes_any_value(type_name):
    assert Column.parse({"name": "c", "type": type_name, "required": False}).convert(["a"]) == ["a"]


def test_a_description_from_an_older_snapshot_equals_the_tables_own():
    old = {"name": "c", "type": "any", "required": False}
    assert Column.parse(old) == Column.parse(old | {"type_v3": yson.loads(TYPES["list"].encode())})
