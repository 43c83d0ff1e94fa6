"""`check --was` and `convert`: a release that changes a protobuf schema."""

import functools
import tempfile
from pathlib import Path

import pytest
from google.protobuf import json_format, text_format
from hypothesis import given
from hypothesis import strategies as st

import flowstate
from flowstate.flow import yson
from flowstate.values.proto import misreading
from flowstate.values.proto.conversion import NoPlaceError, convert
from flowstate.values.proto.renaming import Rules
from tests.harness import P, contents, tally

V2 = "counter/word-state-v2"
STATUS = "enum S { NONE = 0; OPEN = 1; DONE = 2; } "


@functools.cache
def message(body, syntax="proto3"):
    with tempfile.TemporaryDirectory() as folder:
        imports = 'import "google/protobuf/timestamp.proto";' if "Timestamp" in body else ""
        Path(folder, "m.proto").write_text(f'syntax = "{syntax}"; {imports} message M {{ {body} }}')
        return flowstate.load_proto(f"{folder}/m.proto:M")


def misread(old, value, new, syntax="proto3"):
    before = text_format.Parse(value, message(old, syntax)())
    return list(misreading.differences(before, message(new, syntax).FromString(before.SerializeToString())))


def converted(old, value, new, rename=None, drop=(), syntax="proto3"):
    before = yson.loads(value.encode()) if old is None else text_format.Parse(value, message(old, syntax)())
    new = message(new, syntax)
    rules = Rules.parse(rename or {}, drop, old and before.DESCRIPTOR, new.DESCRIPTOR)
    return text_format.MessageToString(convert(before, new(), rules), as_one_line=True)


@pytest.mark.parametrize(
    ("old", "value", "new", "expected"),
    [
        ("int64 a = 1;", "a: 456", "sint64 a = 1;", ["a was 456, and would read as 228"]),
        ("int32 a = 1;", "a: -5", "int64 b = 1;", []),
        ("string a = 1;", "a: 'x'", "bytes a = 1;", []),
        ("string a = 1;", "", "int32 a = 1;", []),
        ("string a = 1;", "a: 'x'", "int32 a = 1;", ['a was "x", and would read as 0']),
        ("int32 a = 1;", "a: 1", "repeated int32 a = 1;", []),
        (
            "repeated string a = 1;",
            "a: ['x', 'y']",
            "string a = 1;",
            ['a was ["x"; "y"], and would read as "y"'],
        ),
        ("int32 a = 1; int32 b = 2;", "a: 3 b: 3", "int32 a = 2; int32 b = 1;", []),
        (
            "int32 a = 1;",
            "a: 3",
            "int32 a = 2; int32 b = 1;",
            ["a was 3, and would read as 0", "b is new, and would read as 3, the value of a"],
        ),
        (
            "int32 a = 1; int32 b = 2;",
            "a: 1 b: 2",
            "oneof o { int32 a = 1; int32 b = 2; }",
            ["a was 1, and would read as 0"],
        ),
        (
            STATUS + "S s = 1;",
            "",
            "enum S { OPEN = 0; NONE = 1; } S s = 1;",
            ["s was NONE, and would read as OPEN"],
        ),
        (
            STATUS + "S s = 1;",
            "s: DONE",
            "enum S { NONE = 0; } S s = 1;",
            ["s was DONE, and would read as 2"],
        ),
        (
            "message I { int32 n = 1; } map<string, I> m = 1;",
            "m { key: 'k' value { n: -1 } }",
            "message J { uint32 n = 1; } map<string, J> m = 1;",
            ["m/k/n was -1, and would read as 4294967295"],
        ),
        ("double d = 1;", "d: nan", "double e = 1;", []),
    ],
)
def test_what_a_new_schema_misreads(old, value, new, expected):
    assert misread(old, value, new) == expected


def test_a_changed_default_is_misread_and_converted():
    old, new = (f"optional int32 a = 1 [default = {default}];" for default in (5, 7))
    assert misread(old, "", new, "proto2") == ["a was 5, and would read as 7"]
    assert converted(old, "", new, syntax="proto2") == "a: 5"


