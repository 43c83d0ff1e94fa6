import copy
import itertools
import time
from datetime import datetime
from unittest.mock import patch

import pytest
from yt import yson

import flowstate
from tests.harness import PROFILE, WORDS, P, at, contents, put_word, tally, word
from tests.shop import PARTITION, add_words
from tests.standin import YtError
from tests.standin.flow import Pipeline

S = "s.flowstate"


@pytest.mark.parametrize(
    "command",
    [
        ["scan", WORDS],
        ["scan", "totals"],
        ["scan", "counter/profile", *PROFILE],
        ["scan", "/cursor"],
        ["stats"],
        ["inspect", "visits", "ann", "7"],
    ],
)
def test_a_snapshot_reads_like_the_cluster(cli, shop, small_pages, command):
    add_words(shop, 50, packed=True)
    shop.cluster.read_only = True
    cli("snapshot", P, S)
    assert cli.lines(command[0], S, *command[1:]) == cli.lines(command[0], P, *command[1:])


def test_a_snapshot_appears_only_when_complete_and_replaces_nothing(cli, shop):
    before = set(cli.folder.iterdir())
    shop.cluster.before = at("select_rows", YtError("Access denied", 901), skip=1)
    cli("snapshot", P, S, status=6)
    cli("snapshot", P, "profile.proto", status=2)
    assert set(cli.folder.iterdir()) == before


def test_packing_and_spelling_are_not_differences(cli, shop):
    cli("snapshot", P, S)
    shop.put_payload("counter", "/word-state", ["hello"], b"{count=3; word=hello}", packed=True)
    assert cli.lines("diff", S, P) == []


def test_diff_finds_every_change_across_pages_and_restore_reverts_them(cli, shop, small_pages):
    add_words(shop, 100)
    cli("snapshot", P, S)
    cli.commit("clear", P, WORDS, "--where", 'value["count"] % 10 == 0')
    cli.commit("set", P, "cursor", "--partition", PARTITION, "--field", "at=10")
    cli.commit("set", P, "totals", "bob", "1", "--value", "{hits=1}")
    shop.put_payload("counter", "/sketch", ["hello"], b"\xff")
    shop.put_row("ledger", "/newer", [1], state=1)
    shop.put_row("reader", "/$active_source/v0", ["queue", "0f" * 16, 0], state={"offset": 99})
    found = cli.lines("diff", S, P, status=1)
    assert len(found) == 14
    assert {"state": "/cursor", "partition": PARTITION, "before": {"at": 9}, "after": {"at": 10}} in found
    changed = contents(shop)
    summary = cli.commit("restore", P, S)
    assert (summary["created"], summary["updated"], summary["deleted"]) == (10, 2, 2)
    assert cli.lines("diff", S, P) == []
    assert len(cli.lines("diff", S, P, "reader/$active_source/v0", status=1)) == 1
    cli.commit("undo", summary["run"])
    assert cli.lines("diff", S, P, status=1) == found
    assert contents(shop).keys() == changed.keys()


def test_a_partial_snapshot_speaks_only_for_what_it_covers(cli, shop):
    cli("snapshot", P, S, "word-state-v2")
    put_word(shop, "k", "1", "/word-state-v2")
    for command in (
        ["get", S, WORDS, "hello"],
        ["restore", P, S, WORDS],
        ["diff", P, S, WORDS],
        ["stats", S, "counter/*"],
    ):
        assert "does not cover" in cli(*command, status=2).err
    assert tally(cli.commit("restore", P, S)) == {"deleted": 1}


def test_a_state_declared_since_the_snapshot_is_left_alone(cli, shop):
    cli("snapshot", P, S)
    shop.spec["computations"]["counter"]["parameters"]["internal_states"].append("newer")
    put_word(shop, "k", "1", "/newer")
    assert "counter/newer" in cli("restore", P, S, "--commit").err
    assert word(shop, "k", "/newer") == 1


def test_a_snapshot_of_a_pipeline_that_started_meanwhile_is_inconsistent(cli, shop):
    shop.cluster.after = at("select_rows", lambda: shop.set_run_state("working"))
    assert "inconsistent-snapshot" in cli("snapshot", P, S).err
    shop.set_run_state("stopped")
    cli("restore", P, S, "--commit", status=3)
    cli("restore", P, S, "--commit", "--allow", "inconsistent-snapshot")


def test_staging_never_reaches_productions_table(cli, shop):
    staging = Pipeline(shop.cluster, "//home/staging", {"spec": copy.deepcopy(shop.spec)})
    cli("snapshot", P, S)
    run = cli.commit("set", S, "totals", "ann", "7", "--field", "hits=4")["run"]
    for command in (["restore", staging.path, S], ["apply", run, "--to", staging.path]):
        assert "--allow shared-table" in cli(*command, "--commit", status=3).err
    own = shop.cluster.create_table("//home/staging/totals", shop.totals.schema)
    staging.spec["computations"]["visits"]["external_state_managers"]["/totals"]["parameters"]["path"] = (
        "//home/staging/totals"
    )
    cli.commit("restore", staging.path, S)
    assert [row["hits"] for table in (own, shop.totals) for row in table.rows.values()] == [4, 3]


