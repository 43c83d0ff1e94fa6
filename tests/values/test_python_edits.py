import pickle
from datetime import datetime, timedelta, timezone

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given

from flowstate import reporting
from flowstate.errors import UsageError
from flowstate.flow import text, yson
from flowstate.flow.columns import Column
from flowstate.values.codecs import YSON
from flowstate.values.fields import FieldEdit, split_assignment
from flowstate.values.yson_codec import ColumnsCodec
from tests import strategies
from tests.values.tickets import TICKET, URL, Ticket, edited, nested

STORED = b"{u=500u;d=1.5;s=x;m={u=1u;l=[1.;2u]};t=<unit=ms>7u}"
COLUMNS = ColumnsCodec([Column("n", "uint8"), Column("d", "double"), Column("s", "utf8"), Column("a", "any")])


def with_edit(codec, payload, edit):
    value = codec.decode(payload)
    codec.edit(value, edit)
    return codec.decode(codec.encode(value))


@pytest.mark.parametrize(
    ("path", "value", "shown"),
    [
        ("u", 7, "7u"),
        ("u", 7.0, "7u"),
        ("u", None, "#"),
        ("d", 2, "2.0"),
        ("s", "[7]", '"[7]"'),
        ("s", b"\xff", '"\\xFF"'),
        ("m", {"u": 2, "l": (3, 4), "new": 5}, "{u = 2u; l = [3.0; 4u]; new = 5}"),
        ("t", 8, '<unit = "ms">8u'),
        ("new", "7", '"7"'),
    ],
)
def test_a_python_value_keeps_the_stored_type(path, value, shown):
    assert text.one_line(with_edit(YSON, STORED, FieldEdit.of(path, value))[path]) == shown


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("u", -1),
        ("u", 1.5),
        ("u", "7"),
        ("u", True),
        ("s", 7),
        ("m", {"l": ["a"]}),
        ("new", {1}),
        ("new", 2**64),
    ],
)
def test_a_python_value_that_cannot_keep_the_type_is_refused(path, value):
    with pytest.raises(UsageError, match=f"Cannot set {path}"):
        with_edit(YSON, STORED, FieldEdit.of(path, value))


@given(strategies.values)
def test_setting_a_field_to_its_own_value_changes_nothing(value):
    payload = yson.dumps({"a": value})
    assert yson.same(with_edit(YSON, payload, FieldEdit.of("a", value)), yson.loads(payload))


def test_keys_share_no_value_with_each_other_or_with_the_caller():
    items = []
    edit, first, second = FieldEdit.of("a", {"items": items}), {}, {}
    items.append(1)
    YSON.edit(first, edit)
    YSON.edit(first, FieldEdit.of("a/items/end", 2))
    YSON.edit(second, pickle.loads(pickle.dumps(edit)))
    assert (first, second) == ({"a": {"items": [2]}}, {"a": {"items": []}})


def test_a_column_gives_a_python_value_its_type():
    for path, value, shown in (("n", 7.0, "7u"), ("d", 2, "2.0"), ("s", "7", '"7"'), ("a", [2], "[2u]")):
        assert text.one_line(with_edit(COLUMNS, b"{a=[1u]}", FieldEdit.of(path, value))[path]) == shown
    assert with_edit(COLUMNS, b"{n=1u}", FieldEdit.of("n", None)) == {}
    with pytest.raises(UsageError, match="uint8"):
        with_edit(COLUMNS, b"", FieldEdit.of("n", "7"))


@pytest.mark.parametrize(
    ("path", "value", "shown"),
    [
        ("stage", "DONE", "DONE"),
        ("stage", 2, "DONE"),
        ("body", '"7"', '"7"'),
        ("blob", b"\xff", "/w=="),
        ("limit", 2, 2.0),
        ("past", ("OPEN", 2), ["OPEN", "DONE"]),
        ("scores", {3: 1}, {"3": 1.0}),
        (
            "parent",
            {"links": {"k": {"blob": b"a"}}, "parent": {}},
            {"links": {"k": {"blob": "YQ=="}}, "parent": {}},
        ),
        ("copies", [Ticket(body="a")], [{"body": "a"}]),
        ("parts", Ticket(parts=["a"]).parts, ["a"]),
        ("labels", Ticket(labels={"a": "b"}).labels, {"a": "b"}),
        ("extra", Ticket(body="a"), {"@type": URL, "body": "a"}),
        ("due", datetime(2031, 5, 6, 2, tzinfo=timezone(timedelta(hours=2))), "2031-05-06T00:00:00Z"),
        ("due", Timestamp(seconds=1), "1970-01-01T00:00:01Z"),
        ("wait", timedelta(seconds=1.5), "1.500s"),
        ("code", "7", "7"),
        ("notes", {"a": [None]}, {"a": [None]}),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_protobuf_field_takes_a_python_value(path, value, shown):
    assert TICKET.view(TICKET.decode(edited(b"", FieldEdit.of(path, value)))) == {path: shown}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("serial_number", "7"),
        ("serial_number", True),
        ("serial_number", 2.0**60),
        ("serial_number", None),
        ("stage", "2"),
        ("stage", 9),
        ("body", 7),
        ("limit", 1e39),
        ("parts", "ab"),
        ("labels", {"a": "x", b"a": "y"}),
        ("parent", {"queue": 1, "agent": "a"}),
        ("parent", Timestamp()),
        ("due", datetime(2031, 5, 6)),
        ("due", "2031-05-06T00:00:00Z"),
    ],
)
def test_a_protobuf_field_refuses_a_value_of_another_type(path, value):
    with pytest.raises(UsageError, match=f"Cannot set {path}"):
        edited(b"", FieldEdit.of(path, value))


def test_a_stored_message_given_back_does_not_double_its_unknown_fields():
    payload = nested(8, b"\x98\x06\x07")
    assert edited(payload, FieldEdit.of("parent", TICKET.decode(payload).parent)) == payload


def test_an_assignment_is_split_at_its_first_bare_equals_sign():
    assert split_assignment("a\\=b/c=d=e") == ("a\\=b/c", "d=e")


def test_an_error_speaks_of_arguments_or_of_options():
    edit = FieldEdit.from_text("u", "x")
    with pytest.raises(UsageError, match="unset="):
        with_edit(YSON, STORED, edit)
    with reporting.to_command_line(print), pytest.raises(UsageError, match="--unset"):
        with_edit(YSON, STORED, edit)
