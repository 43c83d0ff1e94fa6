import csv
import json
import math
import os
import stat
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import flowstate
from flowstate.flow import yson
from flowstate.reading.export.spreadsheet import _Cells
from flowstate.storage import static_table
from flowstate.values import json_view
from tests import shop as sample
from tests import strategies
from tests.harness import WORDS, P, at, put_word
from tests.standin import DropConnection, YtError
from tests.values.tickets import OPTION, PLACES, Ticket

V2 = "counter/word-state-v2"
ORDER = f"{sample.DATA}/order.proto:shop.Order"
Order = flowstate.load_proto(ORDER)
TABLE = "//tmp/out"


def put(shop, *payloads):
    for number, payload in enumerate(payloads):
        data = payload if isinstance(payload, bytes) else payload.SerializeToString()
        put_word(shop, f"k{number}", data, "/word-state-v2")


def in_order(rows):
    """Without the key and the time."""
    ordered = sorted(rows, key=lambda row: row["word"])
    return [
        {name: cell for name, cell in row.items() if name not in ("word", "written_at")} for row in ordered
    ]


def arrow(pipeline, **options):
    return pipeline.state(V2, **options).select().to_arrow().read_all()


def csv_rows(name="out.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def node(shop):
    return shop.cluster.master.nodes.get(TABLE)


def types(shop):
    return {column["name"]: column["type"] for column in node(shop).attributes["schema"]}


def test_duckdb_sorts_a_protobuf_int64_as_a_number(cli, shop):
    put(shop, *(Ticket(serial_number=number) for number in (99, 500, 2**53 + 1)))
    summary = cli.json("export", P, V2, "out.parquet", *OPTION)
    assert (summary["rows"], summary["columns"][:3]) == (3, ["word", "written_at", "serial_number"])
    found = duckdb.sql("select serial_number from 'out.parquet' order by 1 desc").fetchall()
    assert found == [(2**53 + 1,), (500,), (99,)]
    assert stat.S_IMODE(Path("out.parquet").stat().st_mode) == 0o600


def test_proto3_gives_zeros_names_and_nesting(pipeline, shop):
    full = Order(status=1, items=[{"name": "a"}], counts={"y": 2, "x": 1}, gift={}, blob=b"ok", slots={5: {}})
    full.at.FromJsonString("1960-01-02T03:04:05.000006Z")
    put(shop, full, Order(status=7))
    first, second = in_order(arrow(pipeline, proto=ORDER).to_pylist())
    unset = {
        "items": [],
        "counts": [],
        "gift": None,
        "extra": None,
        "at": None,
        "blob": b"",
        "tags": [],
        "slots": [],
    }
    assert second == unset | {"status": "7"}
    assert first == unset | {
        "status": "PAID",
        "items": [{"name": "a"}],
        "counts": [("x", 1), ("y", 2)],
        "gift": {"name": ""},
        "at": datetime(1960, 1, 2, 3, 4, 5, 6, timezone.utc),
        "blob": b"ok",
        "slots": [(5, {"name": ""})],
    }


def test_losing_every_column_to_one_odd_value_is_said(cli, shop):
    put(shop, b"{a=1}", b"<odd=1>{a=2}")
    assert 'only the column "value"' in cli("export", P, V2, "out.csv").err


def test_proto2_presence_recursion_extensions_and_well_known_types(cli, pipeline, shop):
    ticket = Ticket(agent="ann", code={"value": ""}, wait={"seconds": -1, "nanos": -2_500}, limit=0.1)
    ticket.parent.parent.body = "deep"
    ticket.notes["$a"] = 1
    ticket.extra.Pack(Ticket(body="packed"))
    put(shop, ticket.SerializeToString() + b"\xa0\x06\x07")
    (row,) = in_order(arrow(pipeline, proto=Ticket).to_pylist())
    assert (row["body"], row["queue"], row["agent"], row["code"], row["[desk.weight]"]) == (
        None,
        None,
        "ann",
        "",
        7,
    )
    assert row["wait"] == -timedelta(seconds=1, microseconds=2)
    assert (json.loads(row["parent"]), json.loads(row["notes"])) == ({"parent": {"body": "deep"}}, {"$a": 1})
    assert json.loads(row["extra"])["body"] == "packed"
    assert "cut from 1 time" in cli("export", P, V2, TABLE, *OPTION).err
    assert (types(shop)["parent"], node(shop).content[0]["parent"]) == ("any", {"parent": {"body": "deep"}})
    cli("export", P, V2, "out.csv", *OPTION)
    assert (csv_rows()[0]["limit"], csv_rows()[0]["stages"], csv_rows()[0]["body"]) == ("0.1", "{}", "")


def test_a_message_that_is_one_time_is_the_column_value(pipeline, shop):
    from google.protobuf.timestamp_pb2 import Timestamp

    put(shop, Timestamp(seconds=60))
    assert in_order(arrow(pipeline, proto=Timestamp).to_pylist()) == [
        {"value": datetime.fromtimestamp(60, timezone.utc)}
    ]


@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_field_at_any_depth_gets_a_warning(cli, shop, place):
    put(shop, Ticket(body="a/b"), PLACES[place][1](b"\x98\x06\x07"))
    err = cli("export", P, V2, "out.csv", *OPTION).err
    assert '["k1"] has unknown fields' in err
    assert "99 = 7" in err


@pytest.mark.parametrize(
    ("payloads", "expected"),
    [
        (
            ["{a=1}", "{b=%true}", "{}", "#"],
            [{"a": 1, "b": None}, {"a": None, "b": True}] + [{"a": None, "b": None}] * 2,
        ),
        (["{a=9007199254740993}", "{a=0.5}"], [{"a": "9007199254740993"}, {"a": "0.5"}]),
        (["{a=-1}", "{a=18446744073709551615u}"], [{"a": "-1"}, {"a": "18446744073709551615"}]),
        (["{a=18446744073709551615u}"], [{"a": 2**64 - 1}]),
        (['{a="\\xff"}', "{a=ok}"], [{"a": b"\xff"}, {"a": b"ok"}]),
        (["{a=<b=1>2u}", "{a=3u}"], [{"a": '{"$attributes":{"b":1},"$value":2}'}, {"a": "3"}]),
        (["{a={};b=[];c=#}"], [{"a": "{}", "b": [], "c": None}]),
        (["{a=[{b=1};#;{c=[x;2]}]}"], [{"a": [{"b": 1, "c": None}, None, {"b": None, "c": ['"x"', "2"]}]}]),
        (['{a={"\\xff"=1}}'], [{"a": '{"$bytes:/w==":1}'}]),
        (["{Word=1;VALUE_word=2;n=3;N=4}"], [{"value_value_Word": 1, "VALUE_word": 2, "n": 3, "value_N": 4}]),
        (['{""=1;a={""=2}}'], [{"value_": 1, "a": '{"":2}'}]),
        (["5", "6"], [{"value": 5}, {"value": 6}]),
        (["{a=1}", "[1]"], [{"value": '{"a":1}'}, {"value": "[1]"}]),
        (
            ['{word=1;value_word=2;written_at=3;"$x"=4}'],
            [{"value_value_word": 1, "value_word": 2, "value_written_at": 3, "value_$x": 4}],
        ),
    ],
)
def test_yson_types_hold_every_value(cli, shop, payloads, expected):
    put(shop, *map(str.encode, payloads))
    cli("export", P, V2, "out.parquet")
    assert in_order(parquet.read_table("out.parquet").to_pylist()) == expected


def test_one_odd_value_in_a_late_page_decides_a_type(cli, shop, small_pages):
    sample.add_words(shop, 200)
    last = cli.lines("scan", P, WORDS)[-1]["key"][0]
    put_word(shop, last, b"{count=%nan}")
    assert "mixed types, and so JSON text or yson: count." in cli("export", P, WORDS, "out.parquet").err
    assert duckdb.sql(f"select count from 'out.parquet' where word = '{last}'").fetchall() == [
        ('{"$double":"nan"}',)
    ]


def test_maps_of_ids_and_deep_values_are_json(cli, pipeline, shop):
    ids = [{f"id{number}": 1 for number in range(count)} for count in (1000, 1001)]
    nested = {f"id{outer}": {f"{outer}.{inner}": 1 for inner in range(110)} for outer in range(100)}
    deep = yson.loads(b"[" * 40 + b"1" + b"]" * 40)
    put(shop, yson.dumps({"few": ids[0], "many": ids[1], "nested": nested, "deep": deep}))
    (row,) = arrow(pipeline).to_pylist()
    assert (row["few"], json.loads(row["many"])) == tuple(ids)
    assert str in {
        type(row["nested"]),
        *map(type, row["nested"].values() if type(row["nested"]) is dict else ()),
    }
    assert str(row["deep"]).replace("'", "") == str(deep)
    cli("export", P, V2, "out.parquet")
    cli("export", P, V2, TABLE)


def agrees(cell, value):
    """Whether an Arrow cell says all that a YSON value does."""
    if isinstance(cell, dict):
        return value.keys() <= cell.keys() and all(agrees(cell[name], value.get(name)) for name in cell)
    if isinstance(cell, list):
        return len(cell) == len(value) and all(map(agrees, cell, value))
    if isinstance(cell, str) and cell == json_view.dumps_lines([value]).decode().rstrip("\n"):
        return True
    if isinstance(cell, (str, bytes)):
        return yson.to_bytes(cell) == yson.to_bytes(value)
    return not yson.attributes(value) and (cell == value or (math.isnan(cell) and math.isnan(value)))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(strategies.values, min_size=1, max_size=3))
