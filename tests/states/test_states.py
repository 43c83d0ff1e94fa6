import json

import pytest
from yt import yson

from tests import shop as sample
from tests.harness import PROFILE, WORDS, P, tally, word
from tests.standin import Cluster, serve
from tests.standin.flow import pack


@pytest.mark.parametrize(
    ("address", "value"),
    [
        (["word-state", "hello"], {"word": "hello", "count": 3}),
        (["counter//word-state", "--key", "{word=hello}"], {"word": "hello", "count": 3}),
        (["visits/pages", "ann", "7"], {"seen": ["/", "/cart"]}),
        (["/totals", "ann", "7"], {"hits": 3, "note": "new"}),
        (["country", "fr"], {"title": "France"}),
        (["ledger/balance", "-5"], {"cents": 500, "open": True}),
        (["ledger/balance", "6"], {"cents": 1, "open": False}),
        (["reader/$active_source/v0", "--key", json.dumps(["queue", "0f" * 16, 0])], {"offset": 12}),
        (["cursor", "--partition", sample.PARTITION], {"at": 9}),
        (["counter/profile", "hello", *PROFILE], {"count": "1", "name": "Ann"}),
    ],
)
def test_every_kind_of_state_is_read_with_read_permission_only(cli, shop, address, value):
    shop.cluster.read_only = True
    assert cli.json("get", P, *address) == value


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ([WORDS, "nobody"], 1, "nobody"),
        (["ledger/balanse", "1"], 1, "misspelt"),
        (["counter/word-stat", "k"], 2, 'Did you mean "word-state"'),
        (["countr/word-state", "k"], 2, '"counter"'),
        (["profile", "k"], 2, "visits/profile"),
        (["cursor", "k"], 2, "--partition"),
        (["counter/*", "k"], 2, "one state"),
        (["seen", "k"], 2, "--key"),
        (["totals", "ann", "7", "--as", "raw"], 2, "columns"),
        (["totals", "--key", '{"$stored": "[1u;ann;7u]"}'], 2, "cannot hold"),
        (["sketch", "hello"], 5, "--as raw"),
    ],
)
def test_a_wrong_address_names_its_cause(cli, address, status, cause):
    assert cause in cli("get", P, *address, status=status).err


def test_the_spec_decides_whether_there_is_an_envelope(cli, shop):
    shop.put_row("ledger", "/balance", [1], state={"payload": "1"})
    shop.put_row("counter", "/word-state", ["bare"], state={"count": 1})
    assert cli.json("get", P, "ledger/balance", "1") == {"payload": "1"}
    assert "envelope" in cli("get", P, WORDS, "bare", status=5).err


def test_a_row_keeps_its_packing_and_a_new_one_follows_the_dynamic_spec(cli, shop):
    shop.put_row("ledger", "/balance", [1], **pack({"n": 1}), format={"compression": "zstd_3"})
    cli.commit("set", P, "ledger/balance", "1", "--field", "n=2")
    cli.commit("set", P, "visits/pages", "bob", "1", "--value", "1")
    cli.commit("set", P, WORDS, "new", "--value", "1")
    rows = [
        shop.row("ledger", "/balance", 1),
        shop.row("visits", "/pages", "bob", 1),
        shop.row("counter", "/word-state", "new"),
    ]
    assert [(row["state"] is None, row["format"]) for row in rows] == [
        (True, None),
        (True, None),
        (False, None),
    ]
    assert shop.state("ledger", "/balance", 1) == {"n": 2}


def test_an_external_update_sends_only_the_changed_columns(cli, shop):
    sent = []
    shop.cluster.before = lambda request: sent.extend(
        request.rows() if request.command == "insert_rows" else ()
    )
    cli.commit("set", P, "totals", "ann", "7", "--field", "hits=4")
    assert sent == [{"user": "ann", "day": 7, "hits": 4}]


def test_a_table_that_does_not_compute_the_hash_is_given_it(cli, shop):
    key = [
        {"name": "hash", "type": "uint64"},
        {"name": "user", "type": "string"},
        {"name": "day", "type": "uint64"},
    ]
    table = sample.keyed_table(shop.cluster, "//home/shop/totals", key, hits="int64")
    cli.commit("set", P, "totals", "bob", "1", "--value", "{hits=1}")
    assert [row["hash"] for row in table.rows.values()] == shop.key("visits", "bob", 1)[:1]


def test_a_state_joiner_reads_another_computations_state(cli, shop):
    shop.spec["computations"]["ledger"]["state_joiners"] = {
        "/words": {"computation_id": "counter", "state_name": "/word-state"}
    }
    assert cli.json("get", P, "ledger/words", "hello")["count"] == 3
    assert WORDS in cli("clear", P, "ledger/words", "hello", "--commit", status=3).err


def test_a_joiner_reads_the_cluster_that_its_path_names(cli, shop):
    far = sample.build(Cluster())
    far.cluster.tables["//home/shop/countries"].put({"code": "no", "title": "Norway"})
    with serve(far.cluster) as address:
        joiner = shop.spec["computations"]["visits"]["external_state_joiners"]["/country"]
        joiner["parameters"]["path"] = f'<cluster="{address}">//home/shop/countries'
        assert cli.json("get", P, "country", "no") == {"title": "Norway"}


def test_a_name_with_no_rows_is_created_only_on_purpose(cli, shop):
    for address in (["ledger/balanse", "1"], ["cursr", "--partition", "p"], ["counter/old", "k"]):
        assert "--undeclared" in cli("set", P, *address, "--value", "1", "--commit", status=2).err
        assert tally(cli.commit("set", P, *address, "--value", "1", "--undeclared")) == {"created": 1}
    assert word(shop, "k", "/old") == 1


def test_a_removed_computation_is_reached_by_its_stored_keys(cli, shop):
    shop.states.put({"computation_id": "gone", "key": [yson.YsonUint64(1), "k"], "name": "/s", "state": 1})
    (line,) = cli.lines("scan", P, "gone/s", "--undeclared")
    assert tally(cli.commit("clear", P, "gone/*", "--key", json.dumps(line["key"]), "--undeclared")) == {
        "deleted": 1
    }


def test_a_value_too_large_for_a_cell_is_refused_unless_it_packs(cli, shop):
    large = b"x" * 2**24
    assert (
        "16 MiB"
        in cli("set", P, "sketch", "k", "--as", "raw", "--file", "-", "--commit", stdin=large, status=2).err
    )
    cli.commit("set", P, "visits/pages", "bob", "1", "--as", "raw", "--file", "-", stdin=large)
    assert shop.payload("visits", "/pages", "bob", 1) == large


def test_a_state_that_is_given_for_a_computation_names_its_owner(cli):
    assert "That is a state of counter." in cli("inspect", P, "word-state", "hello", status=2).err
