"""A uuid or a decimal is printed in its usual spelling in text, and as its bytes in every other format."""

import dataclasses
import pickle
import shlex

import pytest
from yt import yson

from flowstate.flow.columns import Column
from flowstate.flow.keys import Key, KeySchema
from flowstate.values import key_text
from tests.browsing import browse
from tests.harness import P, tally

UUID, UUID_BYTES = "64636261-6665-6867-696a-6b6c6d6e6f70", "abcdefghijklmnop"
DECIMAL = {"type_name": "decimal", "precision": 30, "scale": 2}
ROW = (P, "orders", UUID)


@pytest.fixture
def orders(cli, shop):
    """An external state that is keyed by a uuid, with one row."""
    key = [
        {"name": "hash", "expression": "farm_hash(id)", "type": "uint64", "required": True},
        {"name": "id", "type": "uuid"},
    ]
    values = [{"name": "device", "type": "uuid"}, {"name": "price", "type": "string", "type_v3": DECIMAL}]
    shop.spec["computations"]["till"] = shop.spec["computations"]["ledger"] | {
        "group_by_schema": key,
        "external_state_managers": {"/orders": {"parameters": {"path": "//home/shop/orders"}}},
    }
    sorted_key = [column | {"sort_order": "ascending"} for column in key]
    table = shop.cluster.create_table("//home/shop/orders", sorted_key + values)
    for name in ("id", "device"):  # The stand-in checks a uuid's cell as the string that it is stored as.
        table.columns[name] = table.columns[name] | {"type": "string"}
    cli.commit("set", *ROW, "--field", f"device={UUID}", "--field", "price=12.5")


def test_every_view_spells_them(cli, orders):
    cli("snapshot", P, "before.flowstate")
    preview = cli("set", *ROW, "--field", "price=-3", "--commit").out
    changes = [
        preview,
        cli("diff", "before.flowstate", P, status=1).out,
        cli("history", preview.split()[-1]).out,
    ]
    assert all(f'["{UUID}"]\n    - price = "12.50"\n    + price = "-3.00"' in text for text in changes)
    values = [
        cli("get", *ROW),
        cli("scan", P, "orders", "--format", "text"),
        cli("scan", P, "*", "--match", f"id={UUID}", "--format", "text"),
        cli("inspect", P, "till", UUID),
        cli("watch", *ROW, "--count", "1"),
        cli("clear", *ROW, "--dry-run"),
    ]
    for done in values:
        assert f'{{device = "{UUID}"; price = "-3.00"}}' in done.out and UUID_BYTES not in done.out
    for done in (cli("stats", P, "orders", "--by", "id"), cli("history", preview.split()[-1], "--stat")):
        assert UUID in done.out and UUID_BYTES not in done.out


def test_the_browser_spells_them(orders):
    async def look(user):
        await user.sees(f'["{UUID}"]', f'device = "{UUID}"', 'price = "12.50"')

    browse(look, P, "orders")


def test_what_get_prints_goes_back_unchanged(cli, orders):
    for form in ("text", "json", "yson"):
        printed = cli("get", *ROW, "--format", form).stdout
        assert tally(cli.commit("set", *ROW, "--file", "-", stdin=printed)) == {"unchanged": 1}
    assert "Nothing to write" in cli.process("edit", *ROW, "--commit", EDITOR="echo >>").out
    cli.process("edit", *ROW, "--commit", EDITOR="perl -pi -e s/12.50/7.25/")
    assert 'price = "7.25"' in cli("get", *ROW).out


def test_other_formats_and_python_keep_the_bytes(cli, orders, pipeline):
    (line,) = cli.lines("scan", P, "orders")
    assert (line["key"], line["value"]["device"]) == ([UUID_BYTES], UUID_BYTES)
    assert list(line["value"]["price"]) == ["$bytes"]
    assert (
        cli.json("get", *ROW) == cli.json("inspect", P, "till", UUID)["states"][0]["value"] == line["value"]
    )
    assert yson.loads(cli("get", *ROW, "--format", "yson").stdout)["device"] == UUID_BYTES
    value = pipeline.state("orders").get(UUID)
    assert value["device"] == UUID_BYTES
    del value["price"]
    assert type(pickle.loads(pickle.dumps(value))) is dict


def test_a_result_that_holds_such_a_row_can_be_made_a_dict(orders, pipeline):
    (held,) = pipeline.inspect("till", UUID).states
    assert dataclasses.asdict(held)["value"] == held.value


def test_a_script_changes_only_the_column_that_it_sets(cli, orders):
    cli.write(
        "fix.py",
        """
        def migrate(ctx, key):
            row = ctx.external_state("/orders", key)
            row.set(row.to_builder().set("price", "1").finish())
        """,
    )
    assert tally(cli.commit("migrate", P, "orders", "fix.py")) == {"updated": 1}
    assert tally(cli.commit("migrate", P, "orders", "fix.py", "--again", "--jobs", "2")) == {"unchanged": 1}
    assert cli("get", *ROW).out == f'{{device = "{UUID}"; price = "1.00"}}\n'


@pytest.mark.parametrize(
    ("column_type", "typed"),
    [
        ("uuid", UUID),
        ("uuid", "00000000-0000-0000-0000-000000000001"),
        ("uuid", "1e100000-0000-0000-0000-00000000000f"),
        *((DECIMAL, number) for number in ("12.50", "-0.01", "100000000000000000000.01", "nan", "-inf")),
    ],
)
def test_a_printed_key_can_be_typed_back(column_type, typed):
    schema = KeySchema((Column.parse({"name": "id", "type_v3": column_type}),))
    key = Key(schema, key_text.from_arguments(schema, [typed]))
    (cell,), (_, whole) = key_text.cells(key), key_text.option(key)
    assert shlex.split(cell) == [typed] and whole == key_text.values(key) == f'["{typed}"]'
    assert (
        Key(schema, key_text.from_text(schema, cell)) == Key(schema, key_text.from_text(schema, whole)) == key
    )
