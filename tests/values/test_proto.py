import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import RefusedError, UsageError
from flowstate.values import codecs, guess, inputs
from flowstate.values.codec import same_payload
from flowstate.values.codecs import CodecChoice
from flowstate.values.fields import FieldEdit
from flowstate.values.inputs import Text, payload_of
from tests.harness import PROFILE, P
from tests.shop import DATA

ORDER = CodecChoice("proto", "order.proto:shop.Order", base=DATA).codec
UNKNOWN = b"\x98\x06\x07"
ITEM = b"\n\x01a" + UNKNOWN
URL = b"type.googleapis.com/shop.Item"


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


WITH_UNKNOWN = {
    "top": UNKNOWN,
    "child": field(4, ITEM),
    "repeated": field(2, ITEM),
    "map": field(9, b"\x08\x01" + field(2, ITEM)),
    "any": field(5, field(1, URL) + field(2, ITEM)),
}


def edited(payload, *arguments):
    message = ORDER.decode(payload)
    for argument in arguments:
        ORDER.edit(message, FieldEdit.assign(argument) if "=" in argument else FieldEdit.unset(argument))
    return message


@given(
    st.text(),
    st.binary(),
    st.dictionaries(st.text(), st.integers(-9, 9)),
    st.sampled_from([None, "json", "yson", "hex"]),
)
def test_what_is_printed_reads_back_unchanged(name, blob, counts, form):
    payload = ORDER.encode(type(ORDER.decode(b""))(gift={"name": name}, blob=blob, counts=counts))
    assert same_payload(ORDER, payload_of(inputs.render(ORDER, payload, form), ORDER, payload), payload)


@pytest.mark.parametrize("form", [None, "json"])
@pytest.mark.parametrize("place", WITH_UNKNOWN)
def test_unknown_fields_survive_a_whole_value(place, form):
    payload = WITH_UNKNOWN[place]
    shown = inputs.render(ORDER, b"\x08\x01" + payload, form)
    assert payload_of(shown, ORDER, payload) == b"\x08\x01" + payload
    assert "99 = 7" in ORDER.text(ORDER.decode(payload))


@pytest.mark.parametrize("place", ["child", "repeated", "map", "any"])
def test_an_edit_that_leaves_no_place_for_unknown_fields_is_refused(place):
    with pytest.raises(RefusedError, match='format="hex"'):
        payload_of(Text(b'items { name: "b" }'), ORDER, WITH_UNKNOWN[place])


def test_a_field_edit_inside_a_list_keeps_unknown_fields():
    assert ORDER.encode(edited(WITH_UNKNOWN["repeated"], "items.0.name=b")) == field(2, b"\n\x01b" + UNKNOWN)


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (["status=PAID"], {"status": "PAID"}),
        (["gift.name=007"], {"gift": {"name": "007"}}),
        (['gift={name: "x"}'], {"gift": {"name": "x"}}),
        (["items/end/name=a", 'items/end={"name": "b"}', "items/0"], {"items": [{"name": "b"}]}),
        (["counts/a.b=-1", "counts/c=1", "counts/c"], {"counts": {"a.b": "-1"}}),
        (["slots.3.name=x"], {"slots": {"3": {"name": "x"}}}),
        (['tags=["a"]', "tags/end=b"], {"tags": ["a", "b"]}),
        (["at=2030-01-01T00:00:00Z"], {"at": "2030-01-01T00:00:00Z"}),
        (["gift.name"], {}),
    ],
)
def test_field_edits(arguments, result):
    assert ORDER.view(edited(b"", *arguments)) == result


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("stats=1", "status"), ("status=PAYD", "PAID"), ("tags=a", "tags/end"), ("counts/a=x", "integer")],
)
def test_a_wrong_field_edit_names_its_cause(argument, cause):
    with pytest.raises(UsageError, match=cause):
        edited(b"", argument)


@pytest.mark.parametrize("data", [b"", b"[]", b'""', b"null", b"# just a comment"])
def test_only_an_empty_object_is_an_empty_message(data):
    assert payload_of(Text(b"{}"), ORDER) == b""
    with pytest.raises(UsageError):
        payload_of(Text(data), ORDER)


def test_every_way_to_name_a_class(cli):
    cli.write(
        "protos/ways.proto", 'syntax = "proto3"; package w; message Outer { message Inner { int32 n = 1; } }'
    )
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", "--python_out=.", "-oall.pb", "ways.proto"],
        check=True,
    )
    for source in (
        "ways_pb2:Outer.Inner",
        "ways_pb2.py:Outer.Inner",
        "all.pb:w.Outer.Inner",
        "protos/ways.proto:Inner",
    ):
        assert CodecChoice("proto", source).codec.decode(b"\x08\x05").n == 5


def test_imports_are_found_through_include_folders(cli):
    cli.write("a/top.proto", 'syntax = "proto3"; import "base.proto"; message Top { Base base = 1; }')
    cli.write("b/base.proto", 'syntax = "proto3"; message Base { int32 n = 1; }')
    with pytest.raises(UsageError, match="include="):
        CodecChoice("proto", "a/top.proto:Top").codec.decode(b"")
    assert CodecChoice("proto", "a/top.proto:Top", (Path("b"),)).codec.decode(b"\n\x02\x08\x05").base.n == 5


def test_a_codec_comes_back_from_its_description():
    assert codecs.from_description(ORDER.describe()).text(ORDER.decode(b"\x08\x01")) == "status: PAID"


@pytest.mark.parametrize(
    ("payload", "name", "value"),
    [
        (b"{a=1}", "yson", {"a": 1}),
        (field(4, ITEM), "protobuf", {"4": {"1": "a", "99": 7}}),
        (b"A\0\xff", "raw", b"A\0\xff"),
    ],
)
def test_a_payload_with_no_codec_is_guessed(payload, name, value):
    reading = guess.read(payload, None)
    assert (reading.name, reading.value, reading.is_guess) == (name, value, True)


def test_a_message_that_is_typed_as_yson_is_told_how_protobuf_text_looks(cli):
    done = cli("set", P, "counter/profile", "hello", *PROFILE, "--value", "name = Bo", status=2)
    assert "`name: value`" in done.err
