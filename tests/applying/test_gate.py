import json

import pytest

from tests.harness import WORDS, P, at, tally, word

CLEAR = ("clear", P, WORDS, "hello")


@pytest.mark.parametrize("has_controller", [True, False])
@pytest.mark.parametrize(
    ("state", "target", "plain", "forced"),
    [
        ("working", None, 3, 3),
        ("draining", "stopped", 3, 3),
        ("stopped", "completed", 3, 3),
        ("paused", "completed", 3, 3),
        ("paused", None, 3, 0),
        ("completed", None, 0, 0),
    ],
)
def test_only_a_pipeline_at_rest_is_written(cli, shop, has_controller, state, target, plain, forced):
    shop.set_run_state(state, target)
    if not has_controller:
        shop.stop_controller()
    cli(*CLEAR, "--commit", status=plain)
    cli(*CLEAR, "--commit", "--force", "--allow", "unknown-run-state", status=forced)
    assert (word(shop, "hello") is None) == (forced == 0)


def test_a_pipeline_that_starts_during_the_last_batch_is_noticed(cli, shop):
    shop.cluster.before = at("commit_transaction", lambda: shop.set_run_state("working"))
    assert cli.commit(*CLEAR, status=3)["status"] == "unfinished"


@pytest.mark.parametrize(
    ("allowance", "address"),
    [
        ("unknown-run-state", [WORDS, "hello"]),
        ("system-state", ["reader/$active_source/v0", "--key", json.dumps(["queue", "0f" * 16, 0])]),
        ("custom-layout", ["totals", "ann", "7"]),
    ],
)
def test_a_refusal_names_the_allowance_that_lifts_it(cli, shop, allowance, address):
    shop.set_run_state("unknown" if allowance == "unknown-run-state" else "stopped", "stopped")
    shop.spec["computations"]["visits"]["external_state_managers"]["/totals"]["class_name"] = "TMine"
    assert f"--allow {allowance}" in cli("clear", P, *address, "--commit", status=3).err
    assert tally(cli.commit("clear", P, *address, "--allow", allowance)) == {"deleted": 1}


def test_nothing_is_written_or_kept_unless_confirmed(cli, shop):
    assert "--commit" in cli(*CLEAR, status=3).err
    assert cli.commit(*CLEAR, "--dry-run") == {
        "run": None,
        "status": None,
        "created": 0,
        "updated": 0,
        "deleted": 1,
        "unchanged": 0,
        "conflicts": 0,
        "in_doubt": 0,
        "caught_up": 0,
        "stopped_seconds": 0.0,
    }
    cli(*CLEAR, "--commit", "--max-changes", "0", status=3)
    cli(*CLEAR, "--commit", status=3, FLOWSTATE_READ_ONLY="1")
    cli("--read-only", *CLEAR, "--commit", status=3)
    cli(*CLEAR, "--commit", "--allow", "everything", status=2)
    assert (shop.cluster.rows_written, cli.home_files()) == (0, [])


def test_a_layout_that_we_do_not_know_is_refused(cli, shop):
    shop.states.schema.append({"name": "checksum", "type": "string"})
    assert "checksum" in cli(*CLEAR, "--commit", status=3).err
    shop.cluster.attributes[P]["pipeline_format_version"] = 2
    assert "Upgrade" in cli("get", P, WORDS, "hello", status=3).err
