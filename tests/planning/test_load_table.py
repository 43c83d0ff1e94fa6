"""`import //table`, and `--keys //table`."""

import math
import os
import random
import shlex
from dataclasses import replace

import pytest
from google.protobuf import json_format, struct_pb2, timestamp_pb2, wrappers_pb2
from yt import yson

import flowstate
from flowstate.values.proto import equality, reflection
from tests import shop as sample
from tests.harness import WORDS, P, at, contents, put_word, tally, word
from tests.standin import DropConnection, schemas
from tests.values.tickets import OPTION, PLACES, Ticket

V2, TABLE, RAW = "counter/word-state-v2", "//tmp/result", ("--as", "raw")
SOURCE = f"{sample.DATA}/everything.proto:shop.Everything"
Everything, EVERYTHING = flowstate.load_proto(SOURCE), ("--proto", SOURCE)
TOTALS = {"user": "string", "day": "int64", "hits": "int64"}
UNKNOWN = b"\x98\x06\x07"
_FLOATS = [0.0, -0.0, 0.1, 1e17, -2.5, 3.0]
_SCALARS = {
    1: [0, -1, 2**31 - 1],
    2: [0, -(2**63), 2**53 + 1],
    3: [0, 2**32 - 1],
    4: [0, 1, 2**64 - 1],
    5: [*_FLOATS, math.nan, -math.inf, 5e-324],
    6: [*_FLOATS, math.nan, math.inf],
    7: [False, True],
}


def put_table(shop, columns, *rows):
    """A query's result. With a list of names for `columns`, it has no schema."""
    types = columns.items() if isinstance(columns, dict) else ()
    schema = [{"name": name, "type" if isinstance(kind, str) else "type_v3": kind} for name, kind in types]
    master, content = shop.cluster.master, [dict(zip(columns, row, strict=False)) for row in rows]
    schema = schemas.parse(yson.to_yson_type(schema, attributes={"strict": bool(schema)}))
    master.plant(TABLE, master.new_node("table", {"schema": schema}, schemas.check_rows(schema, content)))


def hits(shop):
    return {(row["user"], int(row["day"])): row["hits"] for row in shop.totals.rows.values()}


def stored(shop, key, kind=Everything):
    return kind.FromString(shop.payload("counter", "/word-state-v2", key))


def count_reads(shop):
    shop.cluster.after = hook = at("read_table", None, times=0)
    return hook


def scalar(field, chance):
    if field.enum_type:
        return chance.choice([0, 1] if field.enum_type.is_closed else [0, 1, 7, -3])
    if field.cpp_type == field.CPPTYPE_STRING:
        return chance.choice(
            [b"", b"\xff\x00", b"ok"] if field.type == field.TYPE_BYTES else ["", "é\0", "7"]
        )
    return chance.choice(_SCALARS[field.cpp_type])


def fill(message, chance, has_unknown, depth=0):
    """Give a message random values, of those that an export to a table takes."""
    name = message.DESCRIPTOR.full_name
    message.SetInParent()
    if name in reflection.TIMES:
        message.FromMicroseconds(
            chance.choice([0, 1, 10**15 + 7] + [-1_500_001] * (name == reflection.DURATION))
        )
    elif name == reflection.VALUE:
        # A null or a -0.0 can only stay: no cell tells it from an unset field, or from 0.
        nodes = [0.5, 3, 1e17, "", True, [None], {"$a": {}}] + [None, -0.0] * has_unknown
        json_format.ParseDict(chance.choice(nodes), message)
    elif name == reflection.ANY:
        message.Pack(type(message)())
    else:
        for field in reflection.all_fields(message.DESCRIPTOR):
            if chance.random() < 0.5 / (1 + depth**2):
                fill_field(message, field, chance, has_unknown, depth + 1)
    if has_unknown and chance.random() < 0.3:
        message.MergeFromString(UNKNOWN)
    return message


def fill_field(message, field, chance, *rest):
    items, item = reflection.get(message, field), reflection.item_field(field)
    for _ in range(chance.randint(1, 3)):
        if reflection.is_map(field):
            key = scalar(reflection.entry_fields(field)[0], chance)
            if item.message_type:
                fill(items[key], chance, *rest)
            else:
                items[key] = scalar(item, chance)
        elif item.message_type:
            fill(items.add() if reflection.is_repeated(field) else items, chance, *rest)
        elif reflection.is_repeated(field):
            items.append(scalar(item, chance))
        else:
            reflection.put(message, field, scalar(item, chance))