def test_any_yson_survives_every_format(pipeline, shop, values):
    shop.states.rows.clear()
    values = yson.loads(yson.dumps(values))
    put(shop, *(yson.dumps({"v": [value]}) for value in values))
    for target in ("out.parquet", "out.csv", TABLE):
        pipeline.state(V2).select().export(target, overwrite=True)
    rows = in_order(parquet.read_table("out.parquet").to_pylist())
    assert all(agrees(row["v"], [value]) for row, value in zip(rows, values, strict=True))
    assert [json.loads(row["v"]) for row in in_order(csv_rows())] == [
        [json_view.to_json(value)] for value in values
    ]
    assert len(node(shop).content) == len(values)


def test_an_external_state_has_its_tables_types(cli, pipeline, shop):
    pair = {"type_name": "tuple", "elements": [{"type": "int8"}, {"type": "string"}]}
    columns = {
        "small": ("uint8", yson.Uint64(5), 5, "5"),
        "on": ("date", yson.Uint64(1), date(1970, 1, 2), "1970-01-02"),
        "at": (
            "datetime",
            yson.Uint64(1),
            datetime.fromtimestamp(1, timezone.utc),
            "1970-01-01T00:00:01+00:00",
        ),
        "pair": (pair, [1, "a"], {"0": 1, "1": "a"}, '[1,"a"]'),
        "by": ({"type_name": "dict", "key": "int64", "value": "utf8"}, [[1, "a"]], [(1, "a")], '{"1":"a"}'),
        "extra": ("yson", {"a": 1}, '{"a":1}', '{"a":1}'),
    }
    only_in_files = {
        "price": (
            {"type_name": "decimal", "precision": 5, "scale": 2},
            b"\x7f\xff\xff\x6a",
            Decimal("-1.50"),
            "-1.50",
        ),
        "id": ("uuid", bytes(range(16)), *["03020100-0504-0706-0809-0a0b0c0d0e0f"] * 2),
    }

    def fill(columns):
        keys = [column for column in shop.totals.schema if "sort_order" in column]
        kinds = {name: {"type_name": "optional", "item": column[0]} for name, column in columns.items()}
        values = [{"name": name, "type_v3": kind} for name, kind in kinds.items()]
        table = shop.cluster.create_table("//home/shop/totals", keys + values)
        table.put(
            {"user": "ann", "day": yson.Uint64(7)} | {name: column[1] for name, column in columns.items()}
        )
        return kinds

    kinds = fill(columns)
    cli("export", P, "totals", TABLE)
    assert {column["name"]: column["type_v3"] for column in node(shop).attributes["schema"][3:]} == kinds
    fill(columns := columns | only_in_files)
    cli("export", P, "totals", "out.parquet")
    cli("export", P, "totals", "out.csv")
    (typed,), (text,) = parquet.read_table("out.parquet").to_pylist(), csv_rows()
    assert {name: (typed[name], text[name]) for name in columns} == {
        name: own[2:] for name, own in columns.items()
    }


