"""`--spec`, `check --spec` and `move`: a release that changes a name or a key."""

import copy
import shlex

import pytest
from yt import yson
from yt.yt.flow.library.python.companion.test_harness import ComputationHarness, schema

import flowstate
from tests.harness import WORDS, P, at, put_word, tally, word
from tests.shop import add_words, keyed_table
from tests.standin import YtError

LANG, NEXT = {"name": "lang", "type": "string"}, ("--to-spec", "next.yson")
TO_TRIPS = ("visits/*", "trips/*", *NEXT, "--column", 'lang="en"')


class Release:
    """The next spec. Edit its `computations`, and `save` it as next.yson."""

    def __init__(self, cli, shop):
        self.cli, self.shop, self.spec = cli, shop, copy.deepcopy(shop.spec)
        self.computations = self.spec["computations"]

    def save(self):
        return self.cli.write("next.yson", yson.dumps({"spec": self.spec}))

    def go_live(self):
        self.shop.spec = copy.deepcopy(self.spec)
        self.shop.set_run_state("stopped")


@pytest.fixture
def release(cli, shop):
    return Release(cli, shop)


@pytest.fixture
def trips(release, shop):
    """A release that renames visits, adds to its key, and gives it a new table."""
    trips = release.computations["trips"] = release.computations.pop("visits")
    trips["group_by_schema"].append(LANG)
    trips["external_state_managers"]["/totals"]["parameters"]["path"] = "//home/shop/totals2"
    release.table = keyed_table(
        shop.cluster, "//home/shop/totals2", trips["group_by_schema"], hits="int64", note="string"
    )
    release.save()
    return release


def problems(cli, *arguments):
    return {(line["problem"], line["state"]) for line in cli.lines("check", *arguments, status=1)}


def test_check_groups_what_a_release_strands_and_its_remedy_works(cli, shop, release):
    add_words(shop, 50)
    release.computations["counter"]["group_by_schema"].append(LANG)
    text = cli("check", P, "--spec", release.save(), status=1).out
    assert "counter/word-state: 51 keys" in text
    assert len(text.splitlines()) < 25
    remedy = next(line for line in text.splitlines() if "To mend" in line).replace(
        "[--column NAME=EXPR]", "--column lang=word"
    )
    cli.commit(*shlex.split(remedy)[3:])
    cli("check", P, "--spec", "next.yson")


def test_check_finds_tables_that_are_missing_keyed_otherwise_or_left(cli, release):
    visits = release.computations["visits"]
    visits["group_by_schema"][2]["type"] = "int64"
    assert ("bad-table", "visits/totals") in problems(cli, P, "--spec", release.save())
    visits["external_state_managers"]["/totals"]["parameters"]["path"] = "//home/shop/missing"
    assert problems(cli, P, "totals", "--spec", release.save()) == {
        ("bad-table", "visits/totals"),
        ("undeclared", "visits/totals"),
    }


def test_a_key_that_changes_only_its_names_gets_a_warning(cli, release):
    release.computations["ledger"]["group_by_schema"] = [
        {"name": "hash", "type": "uint64", "expression": "farm_hash(id)"},
        {"name": "id", "type": "int64"},
    ]
    assert "fit both" in cli("check", P, "--spec", release.save()).err
    assert "keyed differently" in cli("diff", P, P, "--spec", "next.yson").err


@pytest.mark.parametrize("is_released", [False, True])
def test_a_saved_move_applies_and_is_undone_on_either_side_of_the_release(cli, shop, trips, is_released):
    cli("snapshot", P, "before")
    cli("move", P, *TO_TRIPS, "--plan", "p")
    if is_released:
        trips.go_live()
    assert tally(cli.commit("apply", "p")) == {"created": 3, "deleted": 3}
    cli("check", P, "--spec", "next.yson")
    assert shop.triggers() == {"m1": 1_900_000_000}
    cli("move", P, *TO_TRIPS, "--commit", status=2 if is_released else 3)
    cli.commit("undo", "p")
    cli("diff", P, "before", "--spec", "before", "--with-timers")
    assert trips.table.rows == {}