@pytest.mark.parametrize("has_unknown", [False, True])
@pytest.mark.parametrize(("kind", "option"), [(Everything, EVERYTHING), (Ticket, OPTION)])
def test_importing_an_export_changes_nothing(cli, shop, kind, option, has_unknown):
    made = {f"k{seed}": fill(kind(), random.Random(seed), has_unknown) for seed in range(150)}
    made = {key: message for key, message in made.items() if message.ByteSize()}
    for key, message in made.items():
        put_word(shop, key, message.SerializeToString(), "/word-state-v2")
    cli("export", P, V2, TABLE, *option)
    assert tally(cli.commit("import", P, V2, TABLE, *option)) == {"unchanged": len(made)}
    if not has_unknown:
        cli.commit("clear", P, V2, "--all", *option)
        assert tally(cli.commit("import", P, V2, TABLE, *option)) == {"created": len(made)}
        assert [key for key in made if not equality.same(stored(shop, key, kind), made[key])] == []


def test_only_nanoseconds_go_even_beside_unknown_fields(cli, shop):
    message = Everything(visits=[{"at": {"nanos": 1_999}}], wait={"seconds": -1, "nanos": -1_999})
    message.visits[0].MergeFromString(UNKNOWN)
    put_word(shop, "k", message.SerializeToString(), "/word-state-v2")
    assert "Nanoseconds" in cli("export", P, V2, TABLE, *EVERYTHING).err
    cli.commit("import", P, V2, TABLE, *EVERYTHING)
    message.visits[0].at.nanos, message.wait.nanos = 1_000, -1_000
    assert stored(shop, "k") == message


@pytest.mark.parametrize("place", PLACES)
def test_unknown_fields_stay_through_a_change_and_are_never_dropped(cli, shop, place):
    payload = PLACES[place][1](UNKNOWN)
    put_word(shop, "k", payload, "/word-state-v2")
    cli("export", P, V2, TABLE, *OPTION)
    node = shop.cluster.master.nodes[TABLE]
    shop.cluster.master.nodes[TABLE] = replace(node, content=(node.content[0] | {"body": "new"},))
    cli.commit("import", P, V2, TABLE, *OPTION)
    assert stored(shop, "k", Ticket) == Ticket.FromString(payload + b"\x12\x03new")
    put_table(shop, {"word": "string", "body": "string"}, ("k", "newer"))
    cli("import", P, V2, TABLE, *OPTION, "--commit", status=0 if place == "top" else 3)
    assert UNKNOWN in shop.payload("counter", "/word-state-v2", "k")


def test_a_message_that_is_one_value_comes_back(pipeline, shop):
    for message in (
        timestamp_pb2.Timestamp(seconds=5),
        struct_pb2.Value(null_value=0),
        wrappers_pb2.FloatValue(value=1),
    ):
        put_word(shop, "k", message.SerializeToString(), "/word-state-v2")
        state = pipeline.state(V2, proto=type(message))
        state.select().export(TABLE, overwrite=True)
        state.select().plan_clear().apply()
        state.plan_import(TABLE).apply()
        assert state.get("k") == message


@pytest.mark.parametrize("state", [(WORDS, *RAW), ("reader/seen", *RAW), ("visits/pages", *RAW), ("totals",)])
def test_every_kind_of_key_comes_back(cli, shop, state):
    shop.put_payload("counter", "/word-state", [None], b"\xff")
    shop.put_payload("reader", "/seen", [yson.YsonUint64(1), None, b"\xff"], b"#")
    shop.totals.put({"user": None, "day": yson.YsonUint64(0), "note": b"\xff", "extra": {"a": None}})
    name, *options = state
    before = cli("scan", P, *state, "--format", "yson").stdout
    cli("export", P, name, TABLE, *options)
    cli.commit("clear", P, *state, "--keys", TABLE)
    assert not cli.lines("scan", P, *state)
    cli.commit("import", P, name, TABLE, *options)
    assert cli("scan", P, *state, "--format", "yson").stdout == before


@pytest.mark.parametrize(
    ("state", "names_raw"), [(WORDS, True), ("ledger/balance", False), ("/cursor", False)]
)
def test_yson_is_refused(cli, state, names_raw):
    cli("export", P, state, TABLE)
    err = cli("import", P, state, TABLE, "--commit", status=2).err
    assert ("no schema" in err, "--as raw" in err) == (True, names_raw)
    assert len(cli.lines("scan", P, state, "--keys", TABLE)) == len(cli.lines("scan", P, state))


