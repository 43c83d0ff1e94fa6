"""What a saved plan finds when rows have come or changed since, and the command that redoes the skipped keys."""

import re
import shlex

import pytest
from yt import yson

from tests.applying.test_runs import one_batch
from tests.harness import PROFILE, WORDS, P, at, contents, put_word, tally, word
from tests.planning.test_migrate import INCREMENT, migration
from tests.shop import add_words

MOVE = ("move", P, WORDS, "counter/word-state-v2")
LOWER = ("move", P, "visits/*", "visits/*", "--column", "user=user.lower()")
LATER = 1_900_000_000


def skip(cli, plan="p.plan", *options):
    """The command that is offered for the skipped keys."""
    err = cli("apply", plan, *options, "--skip-conflicts", "--commit", status=4).err
    (command,) = re.findall(r"new values: flowstate (.*)", err)
    return shlex.split(command)


def skip_and_redo(cli, plan="p.plan", *options):
    return cli.commit(*skip(cli, plan, *options))


def triggers(shop):
    return {row["message_id"]: row["trigger_timestamp"] for row in shop.timers.rows.values()}


@pytest.mark.parametrize("others", [True, False], ids=["among changes", "in an empty plan"])
@pytest.mark.parametrize("workers", [(), ("--jobs", "2")], ids=["one part", "two"])
def test_a_key_that_the_script_left_alone_is_skipped_counted_and_redone(cli, shop, others, workers):
    add_words(shop, 9 if others else 3)
    cli(*migration(cli, 'own.get()["count"] = min(own.get()["count"], 5)'), "--plan", "p.plan", *workers)
    put_word(shop, "w1", "{count=99}")
    assert cli.commit("apply", "p.plan", status=4)["conflicts"] == 1
    assert (tally(skip_and_redo(cli)), word(shop, "w1")) == ({"updated": 1}, {"count": 5})


def test_redoing_keeps_the_condition(cli, shop):
    add_words(shop, 4)
    cli("clear", P, WORDS, "--where", 'value["count"] > 1', "--plan", "p.plan")
    put_word(shop, "w0", "{count=9}")
    put_word(shop, "w2", "{count=0}")
    assert tally(skip_and_redo(cli)) == {"deleted": 1}
    assert (word(shop, "w0"), word(shop, "w2")) == (None, {"count": 0})


def test_the_command_to_redo_works_from_another_folder(cli, shop, monkeypatch):
    cli("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=O'Hara & co", "--plan", "p.plan")
    put_word(shop, "hello", b"\x08\x02", "/profile")
    (cli.folder / "other").mkdir()
    monkeypatch.chdir("other")
    skip_and_redo(cli, "../p.plan")
    assert shop.payload("counter", "/profile", "hello") == b"\x08\x02\x12\x0bO'Hara & co"


def test_an_import_is_redone_by_repeating_it(cli, shop):
    cli("import", P, WORDS, cli.write("in.jsonl", '{"key": ["hello"], "value": 1}'), "--plan", "p.plan")
    put_word(shop, "hello", "2")
    assert "only be repeated whole" in cli("apply", "p.plan", "--skip-conflicts", "--commit", status=4).err
    skip_and_redo(cli)
    assert word(shop, "hello") == 1


def test_keys_that_were_redone_are_not_offered_a_second_time(cli, shop):
    add_words(shop, 1)
    cli(*migration(cli, INCREMENT), "--plan", "p.plan")
    put_word(shop, "hello", "{count=50}")
    redo = skip_and_redo(cli)["run"]
    err = cli("apply", "p.plan", "--skip-conflicts", "--commit", status=4).err
    assert (redo in err, "--again" in err) == (True, False)


@pytest.mark.parametrize(
    "selection",
    [(), ("--jobs", "2"), ("--match", "word=late"), ("--keys", "keys.txt"), ("--where", "len(word) == 4")],
)
def test_a_saved_move_does_not_leave_a_later_row_behind(cli, shop, selection):
    cli.write("keys.txt", "hello\nlate\n")
    cli(*MOVE, *selection, "--plan", "p.plan")
    put_word(shop, "late", "1")
    before = contents(shop)
    assert "late" in cli("apply", "p.plan", "--commit", status=4).err
    assert contents(shop) == before
    skip_and_redo(cli)
    assert (word(shop, "late"), word(shop, "late", "/word-state-v2")) == (None, 1)


@pytest.mark.parametrize(
    "selection", [("--match", "word=hello"), ("--prefix", "hello"), ("--keys", "keys.txt")]
)
def test_a_later_row_that_the_move_would_not_select_is_no_conflict(cli, shop, selection):
    cli.write("keys.txt", "hello\n")
    cli(*MOVE, *selection, "--plan", "p.plan")
    put_word(shop, "late", "1")
    assert tally(cli.commit("apply", "p.plan")) == {"created": 1, "deleted": 1}


def test_rows_that_a_move_passed_over_are_no_conflict(cli, shop):
    add_words(shop, 3)
    cli(*MOVE, "--where", "len(word) == 5", "--plan", "p.plan")
    put_word(shop, "w1", "{count=9}")
    cli.commit("apply", "p.plan")