def test_a_plan_is_refused_under_a_third_spec(cli, trips):
    cli("move", P, *TO_TRIPS, "--plan", "p")
    trips.computations["trips"]["group_by_schema"].pop()
    trips.go_live()
    assert "trips/pages" in cli("apply", "p", "--commit", status=3).err


@pytest.mark.parametrize("states", [(), ("visits/*",)])
def test_a_move_is_rehearsed_on_a_snapshot_that_lacks_the_new_table(cli, trips, states):
    cli("snapshot", P, "s", *states)
    before = (cli.folder / "s").read_bytes()
    cli("move", "s", *TO_TRIPS, "--plan", "p")
    assert (cli.folder / "s").read_bytes() == before
    cli.commit("apply", "p")
    assert cli.json("get", "s", "totals", "ann", "7", "en", "--spec", "next.yson")["hits"] == 3
    assert tally(cli.commit("apply", "p", "--to", P)) == {"created": 3, "deleted": 3}
    assert [row["lang"] for row in trips.table.rows.values()] == ["en"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda trips: trips["parameters"]["internal_states"].remove("pages"), "declares no pages"),
        (lambda trips: trips.pop("timer_streams"), "expiry"),
        (lambda trips: trips.pop("external_state_managers"), "declares no totals"),
        (
            lambda trips: trips["external_state_managers"]["/totals"]["parameters"].update(path="//none"),
            "//none",
        ),
        (lambda trips: trips["group_by_schema"].reverse(), "keyed by"),
        (lambda trips: trips.update(timer_store_backend="paged"), "paged"),
        (lambda trips: trips.update(computation_class_name="NShop::TTrips"), "native"),
    ],
)
def test_a_target_that_cannot_take_everything_is_refused(cli, shop, trips, change, cause):
    change(trips.computations["trips"])
    trips.save()
    assert cause in cli("move", P, *TO_TRIPS, "--commit", status=3).err
    assert shop.cluster.rows_written == 0


def test_a_renamed_computation_keeps_its_table_and_leaves_flows_own_states(cli, shop, release):
    for old in ("visits", "reader", "ledger"):
        release.computations[f"{old}2"] = release.computations.pop(old)
    release.save()
    assert tally(cli.commit("move", P, "visits/*", "visits2/*", *NEXT)) == {"created": 2, "deleted": 2}
    assert tally(cli.commit("move", P, "ledger/*", "ledger2/*", *NEXT)) == {"created": 2, "deleted": 2}
    assert "$active_source" in cli("move", P, "reader/*", "reader2/*", *NEXT, "--commit").err
    assert problems(cli, P, "--spec", "next.yson") == {("undeclared", "reader/$active_source/v0")}


def test_corrupt_rows_move_as_they_are_and_stray_keys_stay(cli, shop):
    shop.put_row("counter", "/word-state", ["corrupt"], compressed=b"junk")
    shop.states.put(
        {"computation_id": "counter", "key": [1], "name": "/word-state", "state": {"payload": "1"}}
    )
    assert "1 key of another shape" in cli("move", P, WORDS, "word-state-v2", "--commit").err
    assert shop.row("counter", "/word-state-v2", "corrupt")["compressed"] in ("junk", b"junk")


@pytest.mark.parametrize("values", [range(60), [1] * 60], ids=["different", "equal"])
def test_keys_that_chain_lose_nothing_even_when_the_run_is_stopped(cli, shop, small_pages, values):
    for day, value in enumerate(values):
        shop.put_payload("visits", "/pages", ["bob", day], str(value).encode())
        shop.put_timer("visits", ["bob", day], f"t{day}", 1_900_000_000)
    cli("move", P, "visits/*", "visits/*", "--column", "day=day+1", "--plan", "p")
    cli("apply", "p", "--skip-conflicts", "--commit", status=3)
    shop.cluster.before = at("commit_transaction", YtError("denied", code=901), skip=3)
    cli("apply", "p", "--commit", status=6)
    assert len(shop.timers.rows) == 61
    cli.commit("apply", "p")
    moved = cli.lines("scan", P, "pages", "--match", "user=bob")
    assert {line["key"][1] - 1: line["value"] for line in moved} == dict(enumerate(values))
    assert {row["message_id"]: row["key"][2] for row in shop.timers.rows.values()}["t59"] == 60
    assert [row["day"] for row in shop.totals.rows.values()] == [8]


