"""Each check that only reads passes a healthy cluster, and finds the fault that it is for."""

import copy
import itertools
import re

import pytest
from yt import yson

from tests.harness import P, at, put_word
from tests.shop import add_words
from tests.standin import YtError, serve, server

READING = ["connection", "permissions", "layout", "controller", "keys", "values"]


def answer_with(shop, command, function):
    """Have the controller answer one command with `function(its usual answer)`."""
    usual = shop.cluster.controllers[P]
    shop.cluster.controllers[P] = lambda asked, argument: (
        function(lambda: usual(asked, argument)) if asked == command else usual(asked, argument)
    )


def failing(message, code=1):
    def fail(*_):
        raise YtError(message, code)

    return fail


def test_a_healthy_pipeline_passes_on_a_sample_and_nothing_is_written(doctor, shop, tmp_path):
    add_words(shop, 500)
    shop.cluster.read_only, nodes = True, dict(shop.cluster.master.nodes)
    report = doctor()
    assert (list(report), report.not_ok) == (READING, {"permissions": "warning"})
    assert shop.cluster.rows_read < 300
    assert (shop.cluster.master.nodes, shop.cluster._transactions, list(tmp_path.iterdir())) == (
        nodes,
        {},
        [],
    )


def test_without_a_connection_every_other_check_is_skipped(doctor, shop):
    with serve(shop.cluster, token="right") as address:
        refused = doctor(proxy=address, scratch="//tmp", operation=True)
    for report in (refused, doctor(proxy=address, scratch="//tmp", operation=True)):
        assert (len(report), report.pop("connection"), set(report.values())) == (14, "failed", {"skipped"})
        assert report.said["connection"].startswith("flowstate 0.")
    assert "YT_TOKEN" in refused.said["connection"]


def test_a_balancer_is_a_warning_that_names_its_allowance(doctor, shop):
    with serve(shop.cluster, balanced=True) as address:
        report = doctor(proxy=address)
    assert report.not_ok == {"connection": "warning"}
    assert 'allow="no-transaction"' in report.said["connection"]


def test_one_lost_transaction_is_not_taken_for_a_balancer(doctor, shop):
    shop.cluster.before = at("ping_transaction", YtError("No such transaction", 11000))
    assert doctor().not_ok == {}


def test_an_older_proxy_is_asked_for_its_user_in_the_older_way(doctor, shop, monkeypatch):
    monkeypatch.delitem(server.COMMANDS, "get_current_user")
    monkeypatch.delitem(server.COMMANDS, "get_version")
    shop.cluster.access.denied.add(("write", f"{P}/states"))
    assert doctor().not_ok == {"permissions": "warning"}


@pytest.mark.parametrize(
    ("permission", "table", "not_ok"),
    [
        ("write", "//home/shop/countries", {}),
        ("write", f"{P}/timers", {"permissions": "warning"}),
        ("write", "//home/shop/totals", {"permissions": "warning"}),
        ("read", "//home/shop/countries", {"permissions": "failed"}),
        ("read", f"{P}/states", {"permissions": "failed", "keys": "skipped", "values": "skipped"}),
        ("read", f"{P}/flow_state_obsolete", {"permissions": "failed", "controller": "skipped"}),
    ],
)
def test_permissions_name_just_the_table_that_is_denied(doctor, shop, permission, table, not_ok):
    shop.cluster.access.denied.add((permission, table))
    report = doctor()
    assert report.not_ok == not_ok
    assert re.findall(r"//[\w/]+", report.said["permissions"]) == ([table] if not_ok else [])


def test_a_denial_that_permissions_did_not_foresee_fails(doctor, shop):
    shop.cluster.before = at("select_rows", YtError("Access denied", 901), times=99)
    assert doctor().not_ok == {"keys": "failed", "values": "failed"}


@pytest.mark.parametrize("table", ["states", "partition_states", "timers"])
def test_an_unknown_column_fails_the_layout(doctor, shop, table):
    shop.cluster.tables[f"{P}/{table}"].schema.append({"name": "checksum", "type": "string"})
    report = doctor()
    assert report.not_ok == {"layout": "failed"}
    assert f"{P}/{table} is not what flowstate expects (see checksum)" in report.said["layout"]


def test_an_unknown_format_fails_the_layout_and_hides_no_other_check(doctor, shop):
    shop.cluster.attributes[P]["pipeline_format_version"] = 2
    assert doctor().not_ok == {"layout": "failed"}


@pytest.mark.parametrize(
    ("table", "not_ok"),
    [
        (f"{P}/states", {"layout": "failed", "keys": "skipped", "values": "skipped"}),
        (f"{P}/timers", {"layout": "warning"}),
        ("//home/shop/totals", {"layout": "failed"}),
        ("//home/shop/countries", {"permissions": "failed"}),
    ],
)
def test_a_missing_table_is_reported_once(doctor, shop, table, not_ok):
    del shop.cluster.master.nodes[table]
    report = doctor()
    assert report.not_ok == not_ok
    assert table in report.said[next(iter(not_ok))]


def test_an_external_table_with_another_key_fails_the_layout(doctor, shop):
    shop.totals.schema[2] = shop.totals.schema[2] | {"type": "int64"}
    assert doctor().not_ok == {"layout": "failed"}


def test_a_custom_manager_is_a_warning_that_names_its_allowance(doctor, shop):
    shop.spec["computations"]["visits"]["external_state_managers"]["/totals"]["class_name"] = (
        "NShop::TManager"
    )
    report = doctor()
    assert report.not_ok == {"layout": "warning"}
    assert "custom-layout" in report.said["layout"]