def test_a_key_that_gains_a_timer_is_skipped_whole(cli, shop):
    shop.put_payload("visits", "/pages", ["BOB", 1], b"1")
    cli(*LOWER, "--plan", "p.plan")
    shop.put_timer("visits", ["BOB", 1], "m2", LATER)
    assert tally(skip_and_redo(cli)) == {"created": 2, "deleted": 2}
    assert [line["key"] for line in cli.lines("timers", "list", P, "--id", "m2")] == [["bob", 1]]


def test_a_move_that_was_rehearsed_on_a_snapshot_sees_later_rows_too(cli, shop):
    cli("snapshot", P, "s.flowstate")
    run = cli.commit("move", "s.flowstate", *MOVE[2:])["run"]
    put_word(shop, "late", "1")
    cli("apply", run, "--to", P, "--commit", status=4)


def test_a_listed_key_that_gains_a_row_is_a_conflict(pipeline, shop):
    plan = pipeline.state(WORDS).select(keys=["hello", "late"]).plan_move("counter/word-state-v2")
    put_word(shop, "other", "1")
    assert plan.check().conflicts == 0
    put_word(shop, "late", "1")
    assert plan.check().conflicts == 1


@pytest.mark.parametrize("command", ["undo", "apply"])
def test_a_timer_is_not_given_the_trigger_of_one_that_came_since(cli, shop, command):
    if command == "undo":
        run, trigger = cli.commit("timers", "clear", P, "visits", "ann", "7")["run"], LATER
    else:
        run, trigger = "p.plan", LATER + 60
        cli("timers", "set", P, "visits", "ann", "7", "--shift", "+1m", "--plan", run)
    shop.put_timer("visits", ["ann", 7], "m2", trigger)
    advice = cli(command, run, "--commit", status=3).err
    cli.commit(*shlex.split(advice.partition("first: flowstate ")[2]))
    cli.commit(command, run)
    assert triggers(shop) == {"m1": trigger}


def test_undo_puts_back_two_timers_that_had_one_trigger_before(cli, shop):
    shop.put_timer("visits", ["ann", 7], "m2", LATER)
    cli.commit("undo", cli.commit("timers", "clear", P, "visits", "ann", "7")["run"])
    assert triggers(shop) == {"m1": LATER, "m2": LATER}


def test_restore_merges_a_timer_with_one_of_its_trigger(cli, shop):
    cli("snapshot", P, "ann.flowstate", "visits/*", "--match", "user=ann")
    shop.timers.rows.clear()
    shop.put_timer("visits", ["ann", 7], "m2", LATER)
    cli.commit("restore", P, "ann.flowstate", "--with-timers")
    assert list(triggers(shop).values()) == [LATER]


def test_a_timer_is_not_given_the_trigger_of_one_whose_change_is_skipped(cli, shop):
    cli("snapshot", P, "s.flowstate")
    shop.timers.rows.clear()
    shop.put_timer("visits", ["ann", 7], "m2", LATER + 5)
    cli("restore", P, "s.flowstate", "--with-timers", "--plan", "p.plan")
    shop.put_timer("visits", ["ann", 7], "m2", LATER)
    assert "both would fire" in cli("apply", "p.plan", "--skip-conflicts", "--commit", status=3).err
    assert triggers(shop) == {"m2": LATER}


@pytest.mark.parametrize("sharing", [False, True], ids=["local", "shared"])
def test_a_redo_is_neither_offered_nor_run_again_while_it_stands(cli, shop, sharing):
    if sharing:
        cli("share", P, "--commit")
    cli("timers", "set", P, "visits", "--all", "--shift", "+1m", "--plan", "p.plan")
    shop.put_timer("visits", ["ann", 7], "m1", LATER + 5000)
    redo = cli.commit(*(command := skip(cli)))["run"]
    assert "--shift" not in cli("apply", "p.plan", "--skip-conflicts", "--commit", status=4).err
    assert f"flowstate undo {redo}" in cli(*command, "--commit", status=3).err
    cli.commit("undo", redo)
    cli("history", cli.commit(*skip(cli))["run"], "--forget", "--commit")
    cli(*command, "--commit", status=3)
    assert triggers(shop) == {"m1": LATER + 5060}


def test_a_migrations_redo_runs_once_although_it_says_again(cli, shop):
    cli(*migration(cli, INCREMENT), "--plan", "p.plan")
    put_word(shop, "hello", "{count=50}")
    cli.commit(*(command := skip(cli)))
    (name,) = re.findall(r"named (\S+jsonl)", cli(*command, "--commit", status=3).err)
    assert word(shop, "hello") == {"count": 51}
    command[command.index("--keys") + 1] = cli.write(name, '{"key": ["hello"]}')
    cli.commit(*command)
    cli(*command, "--commit", status=3)
    assert word(shop, "hello") == {"count": 52}


def test_a_run_with_all_its_changes_written_does_not_speak_of_others(cli, shop):
    add_words(shop, 9)
    cli(*migration(cli, 'own.get()["count"] = min(own.get()["count"], 5)'), "--plan", "p.plan")
    put_word(shop, "w1", "{count=99}")
    skip(cli)
    assert "All its changes are written" in cli("apply", "p.plan", "--commit", status=4).err


