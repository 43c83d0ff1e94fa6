"""What becomes of a pipeline when something goes wrong in its window."""

import math
import re
import shlex
import signal

import pytest

from tests.harness import WORDS, P, added, at, put_word, wait_until, word
from tests.shop import add_words
from tests.standin import YtError
from tests.standin.controller import asked_target

ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'
SET = ("set", P, WORDS, "hello", "--field", "count=4")
RESTART = ("--restart", "--commit")
KEYS, LEASE_IS_OVER = 30, 31
DENIED = YtError("Access denied", 901)


@pytest.fixture(autouse=True)
def working(shop, small_pages):
    add_words(shop, KEYS)
    shop.set_run_state("working")
    yield
    assert shop.unsafe_writes == 0


@pytest.fixture
def migration(cli):
    return "migrate", P, WORDS, cli.write("m.py", ADD)


def window(cli):
    return cli.json("states", P)["window"]


def record(shop):
    return shop.cluster.attributes[P].get("flowstate_window")


def at_target(target, action):
    """A fault hook: at the first request for this target, run or raise `action`."""
    once = at("flow_execute", action)
    return lambda request: asked_target(request) == target and once(request)


def halfway(cli, shop, *command, **environment):
    """Run a command that fails after its first batch. Returns what it says."""
    shop.cluster.before = at("insert_rows", DENIED, skip=1)
    said = cli(*command, "--commit", status=6, **environment).err
    shop.cluster.before = lambda request: None
    return said


def advice(text, verb):
    return shlex.split(re.search(rf"flowstate ({verb} .*)", text)[1])


def killed_before_its_stop(cli, shop):
    """It has recorded the window, and the request to stop is lost."""

    def kill():
        command.kill()
        raise DENIED

    shop.cluster.before = at_target("stopped", kill)
    with cli.start(*SET, *RESTART) as command:
        command.wait()
    shop.cluster.advance(LEASE_IS_OVER)
    assert record(shop) and window(cli) is None
    return record(shop)["run"]


def test_the_record_of_a_stop_that_never_came_is_in_nobody_s_way(cli, shop):
    killed_before_its_stop(cli, shop)
    cli(*SET, *RESTART)
    assert (word(shop, "hello")["count"], shop.run_state, record(shop)) == (4, "working", None)


def test_a_stop_that_never_came_is_not_taken_over_so_a_failure_starts_it(cli, shop):
    run = killed_before_its_stop(cli, shop)
    shop.cluster.before = at("insert_rows", DENIED)
    cli("apply", run, *RESTART, status=6)
    assert shop.run_state == "working"


def test_another_home_cannot_take_a_window_over_with_the_same_plan_file(cli, shop, migration, tmp_path):
    cli(*migration, "--plan", "p.plan")
    halfway(cli, shop, "apply", "p.plan", "--restart")
    elsewhere = str(tmp_path / "elsewhere")
    assert "open window" in cli("apply", "p.plan", *RESTART, status=3, FLOWSTATE_HOME=elsewhere).err
    cli("apply", "p.plan", *RESTART)
    assert (added(shop, KEYS), shop.run_state) == ({1}, "working")


def test_an_undo_that_skips_conflicts_starts_it_on_an_unfinished_run(cli, shop, migration):
    undo = advice(halfway(cli, shop, *migration, "--restart"), "undo")
    written = next(number for number in range(KEYS) if word(shop, f"w{number}")["count"] != number)
    put_word(shop, f"w{written}", b"{count=999}")
    cli(*undo, "--commit", status=4)
    assert window(cli)
    cli(*undo, "--commit", "--skip-conflicts", status=4)
    assert (shop.run_state, window(cli)) == ("working", None)


@pytest.mark.parametrize(("option", "state"), [("--restart", "working"), ("--stop", "stopped")])
def test_the_advice_to_another_writer_ends_the_window_as_its_command_would_have(
    cli, shop, migration, option, state
):
    halfway(cli, shop, *migration, option)
    cli(*advice(cli("clear", P, WORDS, "w1", "--commit", status=3).err, "apply"), "--commit")
    assert (added(shop, KEYS), shop.settle(), window(cli)) == ({1}, state, None)


def test_a_migration_that_fails_as_it_is_marked_begun_has_not_run(shared, shop, migration):
    def deny(request):
        if request.command == "set" and b"unfinished" in request.body:
            shop.cluster.after = lambda request: None
            raise DENIED

    shop.cluster.after = deny
    shared(*migration, *RESTART, status=6)
    assert (shop.run_state, added(shop, KEYS)) == ("working", {0})
    shared(*migration, *RESTART)


