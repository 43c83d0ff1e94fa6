import base64
import json
import struct
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowstate.errors import DecodeError, UsageError
from flowstate.values import inputs
from flowstate.values.codec import same_payload
from flowstate.values.inputs import Text, payload_of
from tests.harness import P, tally
from tests.values.tickets import OPTION, PLACES, TICKET, Ticket, edited, nested

AT = (P, "counter/profile", "k")
everywhere = pytest.mark.parametrize(("path", "wrap", "wrap_json"), PLACES.values(), ids=PLACES)
BAD_STRINGS = [
    nested(2, b"caf\xe9"),
    nested(3, b"ok") + nested(3, b"\xff"),
    nested(7, nested(1, b"k") + nested(2, b"\xe9")),
    nested(7, nested(1, b"\xe9") + nested(2, b"v")) + nested(7, nested(1, b"k") + nested(2, b"v")),
    nested(9, nested(1, b"\xe9") + nested(2, b"\x08\x01")),
    nested(101, b"\xe9"),
]


def goes_back_unchanged(payload, form):
    return same_payload(TICKET, payload_of(inputs.render(TICKET, payload, form), TICKET, payload), payload)


def from_json(node, replacing=None):
    return payload_of(Text(json.dumps(node).encode()), TICKET, replacing)


@everywhere
@pytest.mark.parametrize("data", BAD_STRINGS)
def test_a_string_that_is_not_utf8_goes_back_as_text_and_has_no_json(path, wrap, wrap_json, data):
    assert goes_back_unchanged(wrap(data), None)
    with pytest.raises(DecodeError, match="no JSON form"):
        inputs.render(TICKET, wrap(data), "json")


def test_a_string_that_is_not_utf8_survives_an_edit_beside_it():
    assert payload_of(Text(b'serial_number: 1 body: "caf\\351"'), TICKET) == b"\x08\x01" + BAD_STRINGS[0]
    assert edited(BAD_STRINGS[0], "serial_number=1") == b"\x08\x01" + BAD_STRINGS[0]
    assert TICKET.view(Ticket(body="b'\\xe9'")) == {"body": "b'\\xe9'"}


@everywhere
@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ({"blob": "fragile, top!"}, "base64"),
        ({"blob": "YQ==YQ=="}, "base64"),
        ({"blob": "=="}, "base64"),
        ({"serial_number": 8.123456789012346e18}, "rounded"),
        ({"serial_number": "9007199254740993.0"}, "rounded"),
        ({"notes": {"id": [2**53 + 1]}}, "round"),
        ({"serial_number": 1, "serialNumber": 2}, "same field"),
        ({"scores": {"1": 1, "01": 2}}, "same map key"),
        ({"stage": 1.5}, "integer"),
        ({"limit": True}, "not a number"),
        ({"limit": "1e39"}, "too large"),
        ({"parent": []}, "JSON object"),
        ({"due": "2031-05-06 07:08:09"}, "zone"),
    ],
)
def test_json_that_protobuf_would_garble_is_refused(path, wrap, wrap_json, node, cause):
    with pytest.raises(UsageError, match=cause):
        from_json(wrap_json(node))
    with pytest.raises(UsageError, match=cause):
        edited(b"", f"copies={json.dumps([wrap_json(node)])}")


@given(st.binary(), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]))
def test_every_spelling_of_base64_is_read(data, encode):
    for text in (encode(data).decode(), encode(data).decode().rstrip("=\n")):
        assert TICKET.decode(from_json({"blob": text})).blob == data


@everywhere
@pytest.mark.parametrize("form", [None, "json", "yson"])
@pytest.mark.parametrize("bits", [0x7F7FFFFF, 0xFF7FFFFF, 0xFFC00001, 0x7F800001, 0xFF800000, 0x80000000])
def test_an_extreme_float_goes_back_unchanged(path, wrap, wrap_json, form, bits):
    number = struct.pack("<I", bits)
    assert goes_back_unchanged(wrap(b"\x5d" + number + nested(20, b"\x08\x01\x15" + number)), form)


@given(st.binary(min_size=4, max_size=4), st.floats(), st.sampled_from([None, "json", "yson"]))
def test_any_float_and_double_go_back_unchanged(single, double, form):
    assert goes_back_unchanged(b"\x5d" + single + b"\x61" + struct.pack("<d", double), form)