@pytest.mark.parametrize(("late", "sharing", "jobs"), [(1, False, "1"), (8, False, "1"), (8, True, "2")])
def test_a_later_row_in_an_applied_part_of_a_move_is_not_left_behind(cli, shop, late, sharing, jobs):
    if sharing:
        cli("share", P, "--commit")
    add_words(shop, 40)
    cli(*MOVE, "--jobs", "2", "--plan", "p.plan")
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"), skip=1 + sharing)
    cli("apply", "p.plan", "--jobs", "1", "--commit", status=3)
    for number in range(late):
        put_word(shop, f"late{number}", "1")
    shop.set_run_state("stopped")
    assert cli.commit("apply", "p.plan", "--jobs", "1", status=4)["conflicts"] == late
    assert tally(skip_and_redo(cli, "p.plan", "--jobs", jobs)) == {"created": late, "deleted": late}
    assert cli.commit("apply", "p.plan", "--jobs", jobs)["status"] == "applied"


@pytest.mark.parametrize("gain", ["state", "external row", "timer"])
def test_a_saved_move_does_not_merge_a_key_into_one_that_has_gained_a_row(cli, shop, gain):
    shop.put_payload("visits", "/pages", ["BOB", 1], b"1")
    shop.put_payload("visits", "/pages", ["CAT", 1], b"1")
    cli(*LOWER, "--match", "user=BOB", "--match", "user=CAT", "--plan", "p.plan")
    if gain == "state":
        shop.put_payload("visits", "/other", ["bob", 1], b"1")
    elif gain == "timer":
        shop.put_timer("visits", ["bob", 1], "m9", LATER)
    else:
        shop.totals.put({"user": "bob", "day": yson.YsonUint64(1), "hits": 3})
    assert "bob" in cli("apply", "p.plan", "--commit", status=4).err
    cli(*skip(cli), "--commit", status=3)
    assert [bool(shop.payload("visits", "/pages", user, 1)) for user in ("BOB", "bob", "cat")] == [1, 0, 1]


def test_a_move_with_a_limit_leaves_the_other_rows(pipeline, shop, small_pages):
    add_words(shop, 50)
    plan = pipeline.state(WORDS).select(limit=2).plan_move("counter/word-state-v2")
    assert (plan.check().conflicts, plan.apply().summary.created) == (0, 2)


def test_a_later_row_that_the_condition_turns_down_is_settled_by_the_redo(cli, shop):
    cli(*MOVE, "--where", "word == 'hello'", "--plan", "p.plan")
    put_word(shop, "other", "1")
    assert "may leave it behind" in cli("apply", "p.plan", "--commit", status=4).err
    assert tally(skip_and_redo(cli)) == {}
    assert (cli.commit("apply", "p.plan")["status"], word(shop, "other")) == ("applied", 1)


@pytest.mark.parametrize("user", ["CAT", "cat"])
def test_what_a_redo_moved_or_left_in_place_is_no_later_row(cli, shop, user):
    shop.put_payload("visits", "/pages", ["BOB", 1], b"1")
    cli(*LOWER, "--plan", "p.plan")
    shop.put_payload("visits", "/pages", [user, 1], b"1")
    skip_and_redo(cli)
    assert cli.commit("apply", "p.plan")["status"] == "applied"


def test_undoing_the_undo_of_a_move_does_not_leave_a_later_row_behind(cli, shop):
    run = cli.commit(*MOVE)["run"]
    put_word(shop, "late", "1")
    assert "Plan that move again" in cli("undo", cli.commit("undo", run)["run"], "--commit", status=4).err
    assert tally(cli.commit(*MOVE)) == {"created": 2, "deleted": 2}


def test_the_rows_that_a_move_never_came_to_do_not_stop_the_undo_of_its_undo(cli, shop, small_pages):
    add_words(shop, 30)
    cli.commit("undo", cli.commit("undo", one_batch(cli, shop, *MOVE)["run"])["run"])


def test_scattered_marks_are_sent_about_once_and_read_back(shared, shop, small_pages):
    add_words(shop, 600)
    shared(*migration(shared, INCREMENT), "--plan", "p.plan")
    old = {key: shop.payload("counter", "/word-state", key) for key in (f"w{n}" for n in range(0, 600, 2))}
    for key in old:
        put_word(shop, key, "{count=-1}")
    sizes = []
    shop.cluster.before = lambda request: request.command == "set" and sizes.append(len(request.body))
    run = shared.commit("apply", "p.plan", "--skip-conflicts", status=4)["run"]
    assert max(sizes[-20:]) < 200
    lines = shared.lines("history", run, "--pipeline", P, FLOWSTATE_HOME="other")
    assert {line["key"][0] for line in lines if line["written"] == "no"} == old.keys()
    for key, payload in old.items():
        put_word(shop, key, payload)
    assert shared.commit("apply", run)["updated"] == 601
    assert shop.cluster.attributes[f"{P}/flowstate/{run}"]["parts"]["0"]["marks"] == [["d", 1, 601]]
