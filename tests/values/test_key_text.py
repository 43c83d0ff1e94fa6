import pytest

from flowstate.flow.columns import Column
from flowstate.flow.keys import KeySchema, PartitionKey
from flowstate.values import key_text
from tests.harness import WORDS, P


@pytest.mark.parametrize(
    ("state", "pasted", "status"),
    [("visits/pages", '["ann"; 7]', 2), ("ledger/balance", "[-5]", 2), (WORDS, '["hello"]', 1)],
)
def test_a_key_pasted_as_one_argument_is_offered_the_option(cli, state, pasted, status):
    assert f"--key '{pasted}'" in cli("get", P, state, pasted, status=status).err


@pytest.mark.parametrize("form", ["json", "yson"])
def test_the_option_takes_a_line_of_a_scan(cli, form):
    line = cli("scan", P, "visits/pages", "--keys-only", "--format", form).out
    assert cli.json("get", P, "visits/pages", "--key", line) == {"seen": ["/", "/cart"]}


@pytest.mark.parametrize(
    ("line", "key"), [("007   7", ["007", 7]), ('"new york"  -1', ["new york", -1]), ("#  1", [None, 1])]
)
def test_a_row_of_a_scans_table_is_a_key(line, key):
    assert key_text.from_text(KeySchema((Column("user", "string"), Column("day", "int64"))), line) == key


def test_a_column_may_be_called_as_a_records_field_is():
    schema = KeySchema((Column("key", "string"),))
    assert key_text.from_text(schema, '{"key": "a"}') == key_text.from_text(schema, '{"key": ["a"]}') == ["a"]
    assert key_text.from_text(PartitionKey(), '{"partition": "p"}')[1] == "p"