@pytest.mark.parametrize(
    ("old", "value", "new", "options", "expected"),
    [
        (
            "int32 a = 1; string b = 2;",
            "a: 1 b: 'x'",
            "bytes b = 1; repeated sint64 a = 2;",
            {},
            'b: "x" a: 1',
        ),
        (
            "int32 a = 1; int32 b = 2;",
            "a: 1 b: 2",
            "int32 a = 1; int32 b = 2;",
            {"rename": {"a": "b", "b": "a"}},
            "a: 2 b: 1",
        ),
        (
            STATUS + "repeated S s = 1;",
            "s: [OPEN, DONE]",
            "enum S { X = 0; ON = 5; } repeated S s = 1;",
            {"rename": {"s/OPEN": "ON"}, "drop": ["s/DONE"]},
            "s: ON",
        ),
        (
            "message I { int32 n = 1; } map<int32, I> m = 1;",
            "m { key: 1 value { n: 2 } }",
            "message I { double k = 3; } map<int64, I> m = 2;",
            {"rename": {"m.n": "k"}},
            "m { key: 1 value { k: 2.0 } }",
        ),
        ("message I {} I i = 1;", "i {}", "message I {} I i = 2;", {}, "i { }"),
        (
            None,
            '{b="YQ=="; f=0.1; n=#; s=OPEN}',
            STATUS + "bytes b = 1; float f = 2; S s = 3;",
            {},
            'b: "YQ==" f: 0.1 s: OPEN',
        ),
        (
            None,
            '{m={"7"=1u}; t="1970-01-01T00:00:09Z"}',
            "map<int32, int32> m = 1; google.protobuf.Timestamp t = 2;",
            {},
            "m { key: 7 value: 1 } t { seconds: 9 }",
        ),
    ],
)
def test_values_go_by_name(old, value, new, options, expected):
    assert converted(old, value, new, **options) == expected


@pytest.mark.parametrize(
    ("old", "value", "new", "cause"),
    [
        ("int32 a = 1;", "a: 1", "int32 b = 1;", '"a" has no place'),
        ("int32 a = 1;", "a: -1", "uint32 a = 1;", "does not fit its new type, uint32"),
        ("int64 a = 1;", "a: 9007199254740993", "double a = 1;", "does not fit"),
        ("double a = 1;", "a: 0.123456789012", "float a = 1;", "does not fit"),
        ("bytes a = 1;", r"a: '\xff'", "string a = 1;", "does not fit"),
        ("repeated int32 a = 1;", "a: [1, 2]", "int32 a = 1;", "2 items"),
        ("int32 a = 1; int32 b = 2;", "a: 1 b: 2", "oneof o { int32 a = 1; int32 b = 2; }", "the oneof o"),
        (STATUS + "S s = 1;", "", "enum S { OPEN = 0; } S s = 1;", '"s/NONE" has no place'),
        (None, "{a=%true}", "int32 a = 1;", "does not fit"),
        (None, "{a=1.5}", "int32 a = 1;", "does not fit"),
        (None, "{a=[1; #]}", "repeated int32 a = 1;", "does not fit"),
        (None, "{a=<unit=s>1}", "int32 a = 1;", "attributes"),
        (None, "[1]", "int32 a = 1;", "a list"),
    ],
)
def test_nothing_is_lost_in_silence(old, value, new, cause):
    with pytest.raises(NoPlaceError, match=cause):
        converted(old, value, new)


_NUMBERS = st.integers(-(2**31), 2**31 - 1)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "s": st.sampled_from(["NONE", "OPEN", "DONE"]),
            "n": _NUMBERS,
            "items": st.lists(st.fixed_dictionaries({"text": st.text()}), max_size=3),
            "counts": st.dictionaries(st.text(), _NUMBERS, max_size=3),
        },
    )
)
def test_a_conversion_there_and_back_gives_the_same_message(value):
    rest = "message I {{ string text = {}; }} S s = {}; {} n = {}; "
    rest += "repeated I items = {}; map<string, int32> counts = {};"
    old = message(STATUS + rest.format(1, 1, "int32", 2, 3, 4))
    new = message("enum S { DONE = 0; NONE = 1; OPEN = 2; } " + rest.format(2, 4, "sint64", 3, 1, 2))
    before = json_format.ParseDict(value, old())
    assert convert(convert(before, new(), Rules()), old(), Rules()) == before