@everywhere
@pytest.mark.parametrize(
    ("old", "edit", "new"),
    [
        (b"\x20\x09", "stage=DONE", b"\x20\x02"),
        (b"\x20\x02\x20\x09", "stage=DONE", b"\x20\x02"),
        (b"\x08\x01\x20\x09", "stage", b"\x08\x01"),
        (b"\x20\x09\xf8\x01\x07", "stage=DONE", b"\x20\x02\xf8\x01\x07"),
        (b"\x20\x09", "serial_number=1", b"\x08\x01\x20\x09"),
        (b"\x28\x09", 'past=["OPEN"]', b"\x28\x01"),
        (b"\x68\x09", "agent=a", nested(14, b"a")),
        (nested(6, b"\n\x01k\x10\x09"), "stages/k=OPEN", nested(6, b"\n\x01k\x10\x01")),
    ],
)
def test_setting_an_enum_drops_its_unlisted_old_number(path, wrap, wrap_json, old, edit, new):
    assert edited(wrap(old), path + edit) == wrap(new)


def test_a_whole_value_and_a_script_drop_an_unlisted_old_number_too():
    assert from_json({"parent": {"stage": "DONE"}}, nested(8, b"\x20\x09")) == nested(8, b"\x20\x02")
    message = TICKET.decode(b"\x20\x09")
    message.stage = 2
    assert TICKET.encode(message, b"\x20\x09") == b"\x20\x02"
    assert edited(b"\x20\x02\x20\x09") == b"\x20\x02\x20\x09"


def test_unknown_fields_alone_go_back_unchanged_and_never_delete(cli, shop):
    shop.put_payload("counter", "/profile", ["k"], b"\x98\x06\x07")
    printed = cli("get", *AT, *OPTION).stdout
    assert tally(cli.commit("set", *AT, *OPTION, "--file", "-", stdin=printed)) == {"unchanged": 1}
    for text, stored in ((printed, b"\x08\x01"), (b"# note", b"\x08\x01\x98\x06\x07")):
        with pytest.raises(UsageError, match="holds only"):
            payload_of(Text(text), TICKET, stored)


@pytest.mark.parametrize(
    "cells",
    [
        {"queue": "OPEN", "agent": "a"},
        {"parent.queue": "OPEN", "parent.agent": "a"},
        {"parent": '{"body": "a"}', "parent.body": "b"},
    ],
)
def test_no_cell_of_a_row_replaces_another(cells):
    with pytest.raises(UsageError, match="row"):
        TICKET.from_cells(cells, None)


@pytest.mark.parametrize("cell", ["75001", "true", "null", '"a"', "{}", " a "])
def test_a_wrapped_string_cell_is_its_text(cell):
    assert TICKET.from_cells({"code": cell}, None).code.value == cell


def test_an_extension_is_reached_by_its_printed_name():
    payload = edited(b"", "[desk.weight]=6", "parent.[desk.remark]=x", "[desk.twins].end.body=y")
    expected = {"parent": {"[desk.remark]": "x"}, "[desk.twins]": [{"body": "y"}]}
    assert TICKET.view(TICKET.decode(payload)) == expected | {"[desk.weight]": 6}
    assert TICKET.view(TICKET.decode(edited(payload, "[desk.weight]"))) == expected
    assert "[desk.weight]" in TICKET.cell_names()


@pytest.mark.parametrize(
    "time", ["2031-05-06 07:08:09.000000001+00:00", "2031-05-06T09:08:09.000000001+0200"]
)
def test_a_time_is_read_as_exports_spell_it(time):
    for payload in (edited(b"", f"due={time}"), from_json({"due": time})):
        assert TICKET.view(TICKET.decode(payload)) == {"due": "2031-05-06T07:08:09.000000001Z"}


@pytest.mark.parametrize("source", ["all.pb:box.Box", "box_pb2:Box"])
def test_a_run_keeps_a_type_that_only_an_any_names(cli, shop, source):
    start = 'syntax = "proto3"; package box; import "google/protobuf/any.proto";'
    cli.write("box.proto", start + "message Box { int32 n = 1; google.protobuf.Any extra = 2; }")
    cli.write("stamp.proto", 'syntax = "proto3"; package box; message Stamp { string town = 1; }')
    outputs = ["-I.", "--include_imports", "-oall.pb", "--python_out=.", "box.proto", "stamp.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *outputs], check=True)
    with (cli.folder / "box_pb2.py").open("a") as module:
        module.write("import stamp_pb2\n")
    shop.put_payload(
        "counter", "/profile", ["k"], nested(2, nested(1, b"x/box.Stamp") + nested(2, b"\n\x03Ely"))
    )
    run = cli.commit("set", *AT, "--proto", source, "--field", "n=2")["run"]
    assert cli.lines("history", run)[0]["after"]["extra"]["town"] == "Ely"


def test_the_named_file_is_found_under_an_include_folder(cli):
    cli.write("api/a.proto", 'syntax = "proto3"; message A { uint64 count = 1; }')
    assert "count" in cli.json("get", P, "counter/profile", "hello", "-I", "api", "--proto", "a.proto:A")