@pytest.mark.parametrize("path", ["//home/shop", "//home/nowhere"])
def test_a_path_with_no_pipeline_fails_only_the_layout(doctor, path):
    assert doctor(path).not_ok == dict.fromkeys(READING[1:], "skipped") | {"layout": "failed"}


@pytest.mark.parametrize("what", ["run state", "target", "spec"])
def test_a_controller_that_keeps_disagreeing_with_what_it_saved_fails(doctor, shop, what):
    if what == "run state":
        shop.run_state = "working"
    elif what == "target":
        shop.dynamic_spec = shop.dynamic_spec | {"target_state": "completed"}
    else:
        shop.spec = copy.deepcopy(shop.spec)
        shop.spec["computations"]["counter"]["parameters"]["internal_states"].append("newer")
    assert doctor().not_ok == {"controller": "failed"}


def test_a_controller_that_saves_a_little_late_passes(doctor, shop):
    shop.run_state = "working"
    shop.cluster.before = at("flow_execute", lambda: shop.set_run_state("working"), skip=7)
    assert doctor().not_ok == {}


def test_a_controller_that_spells_out_more_defaults_passes(doctor, shop):
    answer_with(
        shop, "get-pipeline-spec", lambda usual: usual() | {"spec": usual()["spec"] | {"resources": {}}}
    )
    assert doctor().not_ok == {}


def test_a_controller_that_is_still_starting_is_a_warning(doctor, shop):
    shop.run_state = "unknown"
    assert doctor().not_ok == {"controller": "warning"}


def test_with_no_controller_only_a_missing_spec_fails(doctor, shop):
    shop.stop_controller()
    assert doctor().not_ok == {"controller": "warning", "values": "skipped"}
    shop.cluster.tables[f"{P}/flow_state_obsolete"].rows.clear()
    statuses = ["ok", "warning", "warning", "failed", "skipped", "skipped"]
    assert doctor() == dict(zip(READING, statuses, strict=True))


def rehash(table, is_wanted, change):
    for place, row in list(table.rows.items()):
        if is_wanted(row):
            del table.rows[place]
            table.put(row | change(row))


def test_another_hash_fails_the_keys_and_a_stray_is_a_warning(doctor, shop):
    shop.states.put(
        {"computation_id": "counter", "key": "stray", "name": "/sketch", "state": {"payload": "1"}}
    )
    report = doctor()
    assert report.not_ok == {"keys": "warning"}
    assert "1 of 4 in counter" in report.said["keys"]
    rehash(
        shop.states,
        lambda row: row["computation_id"] == "ledger",
        lambda row: {"key": [yson.YsonUint64(row["key"][0] ^ 1), row["key"][1]]},
    )
    assert doctor().not_ok == {"keys": "failed"}


def test_a_computation_with_only_an_external_state_is_sampled_there(doctor, shop):
    shop.states.rows.clear()
    assert doctor().not_ok == {"values": "skipped"}
    for row in shop.totals.rows.values():
        row["hash"] = yson.YsonUint64(1)
    assert doctor()["keys"] == "failed"
    shop.totals.rows.clear()
    assert doctor()["keys"] == "skipped"


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("/balance", {"cents": 500, "open": True}),
        ("/balance", None),
        ("/word-state", {"payload": "{word=hello;count=3}"}),
        ("/word-state", {"word": "hello", "count": 3}),
    ],
    ids=["signed", "absent", "other bytes", "no envelope"],
)
def test_a_value_that_flow_reads_otherwise_fails(doctor, shop, name, state):
    def differing(usual):
        answer = usual()
        if name in answer["key_states"][0]["states"]:
            answer["key_states"] = [{"states": {name: state}}] if state else []
        return answer

    answer_with(shop, "read-states", differing)
    report = doctor()
    assert report.not_ok == {"values": "failed"}
    assert name in report.said["values"]


def test_every_row_of_a_key_with_many_states_is_compared(doctor, shop):
    for number in range(15):
        shop.put_row("ledger", f"/more-{number}", [6], state=number)
    report = doctor()
    assert report.not_ok == {}
    assert report.said["values"].startswith("23 sampled rows")


def test_a_row_that_neither_can_read_is_a_warning(doctor, shop):
    shop.put_row("counter", "/sketch", ["torn"], compressed=b"junk")
    assert doctor().not_ok == {"values": "warning"}


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (("No such command: read-states",), "skipped"),
        (("Cannot connect to the leader", 100), "skipped"),
        (("Access denied", 901), "skipped"),
        (("Unrecognized field /target",), "failed"),
    ],
)
def test_values_are_skipped_if_flow_cannot_be_asked_and_fail_if_it_cannot_read(doctor, shop, error, status):
    answer_with(shop, "read-states", failing(*error))
    assert doctor().not_ok == {"values": status}


def test_a_controller_that_goes_midway_is_a_warning(doctor, shop):
    answer_with(shop, "read-states", lambda usual: (usual(), shop.stop_controller())[0])
    assert doctor().not_ok == {"values": "warning"}


def test_a_key_that_changes_and_changes_back_is_no_finding(doctor, shop):
    counts = itertools.count(100)

    def busy(usual):
        put_word(shop, "hello", b"{count=%d}" % next(counts))
        answer = usual()
        put_word(shop, "hello", b"{count=0}")
        return answer

    answer_with(shop, "read-states", busy)
    assert doctor().not_ok == {}


def test_an_answer_of_an_unknown_shape_fails_only_its_check(doctor, shop):
    answer_with(shop, "read-states", lambda usual: {"entries": []})
    assert doctor().not_ok == {"values": "failed"}
