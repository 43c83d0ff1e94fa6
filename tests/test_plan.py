import functools
import os
from pathlib import Path

import pytest
import yt.wrapper

import flowstate
import flowstate.testing
from tests import shop as sample
from tests.harness import WORDS, P, at, put_word, word
from tests.shop import add_words
from tests.standin import serve


def add_one(ctx, key):
    ctx.state("word-state", key).get()["count"] += 1


def add(amount, ctx, key):
    ctx.state("word-state", key).get()["count"] += amount


@pytest.fixture
def words(pipeline):
    return pipeline.state(WORDS)


def test_a_plan_has_written_nothing_and_leaves_nothing(words, shop):
    plan = words.select().plan_set(fields={"count": 4})
    ((change),) = plan.changes()
    assert (change.state, change.key["word"], change.before["count"], change.after["count"]) == (
        WORDS,
        "hello",
        3,
        4,
    )
    assert "+ count = 4" in plan.preview()
    assert plan.check() == plan.summary == flowstate.Summary(updated=1)
    assert (shop.cluster.rows_written, Path("home").exists()) == (0, False)


def test_a_plan_that_is_applied_twice_writes_once(words, shop):
    plan = words.select().plan_migrate(add_one)
    first, second = plan.apply(), plan.apply()
    assert (first.id, first.summary.updated, second.summary.updated) == (plan.id, 1, 0)
    assert word(shop, "hello")["count"] == 4


def test_a_run_is_listed_undone_and_forgotten(words, shop):
    run = words.select().plan_clear().apply()
    undo = run.plan_undo().apply()
    assert [(found.id, found.status) for found in flowstate.runs()] == [
        (undo.id, "applied"),
        (run.id, "undone"),
    ]
    assert (run.status, undo.undoes, words.get("hello")["count"]) == ("undone", run.id, 3)
    run.forget()
    assert (run.forgotten, len(flowstate.runs())) == (True, 1)


def test_a_plan_with_no_changes_keeps_no_run(words):
    run = words.select(keys=[]).plan_clear().apply()
    assert (run.id, run.status, list(run.changes()), run.plan_undo().apply().id) == (None, None, [], None)
    assert flowstate.runs() == []


def test_check_runs_the_gate_and_counts_conflicts(words, shop):
    plan = words.select().plan_clear()
    put_word(shop, "hello", "1")
    assert plan.check().conflicts == 1
    shop.set_run_state("working")
    with pytest.raises(flowstate.RefusedError, match="working"):
        plan.check()
    assert plan.check(gate=False).conflicts == 1


@pytest.mark.parametrize(("check_first", "written"), [(True, False), (False, True)])
def test_check_first_finds_a_late_conflict_before_the_first_write(
    words, shop, small_pages, check_first, written
):
    add_words(shop, 30)
    plan = words.select().plan_clear()
    put_word(shop, list(plan.changes())[-1].key["word"], "1")
    with pytest.raises(flowstate.ConflictError) as caught:
        plan.apply(check_first=check_first)
    assert (shop.cluster.rows_written > 0, caught.value.run is not None) == (written, written)
    assert caught.value.summary.conflicts == 1


def test_a_run_that_stops_is_on_the_error_and_can_be_finished(words, shop, small_pages):
    add_words(shop, 30)
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"))
    with pytest.raises(flowstate.RefusedError, match=r"error\.run\.apply") as caught:
        words.select().plan_clear().apply()
    assert (caught.value.run.status, caught.value.summary.deleted) == ("unfinished", 10)
    shop.set_run_state("stopped")
    assert caught.value.run.apply().summary.deleted == 31


def test_an_undo_that_was_planned_before_its_run_went_on_is_refused(words, shop, small_pages):
    add_words(shop, 30)
    shop.cluster.after = at("commit_transaction", lambda: shop.set_run_state("working"))
    with pytest.raises(flowstate.RefusedError) as caught:
        words.select().plan_clear().apply()
    shop.set_run_state("stopped")
    stale = caught.value.run.plan_undo()
    caught.value.run.apply()
    with pytest.raises(flowstate.RefusedError, match="since"):
        stale.apply()


def test_of_two_plans_to_undo_one_run_only_one_is_applied(words):
    run = words.select().plan_clear().apply()
    first, second = run.plan_undo(), run.plan_undo()
    first.apply()
    with pytest.raises(flowstate.RefusedError, match="has been undone"):
        second.apply()


