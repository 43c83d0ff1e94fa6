"""What every store does: a snapshot, and a cluster of each kind in `sides.py`."""

import contextlib
import time

import pytest

from flowstate.flow import yson
from flowstate.flow.columns import Column
from flowstate.flow.farm_hash import farm_hash
from flowstate.flow.run_state import RunState
from flowstate.flow.scope import Scope
from flowstate.flow.tables import Table
from flowstate.storage import paging
from flowstate.storage.opening import open_store
from flowstate.storage.snapshot_head import Head, Manifest
from flowstate.storage.snapshot_writer import SnapshotWriter
from flowstate.storage.store import WRITTEN_AT, CommitFailedError, Location, MissingError, Span
from tests.storage.sides import ROOT, SIDES

VALUES = (Column("a", "any"), Column("b", "string"))
LISTS = Table(
    f"{ROOT}/lists", (Column("owner", "string"), Column("key", "any"), Column("name", "string")), VALUES
)
HASHED = Table(f"{ROOT}/hashed", (Column("hash", "uint64", "farm_hash(id)"), Column("id", "string")), VALUES)
ORDERED = [
    [],
    [None],
    [-1],
    [1],
    [yson.Uint64(0)],
    [0.5],
    [False],
    [""],
    ["a"],
    ["a", 1],
    ["a\0"],
    [yson.from_bytes(b"\xff")],
]


def schema(table):
    keys = [
        {"name": c.name, "type": c.type, "sort_order": "ascending"}
        | ({"expression": c.expression} if c.expression else {})
        for c in table.keys
    ]
    return keys + [{"name": column.name, "type": column.type} for column in table.values]


def on_a_cluster(side):
    side.make(ROOT, {"pipeline_format_version": 1}, {table.path: schema(table) for table in (LISTS, HASHED)})
    return open_store(ROOT, side.proxy, side.config)


def in_a_snapshot(folder):
    writer = SnapshotWriter(folder)
    for table in (LISTS, HASHED):
        writer.add(table)
    writer.describe(Head(Manifest(Location(ROOT), RunState("stopped"), Scope()), {}, {}))
    writer.publish(folder / "s.flowstate")
    writer.close()
    return open_store(str(folder / "s.flowstate"))


@pytest.fixture(params=[*SIDES, None], ids=lambda side: side.__name__ if side else "snapshot")
def store(request, tmp_path):
    with request.param() if request.param else contextlib.nullcontext() as side:
        yield (opened := on_a_cluster(side) if side else in_a_snapshot(tmp_path))
        opened.close()


@pytest.fixture
def cluster_store(side):
    with contextlib.closing(on_a_cluster(side)) as opened:
        yield opened


def put(store, table, rows, update=False):
    with store.transaction() as transaction:
        transaction.write(table, rows, update)
        transaction.commit()


def fill(store, names=("n",)):
    put(
        store,
        LISTS,
        [
            {"owner": o, "key": key, "name": name, "a": 1}
            for o in ("o", "o\0", "p")
            for key in reversed(ORDERED)
            for name in names
        ],
    )


def keys_in(store, span):
    return [row["key"] for rows in paging.scan(store, LISTS, span) for row in rows]


def cells(store, key):
    row = store.lookup(LISTS, [["o", key, "n"]]).rows[0]
    return row and (row.get("a"), row.get("b"))


def test_a_table_describes_its_columns(store):
    assert store.actual_table(Table(HASHED.path, (), ())) == HASHED
    with pytest.raises(MissingError):
        store.actual_table(Table(f"{ROOT}/none", (), ()))


def test_a_lookup_answers_each_key_in_order_and_types_matter(store):
    fill(store)
    assert [
        bool(row)
        for row in store.lookup(LISTS, [["o", key, "n"] for key in ([1], [yson.Uint64(1)], [-1])]).rows
    ] == [True, False, True]


def test_rows_come_in_key_order_across_pages(store, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 2)
    fill(store, names=("m", "n", "z"))
    assert yson.same(keys_in(store, Span(("o",))), [key for key in ORDERED for _ in range(3)])
    assert yson.same(keys_in(store, Span(("o",), name="n")), ORDERED)


def test_a_span_includes_its_lower_bound_and_not_its_upper(store):
    fill(store)
    assert keys_in(store, Span(("o",), ["a"], ["a\0"])) == [["a"], ["a", 1]]
    assert keys_in(store, Span(("o", ["a"]))) == [["a"]]


def test_a_write_replaces_the_row_and_an_update_keeps_other_columns(store):
    key = {"owner": "o", "key": [1], "name": "n"}
    put(store, LISTS, [key | {"a": {"x": 1}, "b": "old"}])
    put(store, LISTS, [key | {"a": None}], update=True)
    assert cells(store, [1]) == (None, "old")
    put(store, LISTS, [key | {"a": 2}])
    assert cells(store, [1]) == (2, None)


@pytest.mark.parametrize("commits", [True, False])
def test_a_transaction_lands_whole_or_not_at_all(store, commits):
    fill(store)
    with store.transaction() as transaction:
        assert transaction.lookup(LISTS, [["o", [1], "n"]]).rows[0]["a"] == 1
        transaction.write(LISTS, [{"owner": "o", "key": [2], "name": "n", "a": 2}], False)
        transaction.delete(LISTS, [["o", [1], "n"]])
        if commits:
            transaction.commit()
    assert [cells(store, [1]), cells(store, [2])] == ([None, (2, None)] if commits else [(1, None), None])


def test_a_computed_column_is_the_one_that_we_compute_and_rows_know_their_time(store):
    key = [yson.Uint64(farm_hash(['"x" or {v0}'])), '"x" or {v0}']
    put(store, HASHED, [{"hash": key[0], "id": key[1], "b": "v"}])
    (row,) = store.read(HASHED, Span(tuple(key)), 10, stamped=True).rows
    assert row["hash"] == key[0]
    assert abs(row[WRITTEN_AT] - time.time()) < 3600


def test_of_two_transactions_that_write_a_row_the_second_to_commit_fails(cluster_store):
    key = {"owner": "o", "key": [1], "name": "n"}
    with cluster_store.transaction() as older:
        older.write(LISTS, [key | {"a": 1}], False)
        put(cluster_store, LISTS, [key | {"a": 2}])
        with pytest.raises(CommitFailedError):
            older.commit()
    assert cells(cluster_store, [1]) == (2, None)


def test_a_row_that_was_only_read_is_not_locked(cluster_store):
    fill(cluster_store)
    with cluster_store.transaction() as reader:
        reader.lookup(LISTS, [["o", [1], "n"]])
        put(cluster_store, LISTS, [{"owner": "o", "key": [1], "name": "n", "a": 2}])
        reader.write(LISTS, [{"owner": "o", "key": [2], "name": "n", "a": 3}], False)
        reader.commit()
    assert [cells(cluster_store, [1]), cells(cluster_store, [2])] == [(2, None), (3, None)]


def test_a_transaction_reads_rows_as_they_were_at_its_start(cluster_store, side):
    if not side.keeps_versions:
        pytest.skip("The stand-in keeps only the newest version of a row.")
    fill(cluster_store)
    with cluster_store.transaction() as reader:
        put(cluster_store, LISTS, [{"owner": "o", "key": [key], "name": "n", "a": 2} for key in (1, 2)])
        old, absent = reader.lookup(LISTS, [["o", [1], "n"], ["o", [2], "n"]]).rows
    assert (old["a"], absent) == (1, None)
