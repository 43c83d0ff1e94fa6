"""Each check that writes passes a healthy cluster, and fails on one that breaks the rule that it is for."""

import itertools
import time

import pytest
from yt import yson

import flowstate
from tests.harness import P, at, contents
from tests.standin import YtError, serve
from tests.standin.master import instant
from tests.standin.values import as_bytes, is_string

WRITING = ["round-trip", "paging", "conflicts", "timestamps", "leases", "undo"]


@pytest.fixture
def trial(doctor, shop):
    """Runs the checks that write, and makes sure that they leave nothing behind."""
    shop.cluster.attributes["//tmp/trial/mine"] = {}

    def run(**options):
        before = dict(shop.cluster.master.nodes), contents(shop)
        report = doctor(**{"scratch": "//tmp/trial"} | options)
        assert (shop.cluster.master.nodes, contents(shop), flowstate.runs()) == (*before, [])
        return report

    return run


def in_scratch(shop, fault):
    """Send each request that is not about the user's pipeline through `fault(request, execute)`."""
    execute = shop.cluster.execute
    shop.cluster.execute = lambda request: (
        execute(request) if "//home" in str(request.parameters) else fault(request, execute)
    )


def test_a_healthy_cluster_passes_with_a_job_and_no_right_to_write_the_pipeline(trial, shop):
    shop.set_run_state("working")
    shop.cluster.checks_tablet_prerequisites = False
    shop.cluster.access.denied.add(("write", "//home"))
    report = trial(operation=flowstate.Operation(pool="research"))
    assert (list(report)[6:], report.not_ok) == (
        ["scratch", *WRITING, "operation"],
        {"permissions": "warning"},
    )
    assert {operation.spec["pool"] for operation in shop.cluster.scheduler.operations.values()} == {
        "research"
    }


def test_behind_a_balancer_all_but_conflicts_can_be_tried(trial, shop):
    with serve(shop.cluster, balanced=True) as address:
        assert trial(proxy=address).not_ok == {"connection": "warning", "conflicts": "skipped"}


def written_as(convert):
    """A fault that passes every scalar of a written row through `convert`."""

    def converted(value):
        if isinstance(value, dict):
            return {name: converted(item) for name, item in value.items()}
        return list(map(converted, value)) if type(value) is list else convert(value)

    def fault(request, execute):
        if request.command == "insert_rows":
            request.body = yson.dumps(converted(request.rows()), "binary", "list_fragment")
        return execute(request)

    return fault


bytes_become_text = written_as(
    lambda value: as_bytes(value).decode(errors="replace") if is_string(value) else value
)
doubles_are_rounded = written_as(lambda value: 0.1 + 1e-9 if value == 0.1 else value)


def selected_as(change):
    return lambda request, execute: (
        change(execute(request)) if request.command == "select_rows" else execute(request)
    )


rows_come_out_of_order = selected_as(lambda rows: [*rows[1::-1], *rows[2:]] if len(rows) > 40 else rows)
a_row_comes_twice = selected_as(lambda rows: [rows[1], *rows[1:]] if len(rows) > 40 else rows)


def pages_start_over(request, execute):
    """Each page but the first is full, of one row: such a scan would never end."""
    reply, query = execute(request), request.parameters.get("query", "")
    if "paging" in request.parameters.get("placeholder_values", {}).values() and ") > (" in query:
        return [{"computation_id": "paging", "key": [0], "name": "/number"}] * int(query.split()[-1])
    return reply


def writes_take_no_locks(request, execute):
    if request.command in ("insert_rows", "delete_rows"):
        request.parameters.pop("transaction_id", None)
    return execute(request)


def stamped(time):
    """A fault that changes every cell's timestamp to `time(it)`."""

    def fault(request, execute):
        reply = execute(request)
        for row in filter(None, reply) if request.command in ("select_rows", "lookup_rows") else ():
            row |= {name: yson.YsonUint64(time(row[name])) for name in row if name.startswith("$timestamp:")}
        return reply

    return fault


def locks_exclude_nobody(request, execute):
    if request.command == "lock":
        request.parameters = {name: request.parameters[name] for name in ("path", "transaction_id")}
        request.parameters["mode"] = "shared"
    return execute(request)


def prerequisites_are_ignored(request, execute):
    request.parameters.pop("prerequisite_transaction_ids", None)
    return execute(request)