def test_every_kind_of_key_and_state(pipeline, shop):
    def rows(name, **options):
        found = pipeline.state(name, **options).select().to_arrow().read_all()
        return found.drop_columns("written_at").to_pylist()

    put_word(shop, b"\xff", b"1", "/word-state-v2")
    assert rows(V2) == [{"word": b"\xff", "value": 1}]
    assert rows("seen") == [{"key": f'["{"0f" * 16}",0]', "messages": 12}]
    assert rows("/cursor") == [{"partition_id": sample.PARTITION, "at": 9}]
    assert rows("sketch", raw=True) == [{"word": "hello", "value": b"\x08\x96\x01\xff\n"}]
    assert rows("country") == [{"code": "fr", "title": "France"}]
    assert {"account": 6, "cents": 1, "open": False} in rows("ledger/balance")
    with pytest.raises(flowstate.UsageError, match="one state"):
        rows("counter/*")


def test_an_empty_selection_still_has_its_columns(cli, shop):
    for target in ("out.parquet", "out.csv", TABLE):
        assert cli.json("export", P, V2, target)["columns"] == ["word", "written_at"]
    assert parquet.read_table("out.parquet").shape == (0, 2)
    assert (csv_rows(), node(shop).content) == ([], ())


def test_a_stream_outlives_its_pipeline_and_a_snapshot_keeps_write_times(cli, shop):
    shop.put_payload("counter", "/word-state-v2", ["k"], b"1", days_ago=3)
    cli("snapshot", P, "s.flowstate")
    with flowstate.open("s.flowstate") as pipeline:
        stream = pipeline.state(V2).select(keys=["k", "absent"]).to_arrow()
    (row,) = stream.read_all().to_pylist()
    assert (datetime.now(timezone.utc) - row["written_at"]).days == 3
    assert cli.json("export", "s.flowstate", V2, TABLE)["target"].endswith(f":{TABLE}")


