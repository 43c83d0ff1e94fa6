"""What runs and leases rely on in Cypress, on a cluster of each kind in `sides.py`."""

import io

import pytest

from flowstate.flow import yson
from flowstate.storage.connection import Connection
from flowstate.storage.cypress import Cypress, MasterTransaction
from flowstate.storage.store import LeaseLostError, LockedError, TransactionLostError
from tests.storage.sides import ROOT

MARK = f"{ROOT}/@mark"


@pytest.fixture
def cypress(side):
    side.make(ROOT, {"mark": 0}, {})
    return Cypress(Connection(side.proxy, side.config))


def test_children_are_listed_with_their_attributes(cypress):
    cypress.create_folder(f"{ROOT}/run", {"run": {"id": 1}})
    cypress.create_folder(f"{ROOT}/run", {"run": {"id": 2}})
    assert cypress.children(ROOT, ["run"]) == {"run": {"run": {"id": 1}}}
    assert (cypress.get(f"{ROOT}/none"), cypress.exists(f"{ROOT}/none")) == (None, False)


def test_a_file_is_uploaded_once_and_read_back(cypress, tmp_path):
    for content in (b"\0first", b"second"):
        (tmp_path / "file").write_bytes(content)
        cypress.upload(f"{ROOT}/file", tmp_path / "file")
    cypress.read_file(f"{ROOT}/file", copy := io.BytesIO())
    assert copy.getvalue() == b"\0first"


@pytest.mark.parametrize("commits", [True, False])
def test_the_changes_of_a_transaction_appear_together_or_never(cypress, commits):
    with cypress.transaction() as transaction:
        transaction.create(f"{ROOT}/run", "map_node", {})
        transaction.set(MARK, 1)
        assert (cypress.exists(f"{ROOT}/run"), cypress.get(MARK)) == (False, 0)
        if commits:
            transaction.commit()
    assert (cypress.exists(f"{ROOT}/run"), cypress.get(MARK)) == (commits, int(commits))


def test_a_key_has_one_holder_at_a_time_and_blocks_nothing_else(cypress):
    with cypress.transaction() as second:
        with cypress.transaction() as first:
            first.lock(ROOT, "lease_a")
            with pytest.raises(LockedError):
                second.lock(ROOT, "lease_a")
            second.lock(ROOT, "lease_b")
            cypress.set(MARK, 1)
            assert cypress.lockers(ROOT, "lease_a") == [first.id]
            assert cypress.holder(ROOT, "lease_a") == cypress.title
        second.lock(ROOT, "lease_a")


def test_a_whole_node_s_lock_and_a_key_s_exclude_each_other(cypress):
    for held, wanted in ((None, "lease_a"), ("lease_a", None)):
        with cypress.transaction() as first, cypress.transaction() as second:
            first.lock(ROOT, held)
            with pytest.raises(LockedError):
                second.lock(ROOT, wanted)


def test_a_write_fails_once_its_lease_has_ended(cypress):
    with cypress.transaction() as lease:
        cypress.set(MARK, 1, [lease.id])
    with pytest.raises(LeaseLostError):
        cypress.set(MARK, 2, [lease.id])
    assert cypress.get(MARK) == 1


def test_a_transaction_ends_with_its_lease(cypress):
    with cypress.transaction() as lease, cypress.transaction([lease.id]) as transaction:
        transaction.set(MARK, 1)
        lease.abort()
        with pytest.raises((TransactionLostError, LeaseLostError)):
            transaction.commit()
    assert cypress.get(MARK) == 0


def test_a_lease_that_is_not_pinged_expires_and_frees_its_lock(cypress, side):
    started = cypress.connection.call("start_transaction", {"timeout": 5_000})
    dead = MasterTransaction(cypress.connection, started["transaction_id"])
    dead.lock(ROOT, "lease_a")
    side.let_pass(10)
    assert cypress.lockers(ROOT) == []
    with pytest.raises(LeaseLostError):
        dead.lock(ROOT, "lease_a")


def test_a_repeated_mutation_replaces_nothing(cypress):
    parameters = {"path": MARK, "mutation_id": ROOT[-8:] + "-1-2-3"}
    cypress.connection.call("set", parameters, yson.dumps(1))
    cypress.set(MARK, 2)
    cypress.connection.call("set", parameters | {"retry": True}, yson.dumps(1))
    assert cypress.get(MARK) == 2