def test_a_querys_types_convert_and_what_it_lacks_is_cleared_by_name(cli, shop):
    old = Everything(blob=b"x", last={"page": "/", "depth": 1})
    put_word(shop, "k", old.SerializeToString(), "/word-state-v2")
    last = {"type_name": "struct", "members": [{"name": "at", "type": "int64"}]}
    columns = {"word": "utf8", "written_at": "string", "sum": "int64", "colour": "uint8", "last": last}
    put_table(shop, columns, ("k", "ignored", 3, yson.YsonUint64(1), {"at": -1}))
    err = cli("import", P, V2, TABLE, *EVERYTHING, "--commit").err
    assert all(name in err for name in ("blob", "last/page", "value_word", "value_written_at"))
    time = {"seconds": -1, "nanos": 999_999_000}
    assert stored(shop, "k") == Everything(sum=3, colour="GREEN", last={"at": time})


@pytest.mark.parametrize(
    "cells",
    [
        {"hash": -1},
        {"hash": 1.0},
        {"hash": True},
        {"sum": 2**53 + 1},
        {"ratio": 2**24 + 1},
        {"ratio": 1e300},
        {"value_word": b"\xff"},
        {"colour": "BLUE"},
        {"colour": 2**31},
        {"number": 1, "nothing": {}},
        {"last": ["/"]},
        {"last": {"pgae": "/"}},
        {"visits": [None]},
        {"times": ["2020-01-01T00:00:00Z"]},
        {"times": [2**62]},
        {"by_id": [[1, "RED"], [1, "GREEN"]]},
        {"by_id": {"1": "RED"}},
        {"tree": {"laef": ""}},
        {"notes": b"\xff"},
        {"word": 5, "hash": 1},
    ],
    ids=repr,
)
def test_a_wrong_value_names_its_row(cli, shop, cells):
    row = {"word": "bad"} | cells
    put_table(shop, list(row), ("fine",), row.values())
    assert f"{TABLE}: row 1: " in cli("import", P, V2, TABLE, *EVERYTHING, "--commit", status=2).err
    assert shop.cluster.rows_written == 0


