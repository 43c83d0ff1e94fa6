"""Runs that a pipeline keeps on its cluster, as several machines use them."""

import shlex
import shutil
import tempfile

import pytest

import flowstate
from flowstate.applying import comparison
from flowstate.storage import cypress
from tests.harness import WORDS, P, added, at, put_word, tally, word
from tests.shop import DATA, add_words
from tests.standin import YtError
from tests.standin.values import loads

THERE, FOLDER = ("--pipeline", P), f"{P}/flowstate"
SET = ("set", P, WORDS, "hello", "--field", "count=4")
ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'
BOB = {"FLOWSTATE_HOME": "bob", "LOGNAME": "bob"}


def migration(cli, text=ADD):
    return "migrate", P, WORDS, cli.write("add.py", text)


def folder(shop):
    nodes = shop.cluster.master.nodes.items()
    return repr([(node.attributes, node.content) for path, node in nodes if path.startswith(FOLDER)])


def test_sharing_is_confirmed_and_says_who_can_read_the_backups(cli, shop):
    assert "can read them" in cli("share", P, status=3).err
    cli("share", P, "--dry-run")
    cli("share", P, "--commit", "--read-only", status=3)
    assert FOLDER not in shop.cluster.master.nodes


def test_a_snapshot_is_refused_before_anything_is_asked(cli):
    cli("snapshot", P, "s")
    assert "will be kept" not in cli("share", "s", status=2).err


def test_a_pipeline_in_place_of_a_run_names_the_option(cli):
    assert f"history --pipeline {P}" in cli("history", P, status=2).err


def test_the_printed_undo_works_on_another_machine(shared, shop):
    printed = shared(*SET, "-m", "INC-1", "--commit", LOGNAME="ann").out.partition("To undo: flowstate ")[2]
    shared(*shlex.split(printed), "--commit", **BOB)
    assert word(shop, "hello")["count"] == 3
    (line,) = shared.lines("history")
    assert (line["status"], line["user"], line["message"]) == ("undone", "ann", "INC-1")
    assert [line["user"] for line in shared.lines("history", *THERE)] == ["bob", "ann"]


def test_a_script_at_the_same_place_in_another_checkout_runs_once(shared, monkeypatch):
    shared.commit(*migration(shared), LOGNAME="ann")
    shared.write("checkout/add.py", ADD + "# Edited.\n")
    monkeypatch.chdir("checkout")
    assert "by ann" in shared("migrate", P, WORDS, "add.py", "--commit", status=3, **BOB).err


def test_a_plan_file_is_applied_once_from_any_machine(shared, shop):
    shared(*migration(shared), "--plan", "p", "-m", "reviewed")
    assert tally(shared.commit("apply", "p")) == {"updated": 1}
    assert tally(shared.commit("apply", "p", **BOB)) == {}
    assert "is applied" in shared("history", "p", **BOB).out
    assert shared.json("history", *THERE)["message"] == "reviewed"


def test_share_moves_this_homes_runs_and_another_homes_move_when_they_are_used(cli, shop, small_pages):
    add_words(shop, 30)
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"))
    unfinished = cli.commit(*migration(cli), status=3, **BOB)["run"]
    shop.set_run_state("stopped")
    own = cli.commit("clear", P, "sketch", "hello")["run"]
    assert "Moved 1 run" in cli("share", P, "--commit").out
    assert [line["run"] for line in cli.lines("history", *THERE)] == [own]
    assert cli.commit("apply", unfinished, **BOB)["updated"] == 31
    assert not list(cli.folder.glob("*/runs/*.run"))
    cli.commit("undo", unfinished, *THERE)
    assert [word(shop, f"w{number}")["count"] for number in range(30)] == list(range(30))


def test_a_pipeline_that_is_shared_just_before_the_write_gets_the_run(cli, shop):
    cli(*SET, "--plan", "p")
    shop.cluster.before = at(
        "lookup_rows", lambda: shop.cluster.attributes.__setitem__(FOLDER, {"flowstate_format_version": 1})
    )
    assert cli.commit("apply", "p")["run"] in folder(shop)


def test_a_second_writer_is_told_who_holds_the_run(shared, shop, pipeline, monkeypatch):
    run = shared.commit(*SET)["run"]
    monkeypatch.setenv("LOGNAME", "zelda")
    with pipeline._settings.home_of(pipeline._store).lease(flowstate.find_run(run)._header):
        assert "zelda" in shared("undo", run, *THERE, "--commit", status=3, **BOB).err
        shop.cluster.advance(cypress.TIMEOUT_SECONDS + 1)
        shared.commit("undo", run, *THERE, **BOB)


@pytest.mark.parametrize("command", ["create", "write_file", "set", "lock"])
def test_no_backup_means_no_write(shared, shop, command):
    shop.cluster.before = at(command, YtError("Account is over its limit", 902))
    shared(*SET, "--commit", status=6)
    assert shop.cluster.rows_written == 0


def test_a_folder_of_a_newer_release_is_not_taken_for_absent(cli, shop):
    shop.cluster.attributes[FOLDER] = {"flowstate_format_version": 2}
    assert "newer" in cli(*SET, "--commit", status=3).err


def test_a_large_run_goes_in_pieces_with_two_marks_a_batch(shared, shop, small_pages, monkeypatch):
    monkeypatch.setattr(cypress, "PIECE_BYTES", 4096)
    add_words(shop, 99)
    merge = (
        ADD
        + '    ctx.state("word-state-v2", "all").get_or_default([]).append(1)\n'
        + '    ctx.state("word-state", key).clear()\n'
    )
    run = shared.commit(*migration(shared, merge))["run"]
    assert shop.cluster.calls["set"] == 2 * 11 + 2
    assert "'marks': [['d', 1, 101]]" in folder(shop)
    assert tally(shared.commit("undo", run, *THERE, **BOB)) == {"created": 100, "deleted": 1}


