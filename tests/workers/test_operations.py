"""A run in parts, as operations on the stand-in. Each job is a real process with only Python around it."""

import json
import os
import shlex
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowstate
from flowstate.workers import bundle, operation_spec
from tests.harness import PROFILE, WORDS, P, added, at, put_word, tally, wait_until, word
from tests.shop import add_words
from tests.standin import DropConnection, YtError, serve

ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'
OPERATION, THERE = ("--operation", "--jobs", "2"), ("--pipeline", P)
JSON = ("--format", "json")
LEASE_IS_OVER = 31


@pytest.fixture
def scheduler(shop):
    return shop.cluster.scheduler


@pytest.fixture
def migration(shared, shop):
    add_words(shop, 40)
    return lambda text=ADD: ("migrate", P, WORDS, shared.write("m.py", text))


def folder(shop):
    return {path: node for path, node in dict(shop.cluster.master.nodes).items() if "/flowstate/" in path}


def holds(shop):
    return [name for name in shop.cluster.attributes[f"{P}/flowstate"] if name.startswith("operation_")]


def is_live(scheduler):
    return any(operation.state == "running" for operation in list(scheduler.operations.values()))


@pytest.mark.from_scratch
def test_code_and_token_reach_the_jobs_and_rows_pass_only_through_them(shared, shop, scheduler, migration):
    shared.write("steps/__init__.py", "ONE = 1\n")
    shared.write("data/zero.txt", "0")
    script = """
        import flowstate, steps
        Profile = flowstate.load_proto("profile.proto:shop.Profile")
        def migrate(ctx, key):
            step = steps.ONE + int(open("data/zero.txt").read()) + Profile().count
            ctx.state("word-state", key).get()["count"] += step
    """
    readers = set()
    with serve(shop.cluster, token="secret") as inside, serve(shop.cluster, discoverable=False) as outside:
        there = {"YT_PROXY": outside, "YT_USE_HOSTS": "0", "YT_TOKEN": "secret"}
        options = (
            *OPERATION,
            "--ship",
            "data",
            "--job-proxy",
            inside,
            "--pool",
            "p",
            "--operation-spec",
            "{weight=3}",
        )
        shop.cluster.before = lambda request: request.command == "insert_rows" and readers.add(request.proxy)
        done = shared(*migration(script), *options, "--commit", **there)
        specs = [operation.spec for operation in scheduler.operations.values()]
        assert "In 2 parts" in done.out and list(scheduler.operations)[-1] in done.err
        assert (added(shop, 40), [(spec["pool"], spec["weight"]) for spec in specs]) == ({1}, [("p", 3)] * 2)
        assert readers and outside not in readers
        assert "secret" not in f"{specs} {folder(shop)}" and not any("work-" in path for path in folder(shop))
        assert tally(shared.commit("undo", shared.json("history", **there)["run"], **there)) == {
            "updated": 41
        }
    assert added(shop, 40) == {0}


def test_a_local_run_is_undone_by_an_operation_with_its_schema(shared, shop):
    before = shop.payload("counter", "/profile", "hello")
    run = shared.commit("set", P, "counter/profile", "hello", *PROFILE, "--field", "name=Bob")["run"]
    assert '"Bob"' in shared("undo", run, *PROFILE, "--operation", "--commit").out
    assert (shop.payload("counter", "/profile", "hello"), holds(shop)) == (before, [])


def test_a_plan_from_an_operation_leaves_nothing_and_applies_here(shared, shop, migration):
    shared(*migration(), *OPERATION, "--plan", "p")
    assert folder(shop) == {}
    shared.commit("apply", "p", "--jobs", "1")
    assert added(shop, 40) == {1}


def test_an_error_is_the_local_one_and_is_not_retried(shared, shop, scheduler, migration):
    command = (*migration(ADD + '    assert key[0] != "w7", "mine"\n'), "--commit")
    assert shared(*command, *OPERATION, status=5).err.endswith(shared(*command, status=5).err)
    assert (len(scheduler.jobs("failed")), folder(shop), is_live(scheduler)) == (0, {}, False)


def test_what_an_operation_needs_is_said_before_one_starts(cli, shop, scheduler, monkeypatch):
    clear = ("clear", P, WORDS, "--all", "--operation", "--dry-run")
    assert "flowstate share" in cli(*clear, status=3).err
    cli("share", P, "--commit")
    assert "--read-only" in cli(*clear, "--read-only", status=3).err
    for bad in ("{", "[]", '{alias="*mine"}', "{tasks={other={}}}", "{tasks={parts={job_count=1}}}"):
        assert "--operation-spec" in cli(*clear, "--operation-spec", bad, status=2).err
    assert "nowhere" in cli(*clear, "--ship", "nowhere", status=2).err
    assert "3.12" in cli(*clear, "--job-python", "python3", status=2).err
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(flowstate.UsageError, match=r'job_python="3\.12"'):
        bundle.python_of_jobs(None)
    assert (scheduler.operations, folder(shop)) == ({}, {})


