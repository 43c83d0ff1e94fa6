import ast

import pytest

from flowstate.errors import UsageError
from flowstate.values.proto.codec import ProtoCodec
from tests.harness import WORDS, P
from tests.values.schemas import message
from tests.values.tickets import OPTION, TICKET, Ticket

SAMPLE = Ticket(
    serial_number=5,
    stage="OPEN",
    parts=["a", "b"],
    past=["NEW", "DONE"],
    stages={"k": "DONE"},
    labels={"city": "Oslo"},
    scores={3: 0.5},
    parent={"stage": "DONE"},
    copies=[{"stage": "OPEN"}],
    links={"k": {"stage": "DONE"}},
    due={"seconds": 60},
    wait={"seconds": 1},
    notes={"a": 1},
)


def evaluate(expression):
    function = TICKET.compile_expression(ast.parse(expression, mode="eval"))
    return function({"value": TICKET.for_expression(SAMPLE)})


@pytest.mark.parametrize(
    "expression",
    [
        'value.stage == "OPEN" == value.stage == 1 and value.stage != "DONE" and value.stage < "DONE"',
        'value.stage in {"OPEN"} and value.stage in {1} and value.stage not in ["DONE", 0]',
        'value.stage in set(["OPEN"]) and value.stage in {name for name in ["OPEN"]}',
        '(value.stage, 1) in {("OPEN", 1)} and value.stage in {"OPEN": 1}',
        '{"OPEN": 7}[value.stage] == {"OPEN": 7}.get(value.stage) == {1: 7}[value.stage]',
        '"DONE" in value.past and "OPEN" not in value.past and value.past == ["NEW", 2]',
        'set(value.past) == {"NEW", "DONE"} and {"DONE"} & set(value.past) and {"NEW"}.issubset(value.past)',
        'value.parent.stage == value.links["k"].stage == value.stages.get("k") == "DONE"',
        'any(copy.stage == "OPEN" for copy in value.copies) and "DONE" in value.stages.values()',
    ],
)
def test_an_enum_equals_its_name_and_its_number(expression):
    assert evaluate(expression) is True


@pytest.mark.parametrize(
    "expression",
    [
        'value.HasField("parent") and not value.HasField("body") and value.WhichOneof("owner") is None',
        'len(value.parts) == 2 and "a" in value.parts and value.parts[-1:] == ["b"] and "stage" in value',
        'value.labels == {"city": "Oslo"} and "x" not in value.labels and value.labels.get("x") is None',
        'dict(value.scores) == {3: 0.5} and value.labels["x"] == "" and sorted(value.stages) == ["k"]',
        'value.serial_number * 2 + 1 == 11 and f"{value.serial_number} {value.scores[3]}" == "5 0.5"',
        "value.due.ToDatetime().year == 1970 and (value.due - value.due).seconds == 0",
        "(value.due + value.wait).second == 1 and value.stage == value.OPEN",
        'value.notes["a"] == 1 and list(value.notes) == ["a"] and bool(value.parent)',
        'value.parent == value.links["k"] != value and "Oslo" in str(value) and "a" in "cat" and 5 in range(9)',
        "len({1, 2} | {2, 3}) == 3 and {1, 2} - {2} == {1} and {1} in {frozenset([1])}",
    ],
)
def test_a_message_is_used_as_ever(expression):
    assert evaluate(expression) is True


@pytest.mark.parametrize(
    "expression",
    [
        'value.stage != "OPNE"',
        'value.stage in ("OPEN", "OPNE")',
        'value.stage not in {"OPEN", "OPNE"}',
        '"OPNE" in value.parent.past',
        'set(value.past) & {"OPNE"}',
        '{"OPEN": 1, "OPNE": 2}.get(value.stage)',
        'value.serial_number != "5"',
        '"5" < value.serial_number',
        'value.serial_number in [5, "5"]',
        'value.serial_number in {"5"}',
        'value.scores[3] == "5"',
        '"5" in value.scores',
        'value.due.seconds == "5"',
        'value.code != "5"',
    ],
)
def test_a_comparison_that_cannot_be_meant_is_refused(expression):
    with pytest.raises(UsageError, match=r"OPNE|'5'"):
        evaluate(expression)


@pytest.mark.parametrize(
    "expression",
    [
        'flags.on == "5"',
        '"5" != flags.all[0]',
        'flags.named["k"] in ("5", "x")',
        'flags.boxed.value not in {"5"}',
        'flags.all == ["5"]',
        '"5" in flags.named.values()',
        '"5" in (flag for flag in flags.all)',
        'any(flag == "5" for flag in flags.all)',
        '(flags.on, 1) == ("5", 1)',
        'flags.n + flags.n == "5"',
        '0 < -flags.n / -2 < "5"',
        'len(flags.notes) == "5"',
        'max(flags.n * 2, 1) == "5"',
        'flags.HasField("boxed") == "5"',
    ],
)
def test_a_boolean_or_a_computed_number_never_meets_text(expression):
    with pytest.raises(UsageError, match="'5'"):
        evaluate_flags(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "flags.on is True and flags.on == True == 1 and flags.all == [True] and True in flags.all",
        "flags.n + 1 in range(10**15) and 1 < flags.n * 2 < 7 and str(flags.n + 1) == '4'",
        'flags.notes["n"] != "5" and flags.notes["s"] != 5 and "x" in list(flags.notes.values())',
        'any(item == "x" for item in flags.notes.values()) and "x" in [flags.notes["n"]] + ["x"]',
        'column != "5" and all(item != "5" for item in [column])',
    ],
)
def test_what_has_no_declared_type_is_compared_as_python_does(expression):
    assert evaluate_flags(expression) is True


def evaluate_flags(expression):
    flags = message(
        "bool on = 1; repeated bool all = 2; map<string, bool> named = 3; int32 n = 4; "
        "google.protobuf.BoolValue boxed = 5; google.protobuf.Struct notes = 6;"
    )
    codec, value = (
        ProtoCodec(flags),
        flags(on=True, all=[True], named={"k": True}, n=3, notes={"n": 1, "s": "x"}),
    )
    function = codec.compile_expression(ast.parse(expression.replace("flags", "value"), mode="eval"))
    return function({"value": codec.for_expression(value), "column": 7})


def test_in_yson_only_a_computed_number_is_never_text(cli):
    assert cli.lines("scan", P, WORDS, "--where", 'value["count"] != "3"', "--keys-only")
    assert "'4'" in cli("scan", P, WORDS, "--where", 'value["count"] + 1 != "4"', status=2).err


def test_a_wrong_name_exits_2_and_writes_nothing(cli, shop):
    for key, payload in (("a", b"\x20\x01"), ("b", b"\x20\x02")):
        shop.put_payload("counter", "/word-state-v2", [key], payload)
    where = (P, "word-state-v2", *OPTION, "--where")
    assert cli.lines("scan", *where, 'value.stage not in {"OPEN"}', "--keys-only") == [{"key": ["b"]}]
    assert 'Did you mean "OPEN"' in cli("clear", *where, 'value.stage != "OPNE"', "--commit", status=2).err
    assert shop.cluster.rows_written == 0
