"""A run that another process moves or forgets, or that goes out of reach, while this one is using it."""

import pytest

import flowstate
from flowstate.storage.connection import Connection
from tests.harness import WORDS, P, added, at
from tests.shop import add_words
from tests.standin import DropConnection

ADD = 'def migrate(ctx, key):\n    ctx.state("word-state", key).get()["count"] += 1\n'


@pytest.fixture
def migration(cli, shop):
    add_words(shop, 6)
    return "migrate", P, WORDS, cli.write("m.py", ADD), "--jobs", "2"


def test_a_run_in_parts_that_is_open_can_be_read_after_it_is_forgotten(cli, migration):
    run = cli.commit(*migration)["run"]
    found = flowstate.find_run(run)
    with found._record() as record:
        cli("history", run, "--forget", "--commit")
        assert (record.status, record.size) == ("applied", 7)


def test_a_run_is_found_while_another_process_moves_it_to_the_cluster(cli, shop, migration, monkeypatch):
    run = cli.commit(*migration)["run"]
    shop.cluster.attributes[f"{P}/flowstate"] = {"flowstate_format_version": 1}
    undo, call = flowstate.find_run(run).plan_undo(jobs=1), Connection.call

    def answer_and_then_move(connection, command, parameters, *rest):
        try:
            return call(connection, command, parameters, *rest)
        finally:
            if parameters.get("path") == f"{P}/flowstate/{run}/@":
                monkeypatch.setattr(Connection, "call", call)
                cli("share", P, "--commit")

    monkeypatch.setattr(Connection, "call", answer_and_then_move)
    assert (undo.apply().status, added(shop, 6)) == ("applied", {0})


def test_a_launcher_that_loses_the_cluster_says_that_its_jobs_may_write(shared, shop, migration):
    def go_down():
        shop.cluster.before = lambda request: at(request.command, DropConnection())(request)
        raise DropConnection

    shared(*migration, "--plan", "p.plan")
    shop.cluster.after = at("start_operation", go_down)
    with pytest.raises(flowstate.StoreError, match="More may have been written") as raised:
        flowstate.find_run("p.plan").apply(operation=True, check_first=False)
    assert raised.value.summary.status == "unfinished"