@pytest.mark.parametrize(
    "change",
    [{"computation_class_name": "TNative"}, {"group_by_schema": [{"name": "word", "type": "string"}]}],
)
def test_a_state_whose_kind_or_key_differs_is_refused(cli, shop, change):
    cli("snapshot", P, S, WORDS)
    shop.spec["computations"]["counter"].update(change)
    assert WORDS in cli("restore", P, S, "--commit", status=3).err


def test_a_rehearsal_is_applied_only_to_the_values_that_it_started_from(cli, shop):
    cli("snapshot", P, S)
    run = cli.commit("set", S, WORDS, "hello", "--field", "count=4")["run"]
    assert tally(cli.commit("apply", run, "--to", P)) == {"updated": 1}
    cli("apply", run, "--to", P, "--commit", status=4)


def test_scan_into_import_copies_values_exactly(cli, shop):
    put_word(shop, b"\xff\n", b'{"u"=5u;"d"=2.;"b"="\\xFE";"t"=<"a"=#;>%nan;}')
    cli.commit("import", P, "word-state-v2", "-", stdin=cli("scan", P, WORDS, "--format", "yson").stdout)
    for key in (b"\xff\n", "hello"):
        assert shop.payload("counter", "/word-state-v2", key) == shop.payload("counter", "/word-state", key)
    for state in (WORDS, "/cursor", "seen"):
        assert list(tally(cli.commit("import", P, state, "-", stdin=cli("scan", P, state).stdout))) == [
            "unchanged"
        ]


def test_with_no_codec_named_bytes_that_only_look_like_the_same_yson_differ(cli, shop):
    put_word(shop, "k", "007", "/sketch")
    cli("snapshot", P, S)
    put_word(shop, "k", "7", "/sketch")
    assert cli.commit("restore", P, S)["updated"] == 1
    assert shop.payload("counter", "/sketch", "k") == b"007"


def test_a_state_that_was_added_to_a_snapshot_is_restored(cli, shop):
    cli("snapshot", P, S)
    cli.commit("set", S, "counter/v3", "k", "--value", "1", "--undeclared")
    assert cli.commit("restore", P, S)["created"] == 1


def test_a_snapshot_cannot_go_to_stdout(cli):
    before = set(cli.folder.rglob("*"))
    assert "Name a file" in cli("snapshot", P, "-", status=2).err
    assert set(cli.folder.rglob("*")) == before


def test_a_snapshot_and_its_copy_say_when_it_was_taken_and_whether_it_was_edited(cli, pipeline):
    began = time.time()
    cli("snapshot", P, S)
    cli("clear", S, WORDS, "hello", "--dry-run")
    cli.commit("clear", S, WORDS, "absent")
    fresh = cli.json("states", S)
    assert began - 1 <= datetime.fromisoformat(fresh["taken_at"]).timestamp() <= time.time()
    assert fresh["taken_at"].endswith("+00:00")
    assert fresh["edited"] is False
    with flowstate.open(S) as snapshot:
        cli.commit("clear", S, WORDS, "hello")
        assert (snapshot.taken_at.isoformat(), snapshot.edited) == (fresh["taken_at"], True)
        with patch("time.time", lambda: began + 3600):
            snapshot.snapshot("copy")
    assert cli.json("states", "copy") == fresh | {"edited": True}
    assert f"{fresh['taken_at']}, and edited" in cli("states", S).out
    assert (pipeline.taken_at, pipeline.edited) == (None, False)


def put(shop, kind, user):
    if kind == "@timers":
        shop.put_timer("visits", [user, 1], f"of-{user}", 1_900_000_000)
    elif kind == "totals":
        shop.totals.put({"user": user, "day": yson.YsonUint64(1), "hits": 1})
    else:
        shop.put_payload("visits", f"/{kind}", [user, 1], b"1")


@pytest.mark.parametrize(
    ("held", "gained"), [("pages", "profile"), *itertools.permutations(["pages", "totals", "@timers"], 2)]
)
def test_a_diff_finds_what_a_key_of_a_partial_snapshot_gained_or_lost(cli, shop, held, gained):
    put(shop, held, "bob")
    cli("snapshot", P, S, "--match", "user=bob")
    put(shop, gained, "bob")
    put(shop, gained, "cy")
    cli("snapshot", P, "later", "--match", "day=1")
    for sides in ((S, P), (P, S), (S, "later"), ("later", S)):
        found = cli.lines("diff", *sides, "--with-timers", status=1)
        assert [(line["state"], line["key"]) for line in found] == [(f"visits/{gained}", ["bob", 1])]
    assert "deleted" not in tally(cli.commit("restore", P, S, "--with-timers"))


def test_a_state_that_a_key_file_left_out_of_a_snapshot_is_no_gain(cli, shop):
    cli("snapshot", P, S, "--keys", "-", stdin=b'{"state": "counter/sketch", "key": ["hello"]}')
    cli("snapshot", S, "copy")
    assert cli.lines("diff", S, P) == cli.lines("diff", "copy", P) == []


def test_a_restore_with_its_arguments_swapped_says_their_order(cli):
    cli("snapshot", P, "s.flowstate")
    assert "pipeline to change first" in cli("restore", "s.flowstate", P, "--dry-run", status=2).err
