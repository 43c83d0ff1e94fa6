import contextlib
import shutil
import sqlite3

import pytest

from flowstate.storage.database import Database
from tests.harness import WORDS, P, tally, word
from tests.shop import DATA, PARTITION


def newer(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("pragma user_version = 99")


def foreign(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("pragma journal_mode = wal; create table notes (text)")


DAMAGE = {
    "newer flowstate": newer,
    "not a flowstate": foreign,
    "is not a": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "damaged": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(
    ("name", "command"), [("v1.flowstate", ["clear", "f", WORDS, "hello"]), ("v1.run", ["apply", "f"])]
)
def test_a_file_that_we_cannot_use_is_refused_and_left_as_it_is(cli, name, command, cause):
    path = shutil.copyfile(DATA / name, cli.folder / "f")
    DAMAGE[cause](path)
    before = path.read_bytes()
    assert cause in cli(*command, "--commit", status=2).err
    assert path.read_bytes() == before


def test_a_version_1_snapshot_opens_whole(cli, shop):
    snapshot = shutil.copy(DATA / "v1.flowstate", cli.folder)
    assert cli.lines("diff", snapshot, P) == []
    assert cli.json("get", snapshot, "cursor", "--partition", PARTITION) == {"at": 9}
    report = cli.json("inspect", snapshot, "visits", "ann", "7")
    assert report["timers"][0]["trigger_at"] == "2030-03-17T17:46:40+00:00"
    assert report["states"][0]["written_at"] == "2004-01-10T13:37:04+00:00"


def test_a_version_1_run_opens_whole(cli, shop):
    run = shutil.copy(DATA / "v1.run", cli.folder)
    changes = {
        line["state"]: (line.get("before"), line.get("after"))
        for line in cli.lines("history", run, "--pipeline", P)
    }
    assert changes == {
        WORDS: ({"word": "hello", "count": 3}, None),
        "counter/word-state-v2": (None, {"total": 3}),
        "visits/totals": ({"hits": 3, "note": "new"}, {"hits": 4}),
    }
    assert tally(cli.commit("apply", run, "--to", P)) == {"created": 1, "updated": 1, "deleted": 1}
    assert word(shop, "hello", "/word-state-v2") == {"total": 3}


def test_what_a_killed_process_left_is_removed_by_the_next(cli):
    left = cli.folder / cli.write(".partial-flowstate-old", "somebody's data")
    cli("snapshot", P, "s.flowstate")
    assert not left.exists()
    assert (cli.folder / "s.flowstate").stat().st_mode & 0o777 == 0o600


def test_a_version_2_snapshot_opens_whole(cli, shop):
    snapshot = shutil.copy(DATA / "v2.flowstate", cli.folder)
    shop.put_payload("visits", "/pages", ["bob", 1], b"{}")
    assert cli.lines("diff", snapshot, P, "--with-timers") == []
    cli.commit("clear", P, "visits/*", "ann", "7", "--with-timers")
    assert tally(cli.commit("restore", P, snapshot, "--with-timers")) == {"created": 3}
    assert shop.payload("visits", "/pages", "bob", 1) == b"{}"


def test_a_version_2_run_opens_whole(cli, shop):
    run = shutil.copy(DATA / "v2.run", cli.folder)
    (line,) = cli.lines("history", run, "--pipeline", P)
    assert (line["state"], line["key"], line["message_id"]) == ("visits/@timers", ["ann", 7], "m1")
    cli.commit("apply", run, "--to", P)
    assert shop.triggers() == {"m1": 1_900_003_600}


def test_a_file_has_the_lowest_version_that_holds_it(cli):
    cli("snapshot", P, "whole")
    cli("snapshot", P, "partial", "--match", "user=ann")
    cli("snapshot", "partial", "copy")
    cli("clear", P, "visits/*", "--all", "--plan", "states")
    cli("clear", P, "visits/*", "--all", "--with-timers", "--plan", "timers")
    versions = {"whole": 1, "partial": 2, "copy": 2, "states": 1, "timers": 2}
    assert {name: (cli.folder / name).read_bytes()[63] for name in versions} == versions


def test_a_stream_may_outlive_its_database():
    database = Database.scratch("")
    rows = database.stream("select 1 union all select 2")
    assert next(rows) == (1,)
    database.close()
    rows.close()