def test_jobs_with_another_python_name_the_option(shared, scheduler, monkeypatch):
    monkeypatch.setattr(bundle, "this_python", lambda: "3.99 linux x86_64")
    err = shared("clear", P, WORDS, "--all", *OPERATION, "--commit", status=2).err
    assert "--job-python 3." in err and "3.99" not in err and not is_live(scheduler)


def test_an_image_that_cannot_start_is_reported(shared):
    err = shared("clear", P, WORDS, "--all", *OPERATION, "--image", "nowhere", "--commit", status=6).err
    assert "no image nowhere" in err


def test_the_users_spec_lies_between_our_defaults_and_our_needs():
    given = flowstate.Operation(spec={"tasks": {"parts": {"memory_limit": 5, "file_paths": ["//theirs"]}}})
    spec = operation_spec.operation_spec(
        given, "title", "*alias", 8, 3, "3.12 linux x86_64", ["//ours"], "secret", {}
    )
    task = spec["tasks"]["parts"]
    assert (task["memory_limit"], task["file_paths"], task["job_count"]) == (5, ["//theirs", "//ours"], 8)
    assert (spec["resource_limits"], spec["secure_vault"]) == ({"user_slots": 3}, {"YT_TOKEN": "secret"})


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGHUP])
def test_a_writing_operation_outlives_the_command_and_holds_its_run(shared, shop, scheduler, migration, stop):
    shared(*migration(), "--jobs", "2", "--plan", "p")
    shop.cluster.before = at("start_operation", lambda: setattr(scheduler, "slots", 0), skip=1)
    command = shared.start("apply", "p", "--operation", "--commit")
    assert "Checking" in command.stderr.readline() and "Writing" in command.stderr.readline()
    command.send_signal(stop)
    command.communicate(timeout=60)
    operation = list(scheduler.operations)[-1]
    for refused in (["undo"], ["apply"], ["history", "--forget", "--force"]):
        assert operation in shared(*refused, "p", "--commit", status=3).err
    shop.cluster.before = at("list", lambda: setattr(scheduler, "slots", 2))
    assert shared.commit("apply", "p", "--operation")["status"] == "applied"
    assert (len(scheduler.operations), added(shop, 40)) == (2, {1})
    assert not any("work-" in path for path in folder(shop))


def test_ctrl_c_aborts_the_operation_and_frees_the_run_at_once(shared, shop, scheduler, migration):
    scheduler.slots = 1

    def interrupt():
        scheduler.jobs("running")[0].freeze()
        command.send_signal(signal.SIGINT)

    shop.cluster.after = at("insert_rows", interrupt, skip=1)
    command = shared.start(*migration(), *OPERATION, "--commit")
    command.communicate(timeout=120)
    assert (command.returncode, list(scheduler.operations.values())[-1].state) == (130, "aborted")
    assert added(shop, 40) == {0, 1}
    shared.commit("undo", shared.json("history")["run"], "--jobs", "1")
    assert added(shop, 40) == {0}


def test_planning_ends_with_its_command_and_its_files_expire(shared, shop, scheduler, migration):
    scheduler.slots = 0
    command = shared.start(*migration(), *OPERATION, "--commit")
    wait_until(lambda: is_live(scheduler))
    command.kill()
    command.communicate()
    shop.cluster.advance(LEASE_IS_OVER)
    wait_until(lambda: not is_live(scheduler))
    shop.cluster.advance(24 * 3600)
    assert folder(shop) == {}


def test_a_migration_whose_operation_cannot_start_can_be_run_again(shared, shop, migration):
    shared(*migration(), "--plan", "p")
    shop.cluster.before = at("start_operation", YtError("No such pool"))
    with pytest.raises(flowstate.StoreError, match="No such pool"):
        flowstate.find_run("p").apply(operation=True, check_first=False)
    assert (shared.json("history")["status"], holds(shop)) == ("planned", [])
    shared.commit(*migration())


def test_a_follower_that_skips_conflicts_goes_on_where_the_operation_stopped(
    shared, shop, scheduler, migration
):
    shared(*migration(), "--plan", "p")
    put_word(shop, "w1", b"{count=-5}")
    scheduler.slots = 0
    with ThreadPoolExecutor() as pool:
        starter = pool.submit(flowstate.find_run("p").apply, operation=True, check_first=False)
        wait_until(lambda: is_live(scheduler))
        follower = shared.start("apply", "p", "--operation", "--skip-conflicts", "--commit", *JSON)
        assert any("in operation" in line for line in follower.stderr)
        scheduler.slots = 1
        out, err = follower.communicate(timeout=120)
        assert "w1" in str(starter.exception())
    assert (follower.returncode, tally(json.loads(out))) == (4, {"updated": 40, "conflicts": 1})
    assert "The rest is written" in err and (shop.cluster.rows_written, holds(shop)) == (40, [])