def test_a_command_that_has_lost_its_lease_does_not_advise_a_plain_start(cli, shop):
    shop.cluster.after = at_target("stopped", lambda: shop.cluster.advance(LEASE_IS_OVER))
    said = cli(*SET, *RESTART, status=6).err
    assert "stopped" in said and "start-pipeline" not in said and window(cli)
    cli(*advice(said, "apply"), "--commit")
    assert (word(shop, "hello")["count"], shop.run_state) == (4, "working")


def test_a_spec_that_changes_as_the_start_is_recorded_keeps_it_down(cli, shop):
    def release(request):
        if (record(shop) or {}).get("phase") == "starting":
            shop.spec["released"] = True

    shop.cluster.after = release
    cli(*SET, *RESTART, status=3)
    assert (shop.targets, record(shop)) == (["stopped"], None)


def test_a_start_that_does_nothing_to_a_drain_leaves_the_window_showing(cli, shop):
    shop.drain_ticks, shop.core_matches = math.inf, False
    cli(*SET, *RESTART, "--stop-timeout", "1s", status=6, FLOWSTATE_RETRY_SECONDS="0")
    assert shop.run_state == "draining" and window(cli)


def test_the_record_of_an_old_start_does_not_claim_a_person_s_stop(cli, shop):
    shop.cluster.before = at("remove", DENIED)
    cli(*SET, *RESTART)
    shop.set_run_state("paused", "stopped")
    assert record(shop) and window(cli) is None


def test_a_pipeline_that_completes_as_it_drains_is_not_called_working(cli, shop):
    shop.cluster.after = at_target("stopped", lambda: shop.set_run_state("completed", "stopped"))
    assert "is completed" in cli(*SET, *RESTART).err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_a_script_that_is_catching_up_starts_it(cli, shop, how):
    script = (
        ADD
        + '    if key["word"] == "late":\n        open("hangs", "w")\n        __import__("time").sleep(99)\n'
    )
    shop.on_drain = lambda: shop.work_payload("counter", "/word-state", ["late"], b"{count=1}")
    with cli.start("migrate", P, WORDS, cli.write("m.py", script), *RESTART) as command:
        wait_until((cli.folder / "hangs").exists)
        command.send_signal(how)
        assert command.wait() == 130
    assert (shop.run_state, window(cli), added(shop, KEYS)) == ("working", None, {0})


def test_a_script_that_catches_every_exception_cannot_outlast_the_time_limit(cli, shop):
    script = (
        ADD
        + """    while key["word"] == "late":
        with __import__("contextlib").suppress(Exception):
            __import__("time").sleep(99)
"""
    )
    shop.on_drain = lambda: shop.work_payload("counter", "/word-state", ["late"], b"{count=1}")
    cli.process("migrate", P, WORDS, cli.write("m.py", script), *RESTART, "--stop-timeout", "2s", status=6)
    assert (shop.run_state, window(cli)) == ("working", None)


def test_one_who_may_not_write_is_told_that_it_was_not_stopped(cli, shop):
    shop.cluster.read_only = True
    assert "was not stopped" in cli(*SET, *RESTART, status=6).err


def test_with_no_controller_the_advice_is_not_the_option_that_was_given(cli, shop):
    shop.stop_controller()
    said = cli(*SET, *RESTART, status=3).err
    assert "No controller" in said and "--restart" not in said


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_run_that_was_undone_in_its_window_is_undone_again_to_close_it(cli, shop, migration, is_shared):
    if is_shared:
        cli("share", P, "--commit")
    undo = advice(halfway(cli, shop, *migration, "--restart"), "undo")
    cli(*undo[:-1], "--commit")
    assert window(cli)
    cli(*undo, "--commit")
    assert (added(shop, KEYS), shop.run_state, window(cli)) == ({0}, "working", None)
    cli(*undo, "--commit", status=3)


def test_after_a_start_that_is_denied_the_summary_s_undo_works_as_typed(shared, shop):
    shop.cluster.before = at_target("completed", DENIED)
    shared(*advice(shared(*SET, *RESTART, status=6).out, "undo"), "--commit")
    assert (word(shop, "hello")["count"], shop.run_state) == (3, "working")


def test_a_follower_that_is_ended_says_that_the_window_is_open(shared, shop, migration):
    scheduler = shop.cluster.scheduler
    shop.cluster.after = at("insert_rows", lambda: setattr(scheduler, "slots", 0))
    scheduler.slots = 1
    with shared.start(*migration, "--operation", "--jobs", "2", *RESTART) as launcher:
        wait_until(lambda: scheduler.slots == 0 and not scheduler.jobs("running"))
        launcher.kill()
    follower = shared.start("apply", record(shop)["run"], "--operation", *RESTART)
    assert any("in operation" in line for line in follower.stderr)
    follower.send_signal(signal.SIGTERM)
    _, said = follower.communicate(timeout=60)
    assert "still stopped, with its window open" in said and "--restart" in advice(said, "undo")
