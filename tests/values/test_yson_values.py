import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema
from flowstate.values import inputs, json_view, key_text
from flowstate.values.codec import same_payload
from flowstate.values.codecs import RAW, YSON
from flowstate.values.fields import FieldEdit
from flowstate.values.inputs import Text, payload_of
from flowstate.values.yson_codec import ColumnsCodec
from tests import strategies

FORMS = st.sampled_from([None, "yson", "json", "raw", "hex"])
COLUMNS = ColumnsCodec(
    [Column("id", "int8", required=True), Column("ratio", "float"), Column("extra", "any")]
)


@given(strategies.values, FORMS, st.booleans())
def test_what_is_printed_reads_back_unchanged(value, form, binary):
    payload = yson.dumps(value, binary)
    assert same_payload(YSON, payload_of(inputs.render(YSON, payload, form), YSON, payload), payload)


@given(st.binary(min_size=1), FORMS)
def test_raw_bytes_read_back_exactly(payload, form):
    assert payload_of(inputs.render(RAW, payload, form), RAW) == payload


@given(st.lists(strategies.values, max_size=4))
def test_the_fast_json_writer_agrees_with_the_plain_one(values):
    lines = json_view.dumps_lines(values).split(b"\n")[:-1]
    assert [repr(json.loads(line)) for line in lines] == [
        repr(json.loads(json.dumps(json_view.to_json(value)))) for value in values
    ]


def test_json_has_a_form_for_all_that_it_lacks():
    value = yson.loads(b'{"\\xFF"="\\xFE";"$a"=%nan;b=<u=ms>%true}')
    expected = {"$bytes:/w==": {"$bytes": "/g=="}, "$$a": {"$double": "nan"}}
    assert json_view.to_json(value) == expected | {"b": {"$attributes": {"u": "ms"}, "$value": True}}


def test_a_json_number_keeps_the_type_of_the_one_it_replaces():
    assert (
        payload_of(Text(b'{"u": 2, "d": 2, "l": [2, 2]}'), YSON, b"{u=1u;d=1.;l=[1u]}")
        == b'{"u"=2u;"d"=2.;"l"=[2u;2;];}'
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "blank"),
        (b"{a=1;\n b=}", "YSON at line 2, column 4"),
        (b'{"a": 1,\n "b": }', "JSON at line 2, column 7"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"a": 1, "$bytes:YQ==": 2}', "same map key"),
        (b'{"n": -1}', "uint64"),
        (b'{"n": 9007199254740993.0}', "uint64"),
        (b'{a=1;\nb="\0"}', "line 2: a NUL"),
        (b'{"x": 99999999999999999999}', "64 bits"),
        (b'{"x": NaN}', r"\$double"),
        (b'"\\ud800"', "surrogate"),
        (b"[" * 201 + b"]" * 201, "200 levels"),
        (b"[" + b"{}," * 6_000_000, "too large"),
        (b"[" * 100_000, "nests|YSON"),
        ('"да"'.encode("cp1251"), "encoding"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_input_names_its_cause(data, cause):
    with pytest.raises(UsageError, match=cause):
        payload_of(Text(data), YSON, b"{n=1u}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_value_may_be_saved_in_any_unicode_encoding(encoding):
    assert yson.loads(payload_of(Text('{a = "да"}\r\n'.encode(encoding)), YSON)) == {"a": "да"}


@pytest.mark.parametrize("value", [0, "", 0.0, {"a": [0, "\0"]}])
def test_binary_yson_is_not_taken_for_utf16(value):
    assert yson.same(yson.loads(payload_of(Text(yson.dumps(value, binary=True)), YSON)), value)


def edited(start, *arguments):
    value = yson.loads(start)
    for argument in arguments:
        YSON.edit(value, FieldEdit.assign(argument) if "=" in argument else FieldEdit.unset(argument))
    return text.one_line(value)


@pytest.mark.parametrize(
    ("start", "arguments", "result"),
    [
        (b"{n=1u}", ["n=2"], "{n = 2u}"),
        (b"{s=a}", ["s=007"], '{s = "007"}'),
        (b"{s=a}", ['s=""'], '{s = ""}'),
        (b"{d=1.5}", ["d=2"], "{d = 2.0}"),
        (b"{n=1}", ["n", "n=two words"], '{n = "two words"}'),
        (b"{l=[1;2]}", ["l/0", "l/end=3", "l/-1=4"], "{l = [2; 4]}"),
        (b"{}", ["a/b=1", "no/such"], "{a = {b = 1}}"),
        (b"{}", ["a\\/b\\=c=1"], '{"a/b=c" = 1}'),
        (b"{t=<unit=ms>7}", ["t=8", "t/@unit=s"], '{t = <unit = "s">8}'),
    ],
)
def test_field_edits(start, arguments, result):
    assert edited(start, *arguments) == result


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("m.a=1", "m/a"),
        ("n=-1", "uint64"),
        ("n=", "no value"),
        ("n = 2", "no spaces"),
        ("n+=2", "migrate"),
        ("l/5=1", "end"),
        ("n/a=1", "not a map"),
        ("m=1", "unset="),
        ("a//b=1", "path"),
    ],
)
def test_a_wrong_field_edit_names_its_cause(argument, cause):
    with pytest.raises(UsageError, match=cause):
        edited(b"{m={};n=1u;l=[]}", argument)


def test_an_external_value_is_encoded_as_the_table_will_give_it_back():
    assert yson.loads(COLUMNS.encode({"extra": None, "ratio": 0.1, "id": 1})) == {
        "id": 1,
        "ratio": 0.10000000149011612,
    }
    assert COLUMNS.encode({"id": None}) == b""


@pytest.mark.parametrize(
    ("value", "cause"), [({"id": 128}, "int8"), ({"ratio": 1}, "required"), ({"idd": 1}, '"id"'), ([], "map")]
)
def test_a_value_that_the_table_would_refuse_is_refused_first(value, cause):
    with pytest.raises(UsageError, match=cause):
        COLUMNS.encode(value)


SCHEMAS = [
    KeySchema(),
    KeySchema((Column("h", "uint64", "farm_hash(s)"), Column("s", "string"))),
    KeySchema((Column("a", "any"),)),
]


@given(
    st.sampled_from(SCHEMAS),
    strategies.keys | strategies.strings.map(lambda string: SCHEMAS[1].build([string])),
)
def test_every_printed_key_parses_back(schema, key):
    view = key_text.view(schema, key)
    for printed in (
        key_text.line(schema, key),
        json_view.dumps_lines([view]).decode(),
        yson.dumps(view).decode(),
    ):
        assert yson.same(key_text.from_text(schema, printed), key)