def test_a_job_that_dies_as_it_fails_has_stopped_the_rest_and_its_reason_is_found_again(
    shared, shop, scheduler, migration
):
    def preempt(request):
        if request.command == "set" and request.parameters["path"].endswith("/stop") and not answers:
            answers.append([path for path in folder(shop) if path.endswith("/answer")])
            scheduler.jobs("running")[0].preempt()
            shop.cluster.advance(LEASE_IS_OVER)

    shared(*migration(), "--plan", "p")
    put_word(shop, "w1", b"{count=-5}")
    answers, shop.cluster.after = [], preempt
    with pytest.raises(flowstate.ConflictError, match="w1"):
        flowstate.find_run("p").apply(operation=True, check_first=False)
    assert (answers, len(scheduler.jobs("aborted"))) == ([[]], 1)


def test_a_launcher_or_follower_that_is_ended_counts_what_is_written(shared, shop, scheduler, migration):
    def leave(command, stop):
        command.send_signal(stop)
        out, err = command.communicate(timeout=60)
        assert json.loads(out)["updated"] == shop.cluster.rows_written > 0
        assert "More may have been written" in err and "Nothing was written" not in err

    scheduler.slots = 1
    shop.cluster.after = at("insert_rows", lambda: setattr(scheduler, "slots", 0))
    launcher = shared.start(*migration(), *OPERATION, "--commit", *JSON)
    wait_until(lambda: scheduler.slots == 0 and not scheduler.jobs("running"))
    leave(launcher, signal.SIGTERM)
    follower = shared.start("apply", shared.json("history")["run"], "--operation", "--commit", *JSON)
    assert any("in operation" in line for line in follower.stderr)
    leave(follower, signal.SIGHUP)


def test_a_lost_reply_starts_no_second_operation(shared, shop, scheduler, migration):
    shop.cluster.after = at("start_operation", DropConnection())
    assert shared.json(*migration(), "--operation", "--jobs", "1", "--dry-run")["updated"] == 41
    assert len(scheduler.operations) == 1


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_workspace_that_may_not_be_removed_is_named_with_the_permission(shared, shop, migration, is_saved):
    shared(*migration(), "--plan", "p")
    shop.cluster.master.may_remove = False
    command = ("apply", "p") if is_saved else migration()  # Fresh parts are moved, which needs it too.
    err = shared.process(*command, "--operation", "--jobs", "1", "--commit", status=0 if is_saved else 6).err
    (left,) = [path for path in folder(shop) if path.rpartition("/")[2].startswith("work-")]
    assert f"The workspace {left} is left" in err and f'"remove" permission on {P}/flowstate,' in err


def test_an_expiry_that_is_denied_names_the_permission(shared, shop, migration):
    shop.cluster.before = at("set", YtError("Access denied", 901))
    err = shared(*migration(), *OPERATION, "--dry-run", status=6).err
    assert f'"remove" permissions on {P}/flowstate' in err and folder(shop) == {}


def test_jobs_get_the_clients_ca_bundle_role_and_aliases(shared, shop, migration):
    shared.write("ca.pem", "ours")
    script = """
        import os, yt.wrapper
        proxy = yt.wrapper.default_config.get_config_from_env()["proxy"]
        seen = [open(os.environ["REQUESTS_CA_BUNDLE"]).read(), proxy["http_proxy_role"], proxy["aliases"]["home"]]
        def migrate(ctx, key):
            ctx.state("word-state", key).get()["seen"] = seen
    """
    address = os.environ["YT_PROXY"]
    config = f'{{proxy={{ca_bundle_path="ca.pem"; http_proxy_role=batch; aliases={{home="{address}"}}}}}}'
    options = ("--operation", "--jobs", "1", "--job-proxy", "home")
    shared.commit(*migration(script), *options, YT_CONFIG_PATCHES=config)
    assert word(shop, "hello")["seen"] == ["ours", "batch", address]


def test_jobs_that_are_sent_to_a_proxy_out_of_reach_are_told_how_to_stay(shared, shop, migration):
    """So it is in the Docker cluster, whose one proxy gives the port that it has outside."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        with serve(shop.cluster, hosts=[f"127.0.0.1:{port.getsockname()[1]}"]) as inside:
            command = (*migration(), "--operation", "--jobs", "1", "--job-proxy", inside, "--commit")
            once = ("--operation-spec", "{max_failed_job_count=1}")
            err = shared(*command, *once, status=6, FLOWSTATE_RETRY_SECONDS="0").err
            shared(*command, *shlex.split(err.rpartition("add ")[2].rstrip(".\n")))
    assert added(shop, 40) == {1}
