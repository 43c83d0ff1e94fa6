"""A snapshot at a //path holds what a file would, however it was cut, and is whole or an error."""

from dataclasses import replace
from pathlib import Path

import pytest
from yt import yson

import flowstate
from flowstate.storage.store import SNAPSHOT_ATTRIBUTE
from tests.harness import WORDS, P
from tests.reading.test_snapshot_windows import first, held, work_everywhere
from tests.shop import DATA, add_words

BACKUP, DAY = "//home/shop/monday", 86_400
LOCAL, OPERATION = ("--jobs", "3"), ("--operation", "--jobs", "2")


@pytest.fixture(autouse=True)
def nodes(shop):
    add_words(shop, 60)
    return shop.cluster.master.nodes


def copied(cli, source, name, *options):
    cli("snapshot", source, name, *options)
    return held(name)


@pytest.mark.parametrize("how", [(), LOCAL, OPERATION])
def test_it_holds_what_a_file_holds(shared, shop, nodes, how):
    for key in (["no hash"], [], None, [yson.YsonUint64(2**64 - 1), "last"]):
        shop.states.put({"computation_id": "counter", "key": key, "name": "/x", "state": {"payload": "1"}})
    before = set(nodes)
    assert "can read" in shared("snapshot", P, BACKUP, *how).err
    assert set(nodes) - before == {BACKUP, *(f"{BACKUP}/{n}" for n in range(int(how[-1]) if how else 1))}
    assert copied(shared, BACKUP, "copy.flowstate") == copied(shared, P, "direct.flowstate")


@pytest.mark.parametrize("selection", [(), ("--sample", "50%"), ("--match", "word=w7")])
def test_a_file_goes_to_the_cluster_and_back(cli, selection):
    direct = copied(cli, P, "direct.flowstate", *selection)
    cli("snapshot", "direct.flowstate", BACKUP, *LOCAL)
    assert copied(cli, BACKUP, "copy.flowstate") == direct


def test_it_never_changes(cli, nodes):
    cli("snapshot", P, BACKUP)
    before = dict(nodes)
    assert "already exists" in cli("snapshot", P, BACKUP, status=2).err
    assert "copy it to a file" in cli("clear", BACKUP, WORDS, "hello", "--commit", status=3).err
    cli("clear", BACKUP, WORDS, "nobody", "--commit", status=3)
    assert nodes == before


def test_a_key_file_is_warned_of_once(cli):
    keys = cli.write("keys.csv", "user\nann\n")
    assert cli("snapshot", P, BACKUP, "visits/*", "--keys", keys, *LOCAL).err.count("names only user") == 1


def test_get_fetches_one_part(cli, shop):
    cli("snapshot", P, BACKUP, *LOCAL)
    read = []
    shop.cluster.before = lambda request: read.append(request.command)
    assert cli.json("get", BACKUP, WORDS, "w7")["count"] == 7
    assert read.count("read_file") == 1


def test_a_part_by_itself_is_partial(cli, nodes):
    cli("snapshot", P, BACKUP, *LOCAL)
    Path("part.flowstate").write_bytes(nodes[f"{BACKUP}/1"].content)
    with flowstate.open("part.flowstate") as part:
        assert not part.edited
    assert cli.commit("restore", P, "part.flowstate")["deleted"] == 0


@pytest.mark.parametrize("fault", ["is missing", "is cut short", "has been replaced"])
def test_a_bad_part_is_an_error(cli, shop, nodes, fault):
    cli("snapshot", P, BACKUP, *LOCAL)
    node = nodes.pop(path := f"{BACKUP}/1")
    if fault != "is missing":
        nodes[path] = replace(
            node, content=node.content[:-9] + (b"" if fault == "is cut short" else b"!" * 9)
        )
    assert f"{path} {fault}" in cli("restore", P, BACKUP, "--commit", status=6).err
    assert shop.cluster.rows_written == 0