def test_a_move_never_overwrites_or_merges(cli, shop):
    put_word(shop, "HELLO", "1", "/sketch")
    lower = ("--column", "word=word.lower()", "--commit")
    assert "both land on" in cli("move", P, "counter/*", "counter/*", *lower, status=3).err
    assert (
        "holds a value" in cli("move", P, "sketch", "sketch", "--match", "word=HELLO", *lower, status=3).err
    )
    assert shop.cluster.rows_written == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((WORDS, "counter/*"), "computation/*"),
        ((WORDS, WORDS), "nothing would move"),
        ((WORDS, "sketch", "--column", "hash=1"), "computed"),
        ((WORDS, "sketch", "--column", "word=1"), "new key"),
        (("counter/*", "counter/*", "--column", "word=value"), "stay together"),
        (("counter/*", "counter/*", "--column", "word=word", "--where", "size > 1"), "stay together"),
    ],
)
def test_a_wrong_move_is_named(cli, arguments, cause):
    assert cause in cli("move", P, *arguments, "--commit", status=2).err


def test_one_state_takes_a_column_from_its_value_and_history_shows_both_keys(cli, release):
    release.computations["counter"]["group_by_schema"].append({"name": "n", "type": "int64"})
    release.save()
    run = cli.commit("move", P, WORDS, WORDS, *NEXT, "--column", 'n=value["count"]')["run"]
    assert sorted(line["key"] for line in cli.lines("history", run)) == [["hello"], ["hello", 3]]


def test_a_skipped_key_is_moved_by_its_redo_file(cli, shop, trips):
    cli("move", P, *TO_TRIPS, "--plan", "p")
    shop.put_timer("visits", ["ann", 7], "m1", 1_900_000_005)
    cli("apply", "p", "--skip-conflicts", "--commit", status=4)
    (redo,) = cli.folder.glob("**/*.skipped.jsonl")
    assert tally(cli.commit("move", P, *TO_TRIPS, "--keys", redo, "--again")) == {"created": 3, "deleted": 3}


def test_a_script_takes_values_and_timers_into_the_next_spec(pipeline, shop, trips):
    def carry(ctx, key):
        there, new_key = ctx.next.computation("trips"), key.to_dict() | {"lang": "fr"}
        there.state("pages", new_key).set(ctx.state("pages", key).get())
        for timer in ctx.timers(key):
            timer.move_to(new_key, there)

    pipeline.state("pages").select().plan_migrate(carry, to_spec="next.yson").apply()
    with flowstate.open(P, spec="next.yson") as released:
        assert released.state("pages").get(["ann", 7, "fr"]) == {"seen": ["/", "/cart"]}
        assert [timer.key["lang"] for timer in released.timers("trips")] == ["fr"]


def test_flows_sdk_reads_a_whole_release(cli, shop, release):
    release.computations["words"] = release.computations.pop("counter")
    release.computations["words"]["group_by_schema"].append(LANG)
    release.save()
    source = cli.write("word.proto", 'syntax = "proto3"; message Word { sint64 count = 2; }') + ":Word"
    cli.commit("convert", P, WORDS, "--was", "yson", "--proto", source, "--drop", "word")
    cli.commit("move", P, "counter/*", "words/*", *NEXT, "--column", 'lang="en"')
    assert word(shop, "hello") is None
    release.go_live()
    cli("check", P, "words/word-state", "--proto", source)
    word_class, columns = flowstate.load_proto(source), schema(word="string", lang="string")

    def count(message, output, ctx):
        ctx.proto_state("word-state", message, word_class).get_or_default().count += 1

    harness = ComputationHarness(
        count, streams={"in": columns}, key_schema=columns, internal_states={"word-state"}
    )
    key = harness.build_key(word="hello", lang="en")
    stored = {"word-state": {key: shop.payload("words", "/word-state", "hello", "en")}}
    with harness.processing(
        [harness.build_message("in", key=key, word="hello", lang="en")], internal_states=stored
    ) as result:
        assert result.internal_state_proto("word-state", key, word_class).count == 4


