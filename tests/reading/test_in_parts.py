"""`check` and `export` in parts give what one process gives, and flowstate.toml shapes their operations."""

import copy

import pytest
from yt import yson

import flowstate
from flowstate.storage.scheduler import Scheduler
from tests.harness import PROFILE, WORDS, P, at, wait_until
from tests.shop import PARTITION, add_words
from tests.standin import Cluster, YtError, serve

LOCAL, OPERATION = ("--jobs", "3"), ("--operation", "--jobs", "2")
TABLE, RAW, JSON = "//home/shop/result", ("--as", "raw"), ("--format", "json")
TIMED = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message Timed { google.protobuf.Timestamp at = 1; }
"""


def lines(done):
    """What a command said, in any order. Its last line may list the kinds of problem in another."""
    said = [line for line in done.err.splitlines() if " problems: " not in line]
    return sorted(done.out.splitlines()), sorted(said)


def table(shop):
    node = shop.cluster.master.nodes.get(TABLE)
    return node and (list(node.attributes["schema"]), sorted(map(yson.dumps, node.content)))


def exported(cli, shop, *arguments, status=0):
    """What an export says and writes, which must be all that it leaves."""
    before = set(shop.cluster.master.nodes)
    outcome = lines(cli("export", P, *arguments, status=status)), table(shop)
    shop.cluster.master.nodes.pop(TABLE, None)
    assert set(shop.cluster.master.nodes) == before
    return outcome


@pytest.fixture
def troubled(shop):
    add_words(shop, 60)
    for number in range(0, 60, 4):
        shop.put_row("counter", "/word-state", [f"w{number}"], compressed=b"junk")
        shop.put_timer("visits", [f"u{number}", 1], "same", 1_900_000_000, stream="unknown")
    for computation, key in [("counter", ["no hash"]), ("counter", []), ("removed", [5, b"\xff"])]:
        shop.states.put({"computation_id": computation, "key": key, "name": "/x", "state": {"payload": "1"}})
    shop.cluster.tables[f"{P}/partition_states"].put(
        {"partition_id": PARTITION, "name": "/torn", "compressed": b"junk"}
    )


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ((), 1),
        (("--match", "word=w4"), 1),
        (("--match", "word=nobody"), 0),
        ((WORDS, "--where", "value['count'] > 3"), 5),
        (("counter/profile", *PROFILE, "--was", PROFILE[1]), 1),
    ],
)
def test_a_check_in_parts_says_what_one_process_says(cli, shop, troubled, options, status):
    del shop.cluster.master.nodes["//home/shop/totals"]
    status = (0, 1) if status == 0 else status
    alone, together = (cli("check", P, *options, *how, *JSON, status=status) for how in ((), LOCAL))
    assert (together.status, lines(together)) == (alone.status, lines(alone))


def test_a_release_is_checked_in_parts_on_a_snapshot(cli, shop, troubled):
    cli("snapshot", P, "s.flowstate", status=(0, 5))
    spec = copy.deepcopy(shop.spec)
    counter = spec["computations"]["counter"]
    for column in counter["group_by_schema"]:
        column |= {
            name: column[name].replace("word", "term") for name in {"name", "expression"} & set(column)
        }
    del spec["computations"]["visits"]
    cli.write("next.yson", yson.dumps(spec))
    command = ("check", "s.flowstate", "--spec", "next.yson", *JSON)
    alone, together = (cli(*command, *how, status=1) for how in ((), LOCAL))
    assert lines(together) == lines(alone)
    assert together.err.count("fit both") == 1 and "only the live spec names" in together.out


def test_the_library_gives_equal_findings(pipeline, troubled):
    alone = list(pipeline.check())
    assert set(pipeline.check(jobs=1)) == set(pipeline.check(jobs=2)) == set(alone)
    with pytest.raises(flowstate.RefusedError, match="shared"):
        pipeline.check(operation=True)
    with pytest.raises(flowstate.UsageError, match="limit"):
        pipeline.check(jobs=2, limit=1)


@pytest.mark.parametrize(
    "arguments",
    [
        (WORDS, TABLE, *RAW),
        (WORDS, TABLE, *RAW, "--keys", "keys.txt"),
        (WORDS, TABLE, *RAW, "--match", "word=nobody"),
        ("totals", TABLE),
    ],
)
def test_an_export_in_parts_writes_and_says_what_one_process_does(cli, shop, arguments):
    add_words(shop, 30)
    cli.write("keys.txt", "".join(f"w{number}\n" for number in range(25, 45)))
    assert exported(cli, shop, *arguments, *LOCAL) == exported(cli, shop, *arguments)


@pytest.mark.parametrize(
    ("payload", "status", "said"),
    [
        (b"\n\x04\x08\x01\x10\x07\x18\x01", 0, "cut from 30 times"),
        (b"\xff", 5, "20 more rows"),
        (b"\n\x07\x08\x80\x80\x80\x80\x80\x01", 5, "20 more rows that the columns cannot hold"),
    ],
    ids=["nanoseconds and unknown fields", "undecodable", "too late for a table"],
)
def test_the_warnings_of_parts_are_added_up(cli, shop, payload, status, said):
    for number in range(30):
        shop.put_payload("counter", "/word-state-v2", [f"w{number}"], payload)
    arguments = ("word-state-v2", TABLE, "--proto", f"{cli.write('timed.proto', TIMED)}:Timed")
    together = exported(cli, shop, *arguments, *LOCAL, status=status)
    assert together == exported(cli, shop, *arguments, status=status) and said in str(together)


def test_a_table_is_replaced_only_when_whole(cli, shop):
    cli("export", P, "totals", TABLE)
    before, nodes = table(shop), set(shop.cluster.master.nodes)
    command = ("export", P, WORDS, TABLE, *RAW, "--jobs", "1")
    cli(*command, status=2)
    shop.cluster.before = at("concatenate", YtError("Over the quota", 902))
    cli(*command, "--overwrite", status=6)
    assert table(shop) == before and set(shop.cluster.master.nodes) == nodes
    shop.cluster.master.may_remove = False
    assert "is left" in cli(*command, "--overwrite").err and table(shop) != before
    shop.cluster.advance(86_400)
    assert set(shop.cluster.master.nodes) == nodes


def test_only_local_parts_write_to_another_cluster(shared, shop):
    shared("snapshot", P, "s.flowstate")
    with serve(other := Cluster()) as address:
        target = f"{address}://tmp/words"
        assert "only the pipeline's" in shared("export", P, WORDS, target, *RAW, *OPERATION, status=2).err
        shared("export", "s.flowstate", WORDS, target, *RAW, *LOCAL)
    assert len(other.master.nodes["//tmp/words"].content) == 1


def test_what_parts_cannot_export_is_refused_at_once(cli, shop):
    before = set(shop.cluster.master.nodes)
    cli("export", P, "totals", "totals.csv", *LOCAL, status=2)
    cli("export", P, "totals", TABLE, *LOCAL, "--shard", "0/2", status=2)
    cli("export", P, "totals", TABLE, *LOCAL, "--read-only", status=3)
    cli("export", P, "totals", TABLE, *OPERATION, status=3)
    assert "--as raw" in cli("export", P, WORDS, TABLE, *LOCAL, status=2).err
    assert "--as raw" not in cli("export", P, "ledger/balance", TABLE, *LOCAL, status=2).err
    assert set(shop.cluster.master.nodes) == before


def test_a_job_that_runs_twice_exports_its_rows_once(shared, shop):
    add_words(shop, 40)
    alone, scheduler = exported(shared, shop, WORDS, TABLE, *RAW), shop.cluster.scheduler
    scheduler.on_start = lambda job: len(scheduler.jobs()) == 1 and job.lose()
    before = set(shop.cluster.master.nodes)
    shared("export", P, WORDS, TABLE, *RAW, *OPERATION)
    wait_until(lambda: all(job.process.poll() is not None for job in scheduler.jobs()))
    assert table(shop) == alone[1] and set(shop.cluster.master.nodes) == before | {TABLE}


@pytest.fixture
def specs(monkeypatch):
    """The spec of each operation, which is not started."""
    found = []

    def start(self, spec, transaction):
        found.append(spec)
        raise flowstate.StoreError("Not now.")

    monkeypatch.setattr(Scheduler, "start", start)
    monkeypatch.setattr("flowstate.workers.bundle.packages", lambda *arguments: [])
    return found


def test_settings_shape_every_operation_and_options_win(shared, specs):
    shared.write("flowstate.toml", '[operation]\npool = "a"\nimage = "i"\nspec = "{weight=3; note=x}"\n')
    run = shared.commit("clear", P, WORDS, "hello")["run"]
    shared("check", P, "--jobs", "1", status=(0, 1))
    assert not specs
    shared("undo", run, "--operation", "--commit", status=6)
    shared("check", P, *OPERATION, "--pool", "b", status=6)
    shared("check", P, *OPERATION, "--operation-spec", "{pool=c; weight=5}", status=6)
    with flowstate.open(P, config="flowstate.toml") as pipeline, pytest.raises(flowstate.StoreError):
        list(pipeline.check(operation=flowstate.Operation(image="j")))
    assert [
        (spec["pool"], spec["weight"], spec["note"], spec["tasks"]["parts"]["docker_image"]) for spec in specs
    ] == [
        ("a", 3, "x", "i"),
        ("b", 3, "x", "i"),
        ("c", 5, "x", "i"),
        ("a", 3, "x", "j"),
    ]


@pytest.mark.parametrize(
    "line", ['pol = "a"', "job_python = 3.1", 'job_python = "2"', 'spec = "{"', "spec = {}"]
)
def test_a_wrong_setting_names_its_file(shared, line):
    shared.write("flowstate.toml", f"[operation]\n{line}\n")
    assert "flowstate.toml" in shared("check", P, *OPERATION, status=2).err


def test_a_snapshot_on_the_cluster_is_read_in_parts_only_while_it_is_whole(cli, shop):
    add_words(shop, 30)
    cli("snapshot", P, snapshot := "//home/shop/backup", "--jobs", "2")
    cli("export", P, WORDS, TABLE, *RAW)
    whole = table(shop)
    export = ("export", snapshot, WORDS, TABLE, *RAW, "--overwrite", *LOCAL)
    cli(*export)
    assert table(shop) == whole and lines(cli("check", snapshot, *LOCAL)) == lines(cli("check", snapshot))
    del shop.cluster.master.nodes[f"{snapshot}/1"]
    cli(*export, status=6)
    cli("check", snapshot, *LOCAL, status=6)
    assert table(shop) == whole


def test_a_killed_export_keeps_the_old_table_and_its_parts_expire(cli, shop):
    cli("export", P, "totals", TABLE)
    before, nodes = table(shop), set(shop.cluster.master.nodes)
    shop.cluster.after = at("concatenate", lambda: command.kill())
    command = cli.start("export", P, WORDS, TABLE, *RAW, "--overwrite", "--jobs", "1")
    command.communicate(timeout=90)
    assert table(shop) == before and set(shop.cluster.master.nodes) > nodes
    shop.cluster.advance(86_400)
    assert table(shop) == before and set(shop.cluster.master.nodes) == nodes