def losing_deletions(skip):
    seen = itertools.count()
    return lambda request, execute: (
        {} if request.command == "delete_rows" and next(seen) >= skip else execute(request)
    )


@pytest.mark.parametrize(
    ("check", "fault", "seen"),
    [
        ("round-trip", bytes_become_text, "bytes that are not UTF-8"),
        ("round-trip", doubles_are_rounded, "a double"),
        ("paging", rows_come_out_of_order, "out of order"),
        ("paging", a_row_comes_twice, "99 distinct"),
        ("paging", pages_start_over, "A scan gave"),
        ("conflicts", writes_take_no_locks, "both committed"),
        ("timestamps", stamped(lambda time: time + (1 << 40)), "untouched row's time moved"),
        ("timestamps", stamped(lambda time: 1 << 60), "rewritten row's time did not move"),
        ("leases", locks_exclude_nobody, "Two holders"),
        ("leases", prerequisites_are_ignored, "had ended was accepted"),
        ("undo", losing_deletions(0), "its deleted key"),
        ("undo", losing_deletions(1), "The undo"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_fails_its_own_check_and_no_other(trial, shop, check, fault, seen):
    in_scratch(shop, fault)
    report = trial()
    assert report.not_ok == {check: "failed"}
    assert seen in report.said[check]


def test_a_job_that_cannot_start_fails_only_the_operation(trial):
    assert trial(operation=flowstate.Operation(image="no-such-image")).not_ok == {"operation": "failed"}


@pytest.mark.parametrize(
    ("permission", "step"),
    [("write", "make a folder"), ("remove", "make a folder"), ("mount", "mount tables")],
)
def test_a_folder_that_cannot_be_used_blames_no_other_check(trial, shop, permission, step):
    shop.cluster.access.denied.add((permission, "//tmp/trial"))
    report = trial()
    assert report.not_ok == dict.fromkeys(WRITING, "skipped") | {"scratch": "failed"}
    assert f"Could not {step}" in report.said["scratch"]
    assert "may be left" not in report.said["scratch"]


def test_a_missing_folder_is_not_made(trial):
    report = trial(scratch="//tmp/typo")
    assert (report["scratch"], report["undo"]) == ("failed", "skipped")
    assert "There is no folder //tmp/typo" in report.said["scratch"]


@pytest.mark.parametrize(("looks", "status"), [(3, "ok"), (10**6, "failed")])
def test_tables_are_waited_for_while_they_mount_but_not_for_ever(trial, shop, looks, status):
    seen = itertools.count()
    in_scratch(
        shop,
        lambda request, execute: (
            {"value": "transient"}
            if str(request.parameters.get("path")).endswith("@tablet_state") and next(seen) < looks
            else execute(request)
        ),
    )
    assert trial()["scratch"] == status


def test_tables_are_unmounted_for_a_cluster_that_removes_no_mounted_one(trial, shop):
    def refuse(request):
        if request.command == "remove" and any(
            table.mounted for path, table in shop.cluster.tables.items() if path.startswith("//tmp")
        ):
            raise YtError("Cannot remove a mounted table")

    shop.cluster.before = refuse
    assert trial().not_ok == {}


def test_a_folder_that_is_left_is_named_and_expires_within_a_day(doctor, shop):
    shop.cluster.before = at("remove", YtError("Try later"), times=99)
    report = doctor(scratch="//tmp")
    (folder,) = (path for path in shop.cluster.master.nodes if path.rpartition("/")[0] == "//tmp")
    assert report.not_ok == {"scratch": "warning"}
    assert report.said["scratch"].endswith(f"remove --recursive {folder}")
    assert instant(shop.cluster.attributes[folder]["expiration_time"]) < time.time() + 86_400


def test_an_interruption_removes_the_folder(doctor, shop):
    def interrupt(activity, rows, fraction):
        if "leases" in activity:
            raise KeyboardInterrupt

    nodes = set(shop.cluster.master.nodes)
    with pytest.raises(KeyboardInterrupt):
        doctor(scratch="//tmp", progress=interrupt)
    assert set(shop.cluster.master.nodes) == nodes


def test_writing_is_tried_even_if_the_path_holds_no_pipeline(trial):
    report = trial(path=f"{P}-typo")
    assert (report["layout"], {report[check] for check in WRITING}) == ("failed", {"ok"})
