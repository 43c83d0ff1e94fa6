"""`check --was` and `convert`: a release that changes a protobuf schema."""

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format
from hypothesis import given
from hypothesis import strategies as st

from flowstate.flow import yson
from flowstate.values.proto import misreading
from flowstate.values.proto.conversion import NoPlaceError, convert
from flowstate.values.proto.renaming import Rules
from tests.harness import P, contents, tally
from tests.values.schemas import message

V2 = "counter/word-state-v2"
STATUS = "enum S { NONE = 0; OPEN = 1; DONE = 2; } "
ALIASED = "enum S { option allow_alias = true; NONE = 0; BEGUN = 1; OPEN = 1; } "
MAP = "map<string, int32> m = 1;"
ENTRIES = "message E { string name = 1; int32 n = 2; } repeated E m = 1;"
SPAN = "message T { int64 seconds = 1; int32 nanos = 2; } T t = 1;"
TIME, WAIT, STRUCT, VALUE, LIST = (
    f"google.protobuf.{name} t = 1;" for name in ("Timestamp", "Duration", "Struct", "Value", "ListValue")
)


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
        (MAP, "m { key: 'b' value: 1 } m { key: 'a' value: 0 }", ENTRIES, []),
        (ENTRIES, "m { name: 'b' n: 1 } m { name: 'a' } m {}", MAP, []),
        (
            MAP,
            "m { key: 'a' value: 2 }",
            ENTRIES.replace("int32", "sint32"),
            ["m/a/value was 2, and would read as 1"],
        ),
        (
            ENTRIES,
            "m { name: 'a' n: 1 } m { name: 'a' n: 2 }",
            MAP,
            ['m was [{name = "a"; n = 1}; {name = "a"; n = 2}], and would read as ["a": 2]'],
        ),
        (ALIASED + "S s = 1;", "s: OPEN", STATUS + "S s = 1;", []),
        (
            STATUS + "repeated S s = 1;",
            "s: [NONE, OPEN, 7]",
            "enum S { A = 0; B = 1; } repeated S s = 1;",
            [],
        ),
        (
            ALIASED + "S s = 1;",
            "s: OPEN",
            "enum S { NONE = 0; BEGUN = 1; OPEN = 2; } S s = 1;",
            ["s was BEGUN or OPEN, and would read as BEGUN"],
        ),
        (
            STATUS + "S s = 1;",
            "s: OPEN",
            "enum S { NONE = 0; DONE = 1; } S s = 1;",
            ["s was OPEN, and would read as DONE"],
        ),
        (
            STATUS + "S s = 1;",
            "s: 7",
            "enum S { NONE = 0; DONE = 7; } S s = 1;",
            ["s was 7, and would read as DONE"],
        ),
        (
            "float a = 1; double b = 2;",
            "a: 0.3 b: 0.3",
            "float b = 1; double a = 2;",
            [
                "a was the float 0.30000001192092896, and would read as the double 0.3",
                "b was the double 0.3, and would read as the float 0.30000001192092896",
            ],
        ),
        (
            "string a = 1; string b = 2;",
            f"a: '{'x' * 99}1' b: '{'x' * 99}2'",
            "string a = 2; string b = 1;",
            ['a was …"1", and would read as …"2"', 'b was …"2", and would read as …"1"'],
        ),
    ],
)
def test_what_a_new_schema_misreads(old, value, new, expected):
    assert misread(old, value, new) == expected


@pytest.mark.parametrize(
    "shape", ["oneof o {{ {0} a = {1}; {0} b = {2}; }}", "optional {0} a = {1}; optional {0} b = {2};"]
)
@pytest.mark.parametrize(
    ("kind", "zero"), [("int32", "0"), ("bool", "false"), ("string", '""'), ("S", "NONE")]
)
def test_a_zero_that_moves_to_another_field_is_misread(shape, kind, zero):
    old, new = (STATUS + shape.format(kind, *numbers) for numbers in ((1, 2), (2, 1)))
    first, second = misread(old, f"a: {zero}", new)
    assert first.endswith("would read as no value")
    assert second.startswith("b was no value")
    assert misread(old, f"a: {zero}", old) == []