def test_a_whole_key_never_joins_another_that_holds_other_states(cli, shop):
    shop.put_payload("visits", "/profile", ["bob", 7], b"x")
    onto_ann = ("--match", "user=bob", "--column", 'user="ann"', "--commit")
    assert "in pages" in cli("move", P, "visits/*", "visits/*", *onto_ann, status=3).err


def test_a_chain_within_a_table_that_two_computations_name_cannot_be_skipped(cli, shop, release):
    release.computations["trips"] = release.computations.pop("visits")
    shop.totals.put({"user": "ann", "day": yson.YsonUint64(8), "hits": 3, "note": "new"})
    chain = ("visits/*", "trips/*", "--to-spec", release.save(), "--column", "day=day+1")
    assert "split-groups" in cli("move", P, *chain, "--skip-conflicts", "--commit", status=3).err


def test_only_the_table_may_change_and_it_must_hold_each_cell_exactly(cli, shop, release):
    visits = release.computations["visits"]
    visits["external_state_managers"]["/totals"]["parameters"]["path"] = "//home/shop/t2"
    keyed_table(shop.cluster, "//home/shop/t2", visits["group_by_schema"], hits="double", note="string")
    shop.totals.put({"user": "big", "day": yson.YsonUint64(1), "hits": 2**53 + 1})
    move = ("move", P, "visits/*", "visits/*", "--to-spec", release.save())
    assert "hits" in cli(*move, "--commit", status=3).err
    assert tally(cli.commit(*move, "--match", "user=ann")) == {"created": 1, "deleted": 1}


BOB_ONTO_CY = ("move", P, "visits/*", "visits/*", "--match", "user=bob", "--column", 'user="cy"')


@pytest.mark.parametrize("held", ["in totals", "a timer"])
def test_a_whole_key_never_joins_one_that_holds_only_an_external_row_or_a_timer(cli, shop, held):
    shop.put_payload("visits", "/pages", ["bob", 7], b"1")
    if held == "a timer":
        shop.put_timer("visits", ["cy", 7], "m2", 1_900_000_000)
    else:
        shop.totals.put({"user": "cy", "day": yson.YsonUint64(7), "hits": 1})
    assert held in cli(*BOB_ONTO_CY, "--commit", status=3).err
    assert shop.cluster.rows_written == 0


def test_a_row_of_nulls_is_no_key_to_merge_with(cli, shop):
    shop.put_payload("visits", "/pages", ["bob", 7], b"1")
    shop.totals.put({"user": "cy", "day": yson.YsonUint64(7)})
    assert tally(cli.commit(*BOB_ONTO_CY)) == {"created": 1, "deleted": 1}


def test_a_new_key_must_hold_nothing_in_the_next_specs_table(cli, shop, trips):
    shop.totals.rows.clear()
    trips.table.put({"user": "ann", "day": yson.YsonUint64(7), "lang": "en", "hits": 1})
    assert "in totals" in cli("move", P, *TO_TRIPS, "--commit", status=3).err


def test_a_move_warns_of_what_flow_will_do_with_it(cli, shop, trips):
    risks = ("failed_messages", "key_visitor_states", "twice", "1 moved timer")
    plain = cli("move", P, "visits/*", "visits/*", "--column", "day=day+1", "--dry-run").err
    assert not any(risk in plain for risk in risks)
    shop.put_timer("visits", ["ann", 7], "past", 1_000_000_000)
    shop.set_run_state("paused")
    said = cli("move", P, *TO_TRIPS, "--force", "--commit").err
    assert all(risk in said for risk in risks)