def test_text_stays_text_in_a_spreadsheet(cli, shop):
    texts = ["=1+1", "-5", "+1", "@зоя", "\t1", " =1", "a=1", 'x\r\n,"y']
    put(shop, *(yson.dumps({"=text": text, "n": -5, "x": -math.inf, "l": ["=1"]}) for text in texts))
    assert "15 cells got a leading '" in cli("export", P, V2, "out.csv").err
    rows = in_order(csv_rows())
    assert [row["'=text"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (rows[0]["n"], rows[0]["x"], rows[0]["l"]) == ("-5", "'-inf", '["=1"]')


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(';,\t\r\n" =+-@a', min_size=1, max_size=8), min_size=20, max_size=20))
def test_no_separator_lets_a_formula_start(cli, shop, texts):
    put(shop, *(yson.dumps({"a;=b": text, "l": [text], "z": f"{text}a"}) for text in texts))
    cli("export", P, V2, "out.csv", "--overwrite")
    for separator in ",;\t":
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    rows = in_order(csv_rows())
    assert sorted(row["a;'=b"].replace("'", "") for row in rows) == sorted(texts)
    assert sorted(json.loads(row["l"].replace("'", ""))[0] for row in rows) == sorted(texts)


def test_a_negative_number_does_not_join_the_next_cell_in_a_formula():
    cells = _Cells()
    assert [cells.first_in_line("-5", following) for following in ("ann", None, "1+f(2);")] == [
        "-5",
        "-5",
        "'-5",
    ]


@pytest.mark.parametrize("target", ["out.parquet", "out.csv", TABLE])
def test_a_bad_row_is_named_and_the_old_target_stays(cli, shop, target):
    cli("export", P, WORDS, target)
    before = node(shop) or Path(target).read_bytes()
    put_word(shop, "broken", b"{oops")
    shop.states.put(
        {"computation_id": "counter", "key": [1, "lost"], "name": "/word-state", "state": {"payload": "1"}}
    )
    put(shop, Ticket(), Ticket(due={"seconds": 2**60}))
    err = cli("export", P, WORDS, target, "--overwrite", status=5).err
    assert "broken" in err
    assert "lost" in err
    assert '["k1"]' in cli("export", P, V2, target, "--overwrite", *OPTION, status=5).err
    assert (node(shop) or Path(target).read_bytes()) == before
    assert not list(cli.folder.glob(".partial*"))


@pytest.mark.parametrize(
    ("payload", "options", "target", "reason"),
    [
        (Ticket(due={"seconds": -1}), OPTION, TABLE, "timestamp"),
        (b"{a=<b=1>2}", (), TABLE, "attributes"),
        (b"\x12\x01\xff", OPTION, TABLE, "UTF-8"),
        (b"\x12\x01\xff", OPTION, "out.parquet", '"body"'),
        (b"\x3a\x03\x0a\x01\xff", OPTION, "out.parquet", "key of a map"),
        (Ticket(extra={"type_url": "a/Gone"}), OPTION, "out.csv", "Gone"),
    ],
)
def test_a_value_that_its_column_cannot_hold_is_named(cli, shop, payload, options, target, reason):
    put(shop, payload)
    err = cli("export", P, V2, target, *options, status=5).err
    assert f'Cannot export {V2} ["k0"]' in err
    assert reason in err
    assert not node(shop)
    assert not Path(target).exists()