def test_a_restore_is_one_run_however_the_snapshot_was_cut(cli, shop):
    cli("snapshot", P, BACKUP, "--jobs", "2")
    add_words(shop, 70)
    cli.commit("clear", P, WORDS, "w1")
    summary = cli.commit("restore", P, BACKUP, "--with-timers", *LOCAL)
    assert (summary["created"], summary["deleted"]) == (1, 10)
    cli("diff", BACKUP, P, "--with-timers")
    assert cli.commit("undo", summary["run"])["created"] == 10


def test_it_expires_only_when_told_to(cli, shop, nodes):
    cli("snapshot", P, BACKUP)
    cli("snapshot", P, "//home/shop/brief", "--expires", "30d")
    shop.cluster.advance(29 * DAY)
    assert "//home/shop/brief" in nodes
    shop.cluster.advance(2 * DAY)
    assert "//home/shop/brief" not in nodes and BACKUP in nodes


def test_a_start_during_any_part_makes_it_inconsistent(cli, shop):
    states = iter(["stopped", "stopped", "working"])

    def run_for_a_moment(request):
        if "get-pipeline-state" in request.parameters.values():
            shop.set_run_state(next(states, "stopped"))

    shop.cluster.before = run_for_a_moment
    assert "different moments" in cli("snapshot", P, BACKUP).err
    assert "inconsistent-snapshot" in cli("restore", P, BACKUP, "--commit", status=3).err


@pytest.mark.parametrize("how", [(), LOCAL])
def test_a_restart_catches_each_part_up(cli, shop, how):
    shop.states.put(first(shop.states, computation_id="ledger") | {"computation_id": "removed"})
    shop.set_run_state("working")
    shop.on_drain = lambda: work_everywhere(shop)
    assert cli.json("snapshot", P, BACKUP, "--stop", "--commit", *how)["caught_up"] > 5
    assert copied(cli, BACKUP, "copy.flowstate")[1] == copied(cli, P, "direct.flowstate")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("snapshot", P, "s.flowstate", *LOCAL), 2, "only to a //path"),
        (("snapshot", P, "s.flowstate", "--expires", "1d"), 2, "can expire"),
        (("snapshot", P, BACKUP, "--expires", "soon"), 2, "length of time"),
        (("snapshot", P, BACKUP, "--shard", "1/2", *LOCAL), 2, "each cut the keys"),
        (("snapshot", P, "//home/nowhere/monday"), 2, "no folder"),
        (("snapshot", P, f"{BACKUP}/@note"), 2, "plain path"),
        (("snapshot", P, BACKUP, "--read-only"), 3, "turned off"),
        (("snapshot", P, BACKUP, *OPERATION), 3, "shared"),
        (("restore", P, str(DATA / "v1.flowstate"), *OPERATION, "--commit"), 2, "their own cluster"),
        (("states", "//home/shop"), 2, "or a snapshot"),
    ],
)
def test_a_refusal_leaves_nothing(cli, nodes, arguments, status, said):
    before = dict(nodes)
    assert said in cli(*arguments, status=status).err
    assert nodes == before and not list(Path().glob("*.flowstate"))


def test_version_1_opens_whole_and_a_newer_one_is_refused(cli, shop):
    master, described = shop.cluster.master, yson.loads((DATA / "v1.node.yson").read_bytes())
    master.plant(BACKUP, master.new_node("map_node", {SNAPSHOT_ATTRIBUTE: described}))
    for number in range(2):
        content = (DATA / f"v1.node-{number}.flowstate").read_bytes()
        master.plant(f"{BACKUP}/{number}", master.new_node("file", content=content))
    assert {line["key"][0] for line in cli.lines("scan", BACKUP, WORDS)} == {
        "hello",
        *(f"w{n}" for n in range(5)),
    }
    master.nodes[BACKUP].attributes[SNAPSHOT_ATTRIBUTE]["version"] = 2
    assert "newer flowstate" in cli("states", BACKUP, status=2).err