def test_a_map_of_messages_loses_no_field_as_a_list():
    old = message("message I { int32 n = 7; } map<int32, I> m = 1;")(m={1: {"n": 2}})
    kept, removed = (
        message(f"message I {{ {field} }} message E {{ int32 key = 1; I value = 2; }} repeated E m = 1;")
        for field in ("int32 n = 7;", "")
    )
    assert not list(misreading.differences(old, kept.FromString(old.SerializeToString())))
    assert not misreading.has_removed_fields(old, kept.DESCRIPTOR)
    assert misreading.has_removed_fields(old, removed.DESCRIPTOR)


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
        (None, '{t="1970-01-01 02:00:09+0200"}', TIME, {}, "t { seconds: 9 }"),
        ("string t = 1;", "t: '-2.5e-05s'", WAIT, {}, "t { nanos: -25000 }"),
        (SPAN, "t { seconds: 2 nanos: -5 }", WAIT, {}, "t { seconds: 1 nanos: 999999995 }"),
        (SPAN, "t { seconds: -2 nanos: 5 }", WAIT, {}, "t { seconds: -1 nanos: -999999995 }"),
        (SPAN, "t { nanos: -5 }", TIME, {}, "t { seconds: -1 nanos: 999999995 }"),
        (STATUS + "repeated S s = 1;", "s: [7, -1]", STATUS + "repeated S s = 2;", {}, "s: 7 s: -1"),
        (
            STATUS + "repeated S s = 1;",
            "s: [7, -1]",
            STATUS + "repeated S s = 2;",
            {"drop": ["s/-1"]},
            "s: 7",
        ),
        (None, "{s=7}", STATUS + "S s = 1;", {}, "s: 7"),
        (ALIASED + "S s = 1;", "s: OPEN", STATUS + "S s = 2;", {}, "s: OPEN"),
        (ALIASED + "S s = 1;", "s: OPEN", STATUS + "S s = 2;", {"rename": {"s/OPEN": "DONE"}}, "s: DONE"),
        (None, "{t=#}", VALUE, {}, "t { null_value: NULL_VALUE }"),
        (None, "{t=[a]}", LIST, {}, 't { values { string_value: "a" } }'),
        (
            None,
            "{t={a=1u; b=2}}",
            STRUCT,
            {"rename": {"t/a": "c"}, "drop": ["t/b"]},
            't { fields { key: "c" value { number_value: 1.0 } } }',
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
        (None, "{t={seconds=1700000000000}}", TIME, "out of range"),
        (WAIT, "t { seconds: -999999999999 }", "repeated " + WAIT, "out of range"),
        (SPAN, "t { nanos: 1000000000 }", WAIT, "out of range"),
        (None, '{t="2030-01-31 12:00"}', TIME, "time zone"),
        (None, '{t="1e-10s"}', WAIT, "finer"),
        (None, "{a=[1; #]}", "repeated google.protobuf.Int64Value a = 1;", "#"),
        ("google.protobuf.Int64Value a = 1;", "a { value: -1 }", "uint32 a = 1;", "does not fit"),
        (STATUS + "S s = 1;", "s: 7", "enum S { NONE = 0; DONE = 7; } S s = 1;", "would become DONE"),
        (None, "{s=2147483648}", STATUS + "S s = 1;", "does not fit"),
        (None, "{t={a={b=9007199254740993}}}", STRUCT, '"t/a/b" is 9007199254740993'),
        (None, "{t={a=%nan}}", STRUCT, "finite"),
        (None, r'{t={a="\xff"}}', STRUCT, "does not fit"),
        (None, r'{t={"\xff"=1}}', STRUCT, "does not fit"),
        (None, "{t={a=<b=1>#}}", STRUCT, "attributes"),
        (None, "{t=5}", STRUCT, "does not fit"),
    ],
)
def test_nothing_is_lost_in_silence(old, value, new, cause):
    with pytest.raises(NoPlaceError, match=cause):
        converted(old, value, new)


def test_a_closed_enum_takes_no_unlisted_number():
    with pytest.raises(NoPlaceError, match="does not fit"):
        converted(None, "{s=7}", STATUS + "optional S s = 1;", syntax="proto2")


@pytest.mark.parametrize(
    ("wrapper", "value"),
    {
        "Double": 0.1,
        "Float": 0.5,
        "Int64": -5,
        "UInt64": 2**63,
        "Int32": 0,
        "UInt32": 5,
        "Bool": True,
        "String": "я",
        "Bytes": b"\xff",
    }.items(),
)
def test_a_wrapper_becomes_its_plain_type_and_back(wrapper, value):
    fields = "optional {0} one = 1; repeated {0} many = 2; map<string, {0}> named = 3;"
    old, new = (message(fields.format(name)) for name in (f"google.protobuf.{wrapper}Value", wrapper.lower()))
    box = {"value": value}
    wrapped, plain = (
        old(one=box, many=[box], named={"k": box}),
        new(one=value, many=[value], named={"k": value}),
    )
    assert convert(wrapped, new(), Rules()) == plain
    assert convert(plain, old(), Rules()) == wrapped


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers(-(2**53), 2**53)
        | st.floats(-1e300, 1e300)
        | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
        max_leaves=8,
    )
)
def test_yson_becomes_a_struct_as_its_json_does(node):
    new = message(
        "google.protobuf.Struct s = 1; google.protobuf.Value v = 2; google.protobuf.ListValue l = 3;"
    )
    value = {"s": {"a": node}, "v": node, "l": [node]}
    stored = yson.loads(yson.dumps(value, binary=True))
    assert convert(stored, new(), Rules()) == json_format.ParseDict(value, new())


def test_a_time_in_an_any_is_checked_too():
    holder = message("google.protobuf.Any a = 2; " + TIME)
    old = text_format.Parse("t { seconds: 1700000000000 }", holder())
    old.a.Pack(old.t)
    old.ClearField("t")
    with pytest.raises(NoPlaceError, match="out of range"):
        convert(old, holder(), Rules())


def test_an_any_whose_type_only_the_old_schema_has_is_refused():
    old, new = (
        message(f"message {name} {{}} repeated google.protobuf.Any a = 1;") for name in ("Old", "New")
    )
    with pytest.raises(NoPlaceError, match=r'"a" holds a M\.Old'):
        convert(old(a=[{"type_url": "x/M.Old"}]), new(), Rules())
    opaque = [{"type_url": "x/Other", "value": b"\x08"}]
    assert convert(old(a=opaque), new(), Rules()) == new(a=opaque)


def test_an_any_is_not_kept_because_both_schemas_share_a_pool():
    pool, source = descriptor_pool.DescriptorPool(), message("google.protobuf.Any a = 1;").DESCRIPTOR.file
    for dependency in source.dependencies:
        pool.AddSerializedFile(dependency.serialized_pb)
    for package in ("post", "mail"):
        file = descriptor_pb2.FileDescriptorProto.FromString(source.serialized_pb)
        file.name, file.package = f"{package}.proto", package
        pool.Add(file)
    old, new = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("post.M", "mail.M")
    )
    with pytest.raises(NoPlaceError, match=r'"a" holds a post\.M'):
        convert(old(a={"type_url": "x/post.M"}), new(), Rules())
    assert convert(old(a={"type_url": "x/mail.M"}), new(), Rules()).a.type_url == "x/mail.M"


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
