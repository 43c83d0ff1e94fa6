import json
import shlex

import pytest
from yt import yson

from tests.harness import PROFILE, WORDS, P, at, put_word, tally
from tests.shop import PARTITION, add_words, page_timers
from tests.standin import DropConnection
from tests.values.tickets import OPTION, Ticket


def keys(cli, *arguments):
    return sorted(line["key"] for line in cli.lines("scan", P, *arguments, "--keys-only"))


def test_a_scan_reads_each_row_once_and_a_limit_ends_it_early(cli, shop):
    add_words(shop, 3000)
    assert len(keys(cli, WORDS, "--limit", "3")) == 3
    assert shop.cluster.rows_read < 500
    assert len(keys(cli, WORDS)) == 3001
    assert shop.cluster.rows_read < 3600


@pytest.mark.parametrize("state", [WORDS, "seen", "totals"])
def test_shards_cover_every_key_once(cli, shop, state):
    add_words(shop, 30)
    for number in range(30):
        shop.put_payload("reader", "/seen", ["queue", number], b"1")
        shop.totals.put({"user": f"u{number}", "day": yson.YsonUint64(1), "hits": 1})
    shards = [keys(cli, state, "--shard", f"{index}/3") for index in range(3)]
    assert all(shards)
    assert sorted(key for shard in shards for key in shard) == keys(cli, state)


def test_selections_narrow_each_other(cli, shop):
    for user, day in [("ann", 8), ("ann", 9), ("anna", 8)]:
        shop.put_payload("visits", "/pages", [user, day], b"{seen=[]}")
    assert keys(cli, "pages", "--prefix", "ann", "--where", 'not value["seen"] and key["day"] < 9') == [
        ["ann", 8]
    ]
    sharded = [
        keys(cli, "pages", "--prefix", "ann", "--prefix", "9", "--shard", f"{index}/2") for index in range(2)
    ]
    assert sorted(sharded) == [[], [["ann", 9]]]


@pytest.mark.parametrize(
    ("expression", "status", "cause"),
    [("value[", 2, "value["), ("wrod == 1", 2, '"word"'), ('value["x"]', 5, '["hello"]')],
)
def test_a_wrong_expression_is_named(cli, expression, status, cause):
    assert cause in cli("scan", P, WORDS, "--where", expression, status=status).err


def test_one_bad_row_does_not_hide_the_others(cli, shop):
    put_word(shop, "broken", "1;2")
    done = cli("scan", P, WORDS, status=5)
    assert "broken" in done.err
    assert json.loads(done.out) == {"key": ["hello"], "value": {"word": "hello", "count": 3}}


def test_json_warns_of_the_unknown_fields_that_it_drops(cli):
    assert "unknown fields" in cli("scan", P, "counter/profile", *PROFILE).err


def test_a_partition_state_is_scanned_across_partitions(cli):
    assert cli.lines("scan", P, "/cursor") == [{"partition": PARTITION, "value": {"at": 9}}]


def test_inspect_shows_all_that_a_key_holds(cli, shop):
    shop.put_payload("visits", "/forgotten", ["ann", 7], b"\x12\x03Ann")
    report = cli.json("inspect", P, "visits", "ann", "7")
    held = {
        state["state"]: (state["value"], state["packing"]) for state in report["states"] if "value" in state
    }
    assert held == {
        "visits/pages": ({"seen": ["/", "/cart"]}, "zstd_6"),
        "visits/forgotten": ({"2": "Ann"}, "plain"),
        "visits/totals": ({"hits": 3, "note": "new"}, "columns"),
    }
    assert report["timers"] == [
        {
            "computation": "visits",
            "key": ["ann", 7],
            "stream": "expiry",
            "message_id": "m1",
            "trigger_at": "2030-03-17T17:46:40+00:00",
            "trigger_timestamp": 1_900_000_000,
            "event_timestamp": 1_700_000_000,
            "system_timestamp": 1_700_000_001,
        }
    ]


def test_inspect_cuts_a_long_value_unless_full(cli, shop):
    value = {"long": "x" * 300 + "END", "items": [f"item{number}" for number in range(50)]}
    shop.put_payload("visits", "/pages", ["ann", 7], yson.dumps(value))
    for number in range(15):
        shop.put_timer("visits", ["ann", 7], f"late{number}", 1_900_000_001 + number)
    cut, full = (cli("inspect", P, "visits", "ann", "7", *option).out for option in ([], ["--full"]))
    assert [text in cut for text in ("END", "item49", "late14", "--full")] == [False, False, False, True]
    assert [text in full for text in ("END", "item49", "late14", "--full")] == [True, True, True, False]