def test_data_is_only_in_the_folder_and_forgetting_leaves_a_record(shared, shop, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(shared.folder))
    shop.put_payload("counter", "/word-state", ["private"], b"{name=Zebedee}")
    shared.commit("clear", P, WORDS, "private")
    shared.commit(*migration(shared))
    assert not any(b"Zebedee" in path.read_bytes() for path in shared.folder.rglob("*") if path.is_file())
    assert "Forgot 0" in shared("history", "--forget", "--older-than", "1h", "--commit").err
    assert "Forgot 2" in shared("history", *THERE, "--forget", "--older-than", "now", "--commit", **BOB).err
    assert "Zebedee" not in folder(shop)
    assert shared.lines("history") == []
    assert [line["forgotten"] for line in shared.lines("history", "--all")] == [True, True]
    shared(*migration(shared), "--commit", status=3)


def test_an_unshared_migration_in_ci_names_share(cli):
    assert "flowstate share" in cli(*migration(cli), "--commit", CI="true").err


def test_the_library_shares_and_lists(pipeline):
    assert (pipeline.is_shared, pipeline.share(), pipeline.is_shared) == (False, 0, True)
    made = pipeline.state(WORDS).select().plan_clear().apply(message="why")
    (listed,) = pipeline.runs()
    assert (listed.id, listed.message, listed.shared_in) == (made.id, "why", made.location)
    listed.plan_undo().apply()
    assert made.status == flowstate.find_run(made.id, "elsewhere", pipeline=P).status == "undone"


@pytest.mark.parametrize("name", ["v1.shared.yson", "v1.shared-log.yson"])
def test_a_version_1_folder_opens_whole(shared, shop, name):
    master, attributes = shop.cluster.master, loads((DATA / name).read_bytes())
    run = attributes["run"]["header"]["id"]
    master.plant(f"{FOLDER}/{run}", master.new_node("map_node", attributes))
    master.plant(f"{FOLDER}/{run}/0", master.new_node("file", content=(DATA / "v1.run").read_bytes()))
    line = shared.json("history", *THERE)
    assert (line["status"], line["user"], line["message"]) == ("unfinished", "ci", "a fixture")
    shop.states.rows.pop(next(key for key, row in shop.states.rows.items() if row["name"] == "/word-state"))
    assert shared.commit("apply", run, *THERE)["status"] == "applied"
    assert (word(shop, "hello", "/word-state-v2"), shop.cluster.rows_written) == ({"total": 3}, 2)


def test_a_release_that_knows_no_log_cannot_read_the_runs_under_an_undo_with_one(shared, shop, monkeypatch):
    def is_plain(run):
        parts = shop.cluster.attributes[f"{FOLDER}/{run}"]["parts"]
        return all("status" in parts.get(f"{number}", {}) for number in range(len(parts)))

    monkeypatch.setattr(comparison, "BATCH_ROWS", 150)
    add_words(shop, 200)
    before = {f"w{n}": shop.payload("counter", "/word-state", f"w{n}") for n in range(0, 200, 2)}
    runs = [shared.commit(*migration(shared))["run"]]
    for _ in range(2):
        runs.append(shared.commit("undo", runs[-1])["run"])
    for key, payload in before.items():
        put_word(shop, key, payload)
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"), skip=1)
    runs.append(shared.commit("undo", runs[-1], status=3)["run"])
    shop.set_run_state("stopped")
    assert list(map(is_plain, runs)) == [False] * 4
    assert len(shared.lines("history", *THERE)) == 4
    shared.commit("apply", runs[-1])
    assert (list(map(is_plain, runs)), added(shop, 200)) == ([True] * 4, {0})


def test_an_interrupted_share_is_finished_by_the_next(cli, shop):
    run = cli.commit(*migration(cli))["run"]
    cli.commit("undo", cli.commit("undo", run)["run"])
    shop.cluster.before = at("write_file", YtError("Account is over its limit", 902), skip=2)
    cli("share", P, "--commit", status=6)
    assert "Moved 3 runs" in cli("share", P, "--commit").out
    cli(*migration(cli), "--commit", status=3, **BOB)


def test_what_two_homes_wrote_of_one_plan_is_merged(cli, shop, small_pages):
    add_words(shop, 30)
    cli(*migration(cli), "--plan", "p")
    for machine in ({}, BOB):
        shop.cluster.after = at("insert_rows", lambda: shop.set_run_state("working"))
        cli("apply", "p", "--skip-conflicts", "--commit", status=3, **machine)
        shop.set_run_state("stopped")
    for machine in ({}, BOB):
        cli("share", P, "--commit", **machine)
    assert tally(cli.commit("undo", "p")) == {"updated": 20}
    assert [word(shop, f"w{number}")["count"] for number in range(30)] == list(range(30))


@pytest.mark.parametrize("is_forgotten_there", [False, True])
def test_forgetting_removes_both_copies_of_a_run(cli, shop, is_forgotten_there):
    shop.put_payload("counter", "/word-state", ["private"], b"{name=Zebedee}")
    run = cli.commit("clear", P, WORDS, "private")["run"]
    shutil.copytree("home", "bob")
    cli("share", P, "--commit", **BOB)
    if is_forgotten_there:
        cli("history", run, "--forget", "--commit", **BOB)
    cli("history", run, "--forget", "--commit")
    assert "Zebedee" not in folder(shop)
    assert not any(b"Zebedee" in path.read_bytes() for path in cli.home_files())