@pytest.mark.parametrize(
    ("columns", "rows", "said"),
    [
        (TOTALS | {"hist": "int64"}, [], 'no column "hist"'),
        (["user", "day", "hits", "hist"], [("a", 1, 1), ("b", 1, 1, 1)], 'no column "hist"'),
        ({"user": "string", "day": "int64", "written_at": "int64"}, [], "no value column"),
        ({"user": "string", "hits": "int64"}, [], "lacks the key's day"),
        (TOTALS, [("a", -1, 1)], "row 0: "),
        (TOTALS, [("a", 1, 1), ("b", 1, 1), ("a", 1, 2)], "row 2: .* on row 0"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(pipeline, shop, columns, rows, said):
    put_table(shop, columns, *rows)
    with pytest.raises(flowstate.UsageError, match=said):
        pipeline.state("totals").plan_import(TABLE)


def test_seconds_are_never_taken_for_microseconds(cli, shop):
    put_table(shop, {"word": "string", "due": "datetime"}, ("k", yson.YsonUint64(5)))
    assert "seconds since 1970" in cli("import", P, V2, TABLE, *OPTION, "--commit", status=2).err


@pytest.mark.parametrize("path", ["//home/shop/totals", "//home/shop", "//tmp/none", f"{TABLE}[#0:#1]"])
def test_only_a_whole_static_table_is_read(cli, shop, path):
    put_table(shop, TOTALS)
    cli("import", P, "totals", path, "--commit", status=2)
    cli("clear", P, "totals", "--keys", path, "--commit", status=2)
    assert not shop.cluster.master.locks


def test_a_table_is_read_by_pages_at_one_revision_through_a_lost_reply(cli, shop, small_pages):
    put_table(shop, TOTALS, *((f"u{number}", 1, 1) for number in range(50)))
    shop.cluster.before = at("read_table", DropConnection(), skip=1)
    shop.cluster.after = reads = at("read_table", lambda: put_table(shop, TOTALS, ("u49", 1, 2)))
    assert tally(cli.commit("import", P, "totals", TABLE)) == {"created": 50}
    assert (reads.seen, hits(shop)["u49", 1]) == (3, 1)


def test_a_table_may_be_on_another_cluster_than_the_pipeline(cli, shop, monkeypatch):
    address = f"{os.environ['YT_PROXY']}:{TABLE}"
    put_table(shop, TOTALS, ("ann", 7, 10))
    cli("snapshot", P, "copy.flowstate")
    monkeypatch.delenv("YT_PROXY")
    assert tally(cli.commit("import", "copy.flowstate", "totals", address)) == {"updated": 1}
    assert cli.lines("scan", "copy.flowstate", "totals", "--keys", address)[0]["value"] == {"hits": 10}


def test_the_command_that_redoes_skipped_keys_names_the_tables_cluster(cli, shop, monkeypatch):
    proxy = os.environ["YT_PROXY"]
    put_table(shop, TOTALS, ("ann", 7, 10), ("bob", 7, 1))
    cli("import", P, "totals", TABLE, "--proxy", proxy, "--plan", "load.plan")
    cli.commit("set", P, "totals", "ann", "7", "--field", "hits=4")
    err = cli("apply", "load.plan", "--skip-conflicts", "--commit", status=4).err
    redo = shlex.split(err[err.index("flowstate import") :].splitlines()[0])
    assert f"{proxy}:{TABLE}" in redo
    cli(*[word for word in redo[1:] if word != "--commit"], "--commit")
    assert hits(shop) == {("ann", 7): 10, ("bob", 7): 1}


@pytest.mark.parametrize(
    "command",
    [("import", P, WORDS, TABLE, *RAW), ("set", P, WORDS, "--keys", TABLE, "--field", "count=9")],
    ids=["import", "keys"],
)
def test_a_write_is_caught_up_without_the_table_and_its_saved_plan_is_not(cli, shop, command):
    put_table(shop, {"word": "string", "value": "string"}, ("hello", "{count=9}"))
    shop.set_run_state("working")
    cli(*command, "--plan", "load.plan")
    assert "table" in cli("apply", "load.plan", "--restart", "--commit", status=3).err
    reads = count_reads(shop)
    shop.cluster.before = lambda request: (
        "target" in repr(request.body)
        and "stopped" in repr(request.body)
        and put_word(shop, "hello", b"{count=4}")
    )
    assert cli.commit(*command, "--restart")["caught_up"] == 1
    assert (reads.seen, word(shop, "hello")) == (1, {"count": 9})


@pytest.mark.parametrize("how", [("--jobs", "2"), ("--operation", "--jobs", "2")], ids=["jobs", "operation"])
def test_all_parts_get_their_keys_from_one_read(shared, shop, how):
    sample.add_words(shop, 20)
    put_table(shop, {"Word": "string", "why": "int64"}, *((f"w{number}", 0) for number in range(10)))
    reads = count_reads(shop)
    assert tally(shared.commit("clear", P, WORDS, "--keys", TABLE, *how)) == {"deleted": 10}
    assert reads.seen == 1


def test_some_of_the_keys_columns_select_every_key_with_them_and_allow_no_other(cli, pipeline, shop):
    before = contents(shop)
    for columns in ({"user": "string", "dya": "int64"}, {"usr": "string"}):
        put_table(shop, columns)
        cli("clear", P, "visits/pages", "--keys", TABLE, "--commit", status=2)
    put_table(shop, {"day": "int64"}, (7,), (-1,))
    assert "row 1: " in cli("clear", P, "visits/pages", "--keys", TABLE, "--commit", status=2).err
    put_table(shop, {"day": "int64"}, (7,), (None,))
    assert [list(key) for key, _ in pipeline.state("visits/pages").select(keys=TABLE)] == [["ann", 7]]
    assert len(list(pipeline.timers("visits", keys=TABLE))) == 1
    assert contents(shop) == before


def test_a_saved_move_keeps_its_table_of_keys(cli, shop):
    put_table(shop, {"word": "string"}, ("hello",))
    cli("move", P, WORDS, V2, "--keys", TABLE, "--plan", "move.plan")
    reads = count_reads(shop)
    assert tally(cli.commit("apply", "move.plan")) == {"created": 1, "deleted": 1}
    assert reads.seen == 0


def test_a_table_of_keys_selects_for_a_check_a_snapshot_and_a_restore_in_parts(cli, shop):
    sample.add_words(shop, 30)
    put_table(shop, {"word": "string"}, *((f"w{number}",) for number in range(25, 35)))
    selection = (WORDS, "--keys", TABLE, "--jobs", "2")
    assert "Checked 5 keys" in cli("check", P, *selection).err
    cli("snapshot", P, "//tmp/some", *selection)
    assert len(cli.lines("scan", "//tmp/some", WORDS)) == 5
    cli("snapshot", P, "//tmp/all", WORDS)
    for key in ("w1", "w26", "w33"):
        put_word(shop, key, b"{count=999}")
    cli.commit("restore", P, "//tmp/all", *selection)
    assert (word(shop, "w1")["count"], word(shop, "w26")["count"], word(shop, "w33")) == (999, 26, None)