def test_a_wrong_target_is_refused_before_any_row_is_read(cli, shop):
    cli("export", P, WORDS, TABLE)
    cli("export", P, WORDS, "out.csv", "--read-only")
    Path("folder.csv").mkdir()
    Path("link.csv").symlink_to("out.csv")
    os.mkfifo("pipe.csv")
    shop.cluster.calls.clear()
    for target in ("out.csv", TABLE):
        assert "--overwrite" in cli("export", P, WORDS, target, status=2).err
    for target in ("out.json", "no/out.csv", "//tmp/no/out", f"{TABLE}/@x", f"{TABLE}[#1]"):
        cli("export", P, WORDS, target, "--overwrite", status=2)
    for target in ("folder.csv", "link.csv", "pipe.csv", "//tmp", P, f"{P}/states"):
        cli("export", P, WORDS, target, "--overwrite", status=3)
    cli("export", P, WORDS, "//tmp/new", FLOWSTATE_READ_ONLY="1", status=3)
    assert not shop.cluster.calls["select_rows"]


def test_a_snapshot_is_not_replaced_by_its_own_export(cli):
    cli("snapshot", P, "s.csv")
    cli("export", "s.csv", WORDS, "s.csv", "--overwrite", status=3)


def test_a_file_that_appears_meanwhile_is_kept(cli, shop):
    shop.cluster.before = at("select_rows", lambda: Path("out.csv").write_text("theirs"))
    cli("export", P, WORDS, "out.csv", status=2)
    assert Path("out.csv").read_text() == "theirs"


def test_overwrite_gives_a_table_its_new_schema(cli, shop):
    cli("export", P, WORDS, TABLE)
    cli("export", P, "totals", TABLE, "--overwrite")
    assert node(shop).attributes["schema"].attributes["strict"]
    assert list(types(shop).values()) == ["string", "uint64", "timestamp", "int64", "string", "any"]
    assert [row["hits"] for row in node(shop).content] == [3]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("command", ["create", "write_table", "commit_transaction"])
def test_a_lost_request_or_reply_neither_drops_nor_doubles_rows(
    cli, shop, small_pages, monkeypatch, when, command
):
    monkeypatch.setattr(static_table, "PIECE_BYTES", 1000)
    sample.add_words(shop, 100)
    setattr(shop.cluster, when, hook := at(command, DropConnection(), skip=command == "write_table"))
    assert cli.json("export", P, WORDS, TABLE)["rows"] == 101
    assert hook.seen
    assert len({row["word"] for row in node(shop).content}) == len(node(shop).content) == 101


def test_a_table_that_fails_part_way_never_appears(cli, shop, small_pages, monkeypatch):
    monkeypatch.setattr(static_table, "PIECE_BYTES", 1000)
    sample.add_words(shop, 100)
    shop.cluster.before = at("write_table", YtError("Account is over its quota", 902), skip=1)
    assert "quota" in cli("export", P, WORDS, TABLE, status=6).err
    assert not node(shop)
    assert not shop.cluster.master.transactions


def test_a_table_outlasts_a_minute_without_pings_and_says_when_it_has_not(cli, shop):
    def pause(seconds):
        shop.cluster.after = at("set", lambda: setattr(master, "skew", master.skew + seconds))

    master = shop.cluster.master
    pause(60)
    cli("export", P, WORDS, TABLE)
    assert len(node(shop).content) == 1
    pause(600)
    assert "Nothing was written" in cli("export", P, "totals", TABLE, "--overwrite", status=6).err
    assert node(shop).content[0]["word"] == "hello"


def test_ctrl_c_leaves_nothing(shop):
    def interrupt(activity, rows, fraction):
        if activity.startswith("Exporting"):
            raise KeyboardInterrupt

    with flowstate.open(P, progress=interrupt) as pipeline:
        for target in ("out.parquet", "out.csv", TABLE):
            with pytest.raises(KeyboardInterrupt):
                pipeline.state(WORDS).select().export(target)
    assert (list(Path().iterdir()), node(shop)) == ([], None)


def test_only_parquet_needs_the_extra(cli):
    without = ("-c", "import sys; sys.modules['pyarrow'] = None; import flowstate.cli.main as m; m.main()")
    assert (
        "pip install 'flowstate[parquet]'"
        in cli.process("export", P, WORDS, "out.parquet", python=without, status=2).err
    )
    cli.process("export", P, WORDS, "out.csv", python=without)