@pytest.fixture
def schemas(cli, shop):
    shop.put_payload("counter", "/word-state-v2", ["a"], b"\x08\xc8\x03")
    for version, fields in {"v1": "int64 balance = 1; string note = 2;", "v2": "sint64 balance = 1;"}.items():
        cli.write(f"{version}/m.proto", f'syntax = "proto3"; message M {{ {fields} }}')
    return ("--was", "v1/m.proto:M", "--proto", "v2/m.proto:M")


def test_a_misread_field_is_not_also_called_unknown(cli, shop, schemas):
    cli.write("v2/m.proto", 'syntax = "proto3"; message M { string balance = 1; M note = 2; }')
    shop.put_payload("counter", "/word-state-v2", ["b"], b"\x12\x01x")
    found = {
        line["key"][0]: (line["problem"], line["detail"])
        for line in cli.lines("check", P, V2, *schemas, status=1)
    }
    assert found == {
        "a": ("misread", 'balance was 456, and would read as ""'),
        "b": ("misread", 'note was "x", and would not parse, so that no field has a value'),
    }


def test_each_side_of_a_conversion_and_of_its_undo_is_read_with_its_own_schema(cli, shop, schemas):
    before = contents(shop)
    run = cli.commit("convert", P, V2, *schemas, "--where", "value.balance == 456")["run"]
    assert cli.json("get", P, V2, "a", *schemas[2:]) == {"balance": "456"}
    for shown in (run, cli.commit("undo", run)["run"]):
        line = cli.json("history", shown)
        assert line["before"] == line["after"] == {"balance": "456"}
    assert contents(shop) == before


def test_a_migration_shows_its_old_values_by_the_old_schema(cli, schemas):
    script = """
        import flowstate
        Old, New = (flowstate.load_proto(f"v{number}/m.proto:M") for number in (1, 2))
        def migrate(ctx, key):
            balance = ctx.proto_state("word-state-v2", key, Old).get().balance
            ctx.proto_state("word-state-v2", key, New).set(New(balance=balance + 1))
    """
    shown = cli("migrate", P, V2, cli.write("m.py", script), *schemas[:2], "--dry-run").out
    assert "- balance = 456\n    + balance = 457" in shown


def test_a_value_with_no_place_stops_it_and_an_empty_one_is_deleted(cli, shop, schemas):
    shop.put_payload("counter", "/word-state-v2", ["only"], b"\x12\x01x")
    shop.put_payload("counter", "/word-state-v2", ["newer"], b"\x08\x01\x48\x01")
    refusal = cli("convert", P, V2, *schemas, "--commit", status=5).err
    assert '["only"]: "note"' in refusal
    assert '["newer"]: "9"' in refusal
    assert "note" in cli("convert", P, V2, *schemas, "--drop", "nite", status=2).err
    assert shop.cluster.rows_written == 0
    assert (
        "empty for 1 key" in cli("convert", P, V2, *schemas, "--drop", "note", "--drop", "9", "--commit").out
    )
    assert shop.row("counter", "/word-state-v2", "only") is None


def test_a_convert_is_known_by_its_schema_and_not_by_its_file(cli, schemas):
    cli.commit("convert", P, V2, *schemas)
    cli.write(
        "copy.proto",
        'syntax = "proto3";\n// Moved.\nmessage M {\n  string note = 2;\n  int64 balance = 1;\n}',
    )
    cli.write("v3/m.proto", 'syntax = "proto3"; message M { sint64 balance = 5; }')
    cli("convert", P, V2, "--was", "copy.proto:M", "--proto", "v3/m.proto:M", "--commit", status=3)
    assert tally(cli.commit("convert", P, V2, "--was", schemas[3], "--proto", "v3/m.proto:M")) == {
        "updated": 1
    }


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("oneof o { S s = 1; int32 n = 2; }", "s: OPEN"),
        ("optional S s = 1;", "s: OPEN"),
        ("string s = 1;", 's: "OPEN"'),
    ],
)
def test_an_enum_at_zero_keeps_its_name_in_any_shape(field, expected):
    old, new = "enum S { OPEN = 0; } S s = 1;", STATUS + field
    assert misread(old, "", new)
    assert converted(old, "", new) == expected