def test_inspect_shows_protobuf_times_as_dates(cli, shop):
    ticket = Ticket(due={"seconds": 1_767_323_045, "nanos": 5_000_000}, wait={"seconds": -90})
    ticket.parent.due.seconds = 2**60
    ticket.copies.add().due.SetInParent()
    put_word(shop, "hello", ticket.SerializeToString(), "/profile")
    shown = cli("inspect", P, "counter", "hello", *OPTION, "--full").out
    for line in (
        "due: 2026-01-02T03:04:05.005Z",
        "wait: -90s",
        "due: 1970-01-01T00:00:00Z",
        f"seconds: {2**60}",
    ):
        assert f" {line}\n" in shown
    assert "seconds: 1767323045" in cli("get", P, "counter/profile", "hello", *OPTION).out


def test_inspect_never_says_no_timers_when_it_cannot_see_them(cli, shop):
    assert "No timers" in cli("inspect", P, "counter", "hello").out
    page_timers(shop, "counter")
    done = cli("inspect", P, "counter", "hello")
    assert "No timers" not in done.out
    assert "timer_pages" in done.err


def test_watch_prints_only_changes_and_rides_out_a_fault(cli, shop):
    hooks = [
        at("lookup_rows", lambda: put_word(shop, "hello", "{count=3; word=hello}"), skip=1),
        at("lookup_rows", lambda: put_word(shop, "hello", "{count=4}"), skip=3),
        at("lookup_rows", DropConnection(), skip=4, times=20),
        at("lookup_rows", shop.states.rows.clear, skip=6),
    ]
    shop.cluster.before = lambda request: [hook(request) for hook in hooks]
    done = cli("watch", P, WORDS, "hello", "--interval", "0", "--count", "3", "--format", "json")
    assert [json.loads(line).get("value") for line in done.out.splitlines()] == [
        {"word": "hello", "count": 3},
        {"count": 4},
        None,
    ]
    assert "Still watching" in done.err


def test_stats_finds_the_heavy_key_and_the_unlisted_states(cli, shop):
    add_words(shop, 50)
    put_word(shop, "whale", "x" * 100_000)
    found = {line["state"]: line for line in cli.lines("stats", P)}
    assert {"ledger/balance", "/cursor", "visits/totals"} <= found.keys()
    assert "visits/country" not in found
    assert found[WORDS]["keys"] == sum(bucket["keys"] for bucket in found[WORDS]["histogram"]) == 52
    assert found[WORDS]["largest"][0] == {"key": ["whale"], "bytes": 100_017}


def test_each_finding_of_check_can_be_pasted_into_clear(cli, shop):
    assert cli.lines("check", P) == []
    shop.put_row("counter", "/word-state", ["it's"], compressed=b"junk")
    shop.put_payload("counter", "/forgotten", ["k"], b"1")
    shop.states.put(
        {"computation_id": "counter", "key": [1, "lost"], "name": "/word-state", "state": {"payload": "1"}}
    )
    findings = [
        shlex.split(line) for line in cli("check", P, status=1).out.splitlines() if not line.startswith(" ")
    ]
    assert sorted(finding[0] for finding in findings) == ["bad-key", "undeclared", "undecodable"]
    for _, *arguments in findings:
        assert tally(cli.commit("clear", P, *arguments)) == {"deleted": 1}
    assert cli.lines("check", P) == []


def test_check_reads_payloads_where_a_codec_is_named(cli, shop):
    shop.put_payload("counter", "/profile", ["text"], b"{not=proto}")
    found = {
        (line["problem"], *line["key"])
        for line in cli.lines("check", P, "counter/profile", *PROFILE, status=1)
    }
    assert found == {("undecodable", "text"), ("unknown-fields", "hello")}


def test_check_counts_each_key_once_and_warns_of_none(cli, pipeline, caplog):
    assert "Checked 1 key." in cli("check", P, "counter/*").err
    assert "Checked 2 keys." in cli("check", P, "counter/*", "visits/*", "--format", "json").err
    assert "Checked 0 keys" in cli("check", P, "counter/*", "--match", "word=absent").err
    assert list(pipeline.check("counter/*", keys=["absent"])) == []
    assert "Checked 0 keys" in caplog.text
