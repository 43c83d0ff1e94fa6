import pytest

from tests.harness import WORDS, P, contents, tally
from tests.planning.test_migrate import migration
from tests.shop import add_words
from tests.standin.flow import pack


def test_a_computation_is_read_once_however_many_states_it_has(cli, shop):
    for number in range(250):
        shop.put_row("ledger", f"/s{number // 5}", [100 + number], state=1)
    assert cli.json("clear", P, "ledger/*", "--all", "--dry-run")["deleted"] == 252
    assert shop.cluster.rows_read == 252


@pytest.mark.parametrize("step", [1, 7, 150])
def test_named_keys_of_several_states_cost_no_more_requests_than_pages(cli, shop, small_pages, step):
    add_words(shop, 600)
    for number in range(0, 600, 2):
        shop.put_payload("counter", "/old", [f"w{number}"], b"1")
    wanted = range(0, 600, step)
    keys = "\n".join([*(f"w{number}" for number in wanted), "absent", "w"]).encode()
    summary = cli.json("clear", P, "counter/*", "--keys", "-", "--dry-run", stdin=keys)
    assert tally(summary) == {"deleted": len(wanted) + sum(number % 2 == 0 for number in wanted)}
    assert shop.cluster.calls["select_rows"] <= min(len(wanted) + 2, 900 // 20 + 25)


def test_the_states_of_one_key_are_cleared_together_or_not_at_all(cli, shop, small_pages):
    cli("clear", P, "visits/*", "--all", "--plan", "p.plan")
    shop.totals.put({"user": "ann", "day": shop.key("visits", "ann", 7)[2], "hits": 4})
    cli("apply", "p.plan", "--skip-conflicts", "--commit", status=4)
    assert shop.cluster.rows_written == 0


def test_a_second_large_state_is_fetched_once(cli, shop):
    add_words(shop, 300)
    cells = pack({"payload": b"ab" * 50_000})
    for number in range(300):
        shop.put_row("counter", "/sketch", [f"w{number}"], **cells)
    fetched = []
    shop.cluster.before = lambda request: request.command == "lookup_rows" and fetched.extend(request.rows())
    cli(*migration(cli, 'ctx.raw_state("sketch", key).get()'), "--dry-run")
    assert sum(row["name"] == "/sketch" for row in fetched) == 301


def test_bad_rows_count_toward_a_limit_and_only_ten_of_a_cause_are_named(cli, shop):
    for number in range(500):
        shop.put_payload("counter", "/profile", [f"w{number}"], b"\x08\x01\x12\x03Ann")
    assert cli("scan", P, "counter/profile", "--limit", "3", status=5).err.count("Cannot decode") == 3
    assert shop.cluster.rows_read < 300
    shop.put_row("counter", "/profile", ["torn"], compressed=b"junk")
    err = cli("scan", P, "counter/profile", status=5).err
    assert (err.count("Cannot decode"), "torn" in err, "and 491 more rows" in err) == (11, True, True)


def test_a_name_that_is_not_utf8_is_shown_copied_and_cleared(cli, shop):
    shop.put_row("counter", b"/caf\xe9", ["hello"], state={"payload": "1"})
    shop.states.put({"computation_id": b"gon\xe9", "key": [1], "name": "/s", "state": 1})
    before = contents(shop)
    assert {"counter/caf\\xe9", "gon\\xe9/s"} < {line["state"] for line in cli.lines("stats", P)}
    assert len(cli.lines("check", P, status=1)) == 2
    assert "caf\\xe9" in cli("inspect", P, "counter", "hello").out
    cli("snapshot", P, "s.flowstate")
    run = cli.commit("clear", P, "counter/*", "hello")["run"]
    assert len(cli.lines("diff", P, "s.flowstate", status=1)) == 4
    cli.commit("undo", run)
    assert len(contents(shop)[f"{P}/states"]) == len(before[f"{P}/states"])
    assert cli.lines("diff", P, "s.flowstate") == []


def test_a_key_under_a_hash_that_we_cannot_compute_is_created_with_a_warning(cli, shop):
    shop.spec["computations"]["counter"]["group_by_schema"][0]["expression"] = "farm_hash(word) % 64"
    command = ("set", P, WORDS, "5", "new", "--commit", "--value")
    assert "cannot compute" in cli(*command, "1").err
    assert "cannot compute" not in cli(*command, "2").err