def test_a_saved_plan_is_a_run_that_the_command_line_applies(words, cli):
    plan = words.select().plan_clear()
    plan.save("all.plan")
    assert flowstate.find_run("all.plan").summary == plan.summary
    assert cli.commit("apply", "all.plan")["run"] == plan.id
    assert plan.apply().summary.deleted == 0


def test_an_applied_run_does_not_keep_the_keys_that_it_passed_over(words, shop, cli):
    put_word(shop, "Zebedee", "{count=0}")
    words.select(where="value['count'] > 0").plan_clear().apply()
    assert not any(b"Zebedee" in path.read_bytes() for path in cli.home_files())


def test_a_rehearsal_is_planned_for_the_real_pipeline(pipeline, shop):
    pipeline.snapshot("s.flowstate")
    with flowstate.open("s.flowstate") as copy:
        rehearsal = copy.state(WORDS).select().plan_migrate(add_one).apply()
        assert [found.before["count"] for found in pipeline.diff(copy)] == [3]
    rehearsal.plan_for(pipeline).apply()
    assert (word(shop, "hello")["count"], list(pipeline.diff("s.flowstate"))) == (4, [])


def test_a_function_is_the_same_migration_by_its_file_and_name(words, shop):
    words.select().plan_migrate(add_one).apply()
    words.select().plan_migrate(functools.partial(add, 10)).apply()
    for function in (add_one, functools.partial(add, 100)):
        with pytest.raises(flowstate.RefusedError, match="again=True"):
            words.select().plan_migrate(function).apply()
    with pytest.raises(flowstate.RefusedError):
        words.select().plan_migrate(add_one, fail_fast=True)
    words.select().plan_migrate(add_one, again=True).apply()
    assert word(shop, "hello")["count"] == 15


def test_a_function_called_migrate_is_its_file_and_one_with_no_file_needs_again(words, cli):
    source = "def migrate(ctx, key):\n    ctx.state('word-state', key).get()['count'] += 1\n"
    cli.commit("migrate", P, WORDS, cli.write("m.py", source))
    for name in ("m.py", "<stdin>"):
        exec(compile(source, name, "exec"), scope := {})
        with pytest.raises(flowstate.RefusedError, match="again=True"):
            words.select().plan_migrate(scope["migrate"]).apply()
    assert words.select().plan_migrate(scope["migrate"], again=True).summary.updated == 1


def test_plans_and_runs_keep_their_pipelines_client_and_home(shop):
    del os.environ["YT_PROXY"]
    with serve(shop.cluster, token="right") as address:
        client = yt.wrapper.YtClient(address, token="right")
        with pytest.raises(flowstate.ReadOnlyStateError):
            flowstate.open(P, client=client, read_only=True).state(WORDS).select().plan_clear().apply()
        with flowstate.open(P, client=client, home="mine") as mine:
            run = mine.state(WORDS).select().plan_clear().apply()
        run.plan_undo().apply()
    assert (len(flowstate.runs(home="mine")), flowstate.runs()) == (2, [])


def test_python_makes_no_more_requests_than_the_command(cli, shop):
    add_words(shop, 1500)
    cli("set", P, WORDS, "--all", "--field", "count=-1", "--commit")
    by_command = shop.cluster.calls.copy()
    shop.cluster.calls.clear()
    flowstate.open(P).state(WORDS).select().plan_set(fields={"count": -2}).apply(check_first=False)
    assert shop.cluster.calls <= by_command


def test_a_testing_pipeline_needs_no_cluster_and_vanishes():
    tables = {"//home/shop/totals": {"hits": "int64"}}
    with flowstate.testing.pipeline(sample.DATA / "shop.yson", tables) as pipeline:
        for name, key in (("totals", ["ann", 7]), ("ledger/balance", 5)):
            pipeline.state(name).select(keys=[key]).plan_set({"hits": 2}).apply()
            assert pipeline.state(name).get(key) == {"hits": 2}
        home = pipeline.home
    assert (home.exists(), flowstate.runs()) == (False, [])
    with (
        pytest.raises(flowstate.UsageError, match="Did you mean"),
        flowstate.testing.pipeline(sample.DATA / "shop.yson", {"//home/shop/total": {}}),
    ):
        pass
